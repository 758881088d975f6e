/* Sizes on one made-up request, by which choices that hold for every request are judged. */
#pragma once

#include "ir/graph.h"

/* Evaluates the model's present dimensions for a batch of one with 256 along each other varying
 * axis. The caller frees `sizes`. */
SNUG_MUST_CHECK snug_status sn_nominal_sizes(const sn_model *model, int64_t **sizes);

double sn_nominal_bytes(const sn_value *value, const int64_t *sizes);
