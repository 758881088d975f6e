/* One engine, and so one copy of the weights, for all the sessions that hold equal nodes. */
#ifndef SNUG_ONNXRUNTIME_ENGINES_H
#define SNUG_ONNXRUNTIME_ENGINES_H

#include "host.h"

typedef struct shared_engine shared_engine;

/* Where and how a session computes. */
typedef struct target {
    device *place;
    snug_precision precision;
    const OrtLogger *logger;
} target;

/* Has Snug read and check the nodes, without building. It declines with ORT_NOT_IMPLEMENTED. */
OrtStatus *engine_acquire(const target *where, const OrtGraph *graph, node_list nodes,
                          shared_engine **result);

/* Builds it unless that is done, and logs which. The result is lent. */
OrtStatus *engine_build(shared_engine *self, const OrtLogger *logger, snug_engine **engine);

void engine_retain(shared_engine *self);
void engine_release(shared_engine *self);

#endif
