/* One runtime per device for all the sessions in the process. */
#ifndef SNUG_ONNXRUNTIME_RUNTIMES_H
#define SNUG_ONNXRUNTIME_RUNTIMES_H

#include "host.h"

/* The first session on a device sets its options. A later one may repeat them or leave them out,
 * and fails if it asks for others. Warnings go to `logger`, which must outlive every session. */
OrtStatus *runtime_join(const snug_runtime_options *wishes, const OrtLogger *logger,
                        snug_runtime **runtime);

/* The runtime closes with its last session. */
void runtime_leave(snug_runtime *runtime);

/* "cpu" or "cuda:N". */
const char *runtime_device(const snug_runtime *runtime);

#endif
