/* Tells a model's main graph from the body of an If, Loop or Scan. */
#ifndef SNUG_ONNXRUNTIME_NESTING_H
#define SNUG_ONNXRUNTIME_NESTING_H

#include "host.h"

/* A wrong answer, possible only before ONNX Runtime names a body's parent, costs only speed. */
OrtStatus *is_nested(arena *memory, const OrtGraph *graph, bool *nested);

#endif
