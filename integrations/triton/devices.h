/* The process's runtimes, one per device. A device is a GPU's ordinal, or HOST. */
#ifndef SNUG_TRITON_DEVICES_H
#define SNUG_TRITON_DEVICES_H

#include "report.h"

#define HOST (-1)

/* Triton may load this library under two names, and both share the runtimes. So every caller must
 * ask for the same options, and the last to leave releases the runtimes. */
triton_error *devices_join(const snug_runtime_options *options);
void devices_leave(void);

/* Lends the device's runtime, which is created at first use. */
triton_error *devices_runtime(int device, snug_runtime **runtime);

/* Memory that is not necessarily on an instance's own device. */
typedef struct place {
    char *data;
    int device;
} place;

/* At most one GPU may take part. */
triton_error *devices_copy(place destination, place source, size_t bytes);

#endif
