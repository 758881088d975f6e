/* The execution provider of one session. */
#ifndef SNUG_ONNXRUNTIME_PROVIDER_H
#define SNUG_ONNXRUNTIME_PROVIDER_H

#include "host.h"

/* `process_logger` takes what concerns no one session. */
OrtStatus *provider_create(const OrtSessionOptions *options, const OrtLogger *logger,
                           const OrtLogger *process_logger, OrtEp **result);
void provider_release(OrtEp *base);

#endif
