/* Bounds on the shapes that depend on data. */
#pragma once

#include "ir/graph.h"

/* The largest shape that an output can have at these input shapes, with -1 for no known bound. */
SNUG_MUST_CHECK snug_status sn_bound_output(const sn_model *model, const snug_shape *inputs,
                                            size_t output, snug_shape *bound);
