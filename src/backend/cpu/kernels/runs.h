/* Parallel loops over the positions of a tensor, a run of neighbours at a time. */
#pragma once

#include "backend/cpu/kernels.h"
#include "ops/element.h"

/* Takes `count` positions along the last axis, from `start` on. */
typedef void (*sn_cpu_run_body)(const void *context, const sn_cpu_cursor *start, int64_t count,
                                int worker);

/* Covers the dims of `shape`, whose rank is at least 1, in runs of at most `longest`. The cost and
 * the workers are as in sn_cpu_parallel over all positions. */
void sn_cpu_each_run(const sn_device *device, const sn_tensor *shape, int64_t longest, double cost,
                     sn_cpu_run_body body, const void *context);

/* Where a cursor's position lies in a tensor of float32. */
static inline float *sn_floats_at(const sn_tensor *tensor, const sn_cpu_cursor *cursor) {
    return (float *)tensor->data + sn_cpu_cursor_offset(cursor, tensor->strides);
}

static inline char *sn_bytes_at(const sn_tensor *tensor, const sn_cpu_cursor *cursor) {
    return (char *)tensor->data +
           sn_cpu_cursor_offset(cursor, tensor->strides) * sn_element_size(tensor->dtype);
}

static inline int64_t sn_last_stride(const sn_tensor *tensor) {
    return tensor->strides[tensor->rank - 1];
}

/* An input and an output, seen as lines along one axis. */
typedef struct sn_lines {
    sn_tensor input, output; /* the first element of each line */
    int64_t length;
    int64_t input_step, output_step;
} sn_lines;

/* The output has the input's dims, except perhaps on `axis`. */
sn_lines sn_lines_along(const sn_tensor *output, const sn_tensor *input, int axis);
