/* Triton's classification extension: an output's largest elements as "score:index[:label]". */
#pragma once

#include "protocol/request.h"

/* Adds the strings, as a JSON list or with a length before each, and gives their shape. */
bool write_classes(const wanted_output *wanted, const snug_tensor *scores, bool has_batch,
                   buffer *target, snug_shape *shape);
