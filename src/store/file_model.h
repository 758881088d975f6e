/* The ONNX section of a .snug file: the model, with its large tensors moved to aligned places. */
#pragma once

#include "base/file.h"

/* Copies `model` to `out`, and returns the size of the copy. With NULL it only measures.
 * A copy of the copy is the same. A model that padding would make too large is left as it is. */
size_t sn_copy_model_aligned(sn_span model, uint8_t *out);
