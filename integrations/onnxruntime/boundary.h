/* What passes between some nodes and the rest of their graph. */
#ifndef SNUG_ONNXRUNTIME_BOUNDARY_H
#define SNUG_ONNXRUNTIME_BOUNDARY_H

#include "host.h"

/* Each list is in the order in which the nodes first name its values. */
typedef struct boundary {
    value_list inputs; /* includes initialisers that a run may override */
    value_list constants;
    value_list outputs;
    bool has_hidden_input; /* one that only bodies read, and no node names */
} boundary;

/* The nodes must be in topological order. */
OrtStatus *find_boundary(arena *memory, node_list nodes, boundary *found);

#endif
