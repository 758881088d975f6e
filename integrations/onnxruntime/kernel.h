/* A fused node, as ONNX Runtime runs it. */
#ifndef SNUG_ONNXRUNTIME_KERNEL_H
#define SNUG_ONNXRUNTIME_KERNEL_H

#include "engines.h"

/* Builds the engine and retains it. Any number of threads may run the result at once. */
OrtStatus *kernel_create(shared_engine *engine, const OrtNode *fused, const OrtLogger *logger,
                         OrtNodeComputeInfo **result);
void kernel_release(OrtNodeComputeInfo *info);

#endif
