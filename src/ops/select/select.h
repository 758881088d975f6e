/* What the selecting operators share with each other, with import and with fast kernels.
 *
 * An operator whose result has a size that depends on data gives that size as its output 0, a
 * list of one. Import adds the nodes that take it as a host input. */
#pragma once

#include "ops/rules.h"
#include "ops/select/elements.h"

enum {
    SN_NONZERO_COUNT,
    SN_NONZERO_MARKS,
    SN_NONZERO_STARTS,
    SN_NONZERO_OUTPUTS,
};

/* The inputs of NonMaxSuppression. Its output 1 has room for every box that could be kept. */
enum {
    SN_NMS_BOXES,
    SN_NMS_SCORES,
    SN_NMS_LIMIT,
    SN_NMS_OVERLAP,
    SN_NMS_SCORE,
    SN_NMS_INPUTS,
};

/* The outputs of Unique. Each list has room for every item. */
enum {
    SN_UNIQUE_COUNT,
    SN_UNIQUE_LEADERS,
    SN_UNIQUE_NUMBERS,
    SN_UNIQUE_SIZES,
    SN_UNIQUE_OUTPUTS,
};

/* `inputs` has all of the node's; those on the host have data. */
sn_suppression sn_read_suppression(const sn_node *node, const sn_tensor *inputs);

/* TopK's tensors with its axis last. `indices` may be NULL or absent. */
sn_top_k_args sn_top_k_tensors(const sn_node *node, const sn_tensor *input, const sn_tensor *values,
                               const sn_tensor *indices);

/* The same elements, with one axis moved to the place `to` and the others in order. */
sn_tensor sn_tensor_with_axis_at(const sn_tensor *tensor, int axis, int to);

/* A stable sort of `input`, seen in row-major order as [rows, length, width]. */
typedef struct sn_sort {
    sn_tensor input;
    int64_t rows;
    int64_t length;
    int64_t width;
    bool descending;
    /* sn_launch_sort sets the rest, which lie in the call's workspace. */
    uint64_t *keys;
    int64_t *order; /* [rows, length] */
    int64_t *spare; /* as large, and free for the caller's use */
} sn_sort;

size_t sn_sort_workspace(const sn_sort *sort);
SNUG_MUST_CHECK snug_status sn_launch_sort(const sn_call *call, sn_sort *sort);

/* Turns `counts` into starts, and writes their sum to the call's output 0. */
SNUG_MUST_CHECK snug_status sn_launch_total(const sn_call *call, int64_t *counts, int64_t length);
