/* Inserting views and constants. Each new node goes just before `before`, with its type set. */
#pragma once

#include "passes/edit.h"

/* True if the planner can tell every dim from the inputs' shapes, as the next two require. */
bool sn_shape_computable(const sn_node *before, const sn_type *type);

/* Each replaces *value by a view of it, unless it has the shape already. */
SNUG_MUST_CHECK snug_status sn_view_reshaped(sn_node *before, const sn_type *shape,
                                             sn_value **value);
SNUG_MUST_CHECK snug_status sn_view_expanded(sn_node *before, const sn_type *shape,
                                             sn_value **value);

/* Replaces *value by its transpose, which merges with a Transpose that made it. */
SNUG_MUST_CHECK snug_status sn_view_transposed(sn_node *before, const int64_t *order,
                                               sn_value **value);

/* The order that undoes `order`. */
void sn_invert_order(const int64_t *order, int rank, int64_t inverse[SN_MAX_RANK]);

/* The order that takes axis `from` to the position `to` and keeps the others in sequence. */
void sn_moving_order(int rank, int from, int to, int64_t order[SN_MAX_RANK]);

/* True if `order` is that one. */
bool sn_order_moves(const int64_t *order, int rank, int from, int to);

/* A real constant of rank 0. */
SNUG_MUST_CHECK snug_status sn_make_scalar(sn_graph *graph, snug_dtype dtype, double number,
                                           sn_value **value);

/* Replaces a new node's output by a constant if all its inputs are constants. */
SNUG_MUST_CHECK snug_status sn_settle_constant(sn_value **value);
