/* Turns nodes of ONNX Runtime's graph back into an ONNX file. */
#ifndef SNUG_ONNXRUNTIME_SERIALISE_H
#define SNUG_ONNXRUNTIME_SERIALISE_H

#include "host.h"
#include "support/buffer.h"

/* Writes a self-contained model of `nodes`, which must be in topological order. Equal graphs give
 * equal bytes. What no model of Snug's can hold, such as strings, gives ORT_NOT_IMPLEMENTED.
 * An input that another node computes keeps its rank but not its sizes. */
OrtStatus *serialise(const OrtGraph *graph, node_list nodes, buffer *model);

#endif
