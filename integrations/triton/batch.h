/* One run of a model, for one request or for several joined along the first axis. */
#ifndef SNUG_TRITON_BATCH_H
#define SNUG_TRITON_BATCH_H

#include "request.h"

/* Runs requests that agree, and fills their responses. A failure that concerns one request's
 * response goes to its `error`. If the run itself fails for several requests, their responses are
 * untouched, so that they can be run again. */
triton_error *batch_run(request *const *members, size_t count, timing *times);

#endif
