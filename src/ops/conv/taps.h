/* A walk over the taps of one window that fall inside the input, and only those, so that padding
 * costs nothing. In the common subset of C and CUDA. */
#pragma once

#include "ops/conv/window.h"
#include "ops/element.h"

/* The taps along one axis: an arithmetic progression in both the kernel and the input. */
typedef struct sn_reach {
    int64_t count;
    int64_t tap;
    int64_t tap_step;
    int64_t position;
    int64_t position_step;
} sn_reach;

/* The taps of output index `at` whose positions lie in [begin, end). */
SN_ELEMENT sn_reach sn_window_reach(const sn_window *window, int axis, int64_t at, int64_t begin,
                                    int64_t end) {
    int64_t dilation = window->dilations[axis];
    int64_t start = at * window->strides[axis] - window->pads_begin[axis];
    int64_t first = start < begin ? (begin - start + dilation - 1) / dilation : 0;
    int64_t stop = start < end ? (end - start + dilation - 1) / dilation : 0;
    stop = stop < window->kernel[axis] ? stop : window->kernel[axis];
    sn_reach reach = {stop > first ? stop - first : 0, first, 1, start + first * dilation,
                      dilation};
    return reach;
}

/* The taps by which an input of `size` adds to output index `at` of a ConvTranspose. */
SN_ELEMENT sn_reach sn_window_reach_back(const sn_window *window, int axis, int64_t at,
                                         int64_t size) {
    sn_reach reach = {0, 0, 0, 0, 0};
    int64_t stride = window->strides[axis];
    for (int64_t tap = 0; tap < window->kernel[axis]; tap++) {
        int64_t start = at + window->pads_begin[axis] - tap * window->dilations[axis];
        if (start < 0 || start % stride != 0 || start / stride >= size) {
            continue;
        }
        if (reach.count == 0) {
            reach.tap = tap;
            reach.position = start / stride;
        } else if (reach.count == 1) {
            reach.tap_step = tap - reach.tap;
            reach.position_step = start / stride - reach.position;
        }
        reach.count++;
    }
    return reach;
}

typedef struct sn_taps {
    bool done;
    int64_t input_at;
    int64_t weights_at;
    int rank;
    struct {
        int64_t index;
        int64_t count;
        int64_t input_step;
        int64_t weights_step;
    } axes[SN_MAX_SPATIAL_RANK];
} sn_taps;

SN_ELEMENT void sn_taps_begin(sn_taps *taps, int64_t input_at, int64_t weights_at) {
    taps->done = false;
    taps->input_at = input_at;
    taps->weights_at = weights_at;
    taps->rank = 0;
}

/* Adds an axis, inside those added before. */
SN_ELEMENT void sn_taps_add(sn_taps *taps, sn_reach reach, int64_t input_stride,
                            int64_t weights_stride) {
    if (reach.count == 0) {
        taps->done = true;
        return;
    }
    taps->input_at += reach.position * input_stride;
    taps->weights_at += reach.tap * weights_stride;
    if (reach.count > 1) {
        int axis = taps->rank++;
        taps->axes[axis].index = 0;
        taps->axes[axis].count = reach.count;
        taps->axes[axis].input_step = reach.position_step * input_stride;
        taps->axes[axis].weights_step = reach.tap_step * weights_stride;
    }
}

SN_ELEMENT void sn_taps_advance(sn_taps *taps) {
    for (int axis = taps->rank - 1; axis >= 0; axis--) {
        bool wraps = taps->axes[axis].index + 1 == taps->axes[axis].count;
        int64_t steps = wraps ? -taps->axes[axis].index : 1;
        taps->axes[axis].index += steps;
        taps->input_at += steps * taps->axes[axis].input_step;
        taps->weights_at += steps * taps->axes[axis].weights_step;
        if (!wraps) {
            return;
        }
    }
    taps->done = true;
}
