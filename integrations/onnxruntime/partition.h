/* Chooses the nodes that Snug runs. */
#ifndef SNUG_ONNXRUNTIME_PARTITION_H
#define SNUG_ONNXRUNTIME_PARTITION_H

#include "engines.h"

/* Nodes that ONNX Runtime will fuse into one, known by the id of the first. */
typedef struct claim {
    struct claim *next;
    size_t first_node;
    shared_engine *engine;
} claim;

/* Tells `support` of each set of nodes, and adds it to `claims`, which the caller releases even
 * after a failure. */
OrtStatus *partition(const target *where, const OrtGraph *graph, OrtEpGraphSupportInfo *support,
                     claim **claims);

void claims_release(claim **claims);

#endif
