/* Running the operators that normalise each row by its own statistics. */
#pragma once

#include "ir/op.h"

/* The `run` and `workspace` of all that sn_node_norm covers, and of MeanVarianceNormalization. */
snug_status sn_norm_run(const sn_call *call);
size_t sn_norm_workspace(const sn_call *call);

/* A bit per axis of a MeanVarianceNormalization. */
SNUG_MUST_CHECK snug_status sn_mean_variance_axes(const sn_node *node, int rank, unsigned *axes);
