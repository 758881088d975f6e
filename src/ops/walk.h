/* Preparing tensors of one shape for a reference kernel that walks them together. */
#pragma once

#include "ir/op.h"

/* The most tensors that SN_WALK_TOGETHER takes; it checks that when it is compiled. */
#define SN_MAX_WALKED 6

/* Rewrites the tensors so that successive indices follow the first one's order in memory, which
 * lets GPU threads coalesce: SN_WALK_TOGETHER(&args.output, &args.input); */
#define SN_WALK_TOGETHER(...)                                                                      \
    do {                                                                                           \
        sn_tensor *const walked_[] = {__VA_ARGS__};                                                \
        _Static_assert(SN_COUNT_OF(walked_) <= SN_MAX_WALKED, "too many tensors");                 \
        sn_walk_together(walked_, SN_COUNT_OF(walked_));                                           \
    } while (0)

void sn_walk_together(sn_tensor *const *tensors, size_t count);

/* `tensor`'s data in the shape of `target`, with every stride zero for the caller to fill in. */
sn_tensor sn_tensor_spread(const sn_tensor *tensor, const sn_tensor *target);

/* A tensor without data, in which an element's place is its coordinate along `axis`. It keeps
 * that coordinate at hand however the axes are then sorted and merged. */
sn_tensor sn_tensor_counter(const sn_tensor *target, int axis);

/* The same, where the place is the column less the row, over the last two axes. */
sn_tensor sn_tensor_diagonals(const sn_tensor *target);

/* The tensor whose axis i is axis order[i] of `tensor`. */
sn_tensor sn_tensor_permute(const sn_tensor *tensor, const int *order);

/* `length` positions along an axis, from `start` on. */
sn_tensor sn_tensor_window(const sn_tensor *tensor, int axis, int64_t start, int64_t length);

/* Launches a copy between tensors of one shape, which may be empty. */
SNUG_MUST_CHECK snug_status sn_launch_copy(const sn_call *call, const sn_tensor *to,
                                           const sn_tensor *from);
