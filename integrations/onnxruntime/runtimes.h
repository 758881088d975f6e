/* One runtime per device for all the sessions in the process. */
#ifndef SNUG_ONNXRUNTIME_RUNTIMES_H
#define SNUG_ONNXRUNTIME_RUNTIMES_H

#include "host.h"

/* The first session on a device sets its options. A later one may repeat them or leave them out,
 * and fails if it asks for others. Warnings go to `logger`, which must outlive every session. */
OrtStatus *runtime_join(const snug_runtime_options *wishes, const OrtLogger *logger,
                        device **place);

/* The runtime closes with its last session. */
void runtime_leave(device *place);

#endif
