/* The process's devices. Triton numbers a GPU by its ordinal; the CPU is HOST here. */
#ifndef SNUG_TRITON_DEVICES_H
#define SNUG_TRITON_DEVICES_H

#include "report.h"
#include "support/devices.h"

#define HOST (-1)

/* Triton may load this library under two names, and both share the devices. So every caller must
 * ask for the same options, and the last to leave closes the devices. */
triton_error *devices_join(const snug_runtime_options *options);
void devices_leave(void);

/* Lends the device, which is opened at first use. */
triton_error *device_numbered(int ordinal, device **place);

#endif
