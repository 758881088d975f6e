/* Reference kernels of the spatial operators. */
#pragma once

#include "ops/access.h"
#include "ops/conv/taps.h"

typedef struct {
    sn_tensor output;
    sn_tensor input; /* [batch, channels * taps, blocks] */
    sn_window window;
    int64_t blocks[SN_MAX_SPATIAL_RANK];
} sn_column_args;

/* One pixel gathers from the blocks that cover it, as in a transposed convolution. The walk's
 * input is the block and its weight the tap. */
SN_ELEMENT void sn_column_element(const sn_column_args *args, int64_t index) {
    const sn_tensor *input = &args->input;
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t tap_stride = 1;
    int64_t block_stride = 1;
    sn_taps taps;
    sn_taps_begin(&taps, 0, at[1] * (input->dims[1] / args->output.dims[1]));
    for (int axis = args->window.rank - 1; axis >= 0; axis--) {
        sn_reach reach =
            sn_window_reach_back(&args->window, axis, at[axis + 2], args->blocks[axis]);
        sn_taps_add(&taps, reach, block_stride, tap_stride);
        block_stride *= args->blocks[axis];
        tap_stride *= args->window.kernel[axis];
    }
    bool reals = sn_holds_reals(input);
    double real = 0;
    uint64_t integer = 0;
    for (; !taps.done; sn_taps_advance(&taps)) {
        int64_t place = sn_offset_of(input, at[0], taps.weights_at, taps.input_at, 0);
        real += reals ? sn_load_real(input, place) : 0;
        integer += reals ? 0 : (uint64_t)sn_load_int(input, place);
    }
    if (reals) {
        sn_store_real(&args->output, sn_locate(&args->output, at), real);
    } else {
        sn_store_int(&args->output, sn_locate(&args->output, at), (int64_t)integer);
    }
}

typedef struct {
    sn_tensor output, input, weights, offsets, bias, mask;
    sn_window window;
    int64_t offset_groups;
} sn_deform_args;

/* Linear in each axis, with zeros outside. `start` locates a sample's channel. */
SN_ELEMENT double sn_interpolate(const sn_tensor *input, int64_t start, const double *position) {
    int rank = input->rank - 2;
    double sum = 0;
    for (int corner = 0; corner < 1 << rank; corner++) {
        double weight = 1;
        int64_t place = start;
        for (int axis = 0; axis < rank && weight != 0; axis++) {
            double node = floor(position[axis]) + (corner >> axis & 1);
            bool inside = node >= 0 && node < (double)input->dims[axis + 2];
            weight *= inside ? 1 - fabs(position[axis] - node) : 0;
            place += inside ? (int64_t)node * input->strides[axis + 2] : 0;
        }
        sum += weight != 0 ? weight * sn_load_real(input, place) : 0;
    }
    return sum;
}

/* Finds where a tap lands for output `at`, whose channel it overwrites. Returns the tap's mask. */
SN_ELEMENT double sn_deform_tap(const sn_deform_args *args, int64_t *at, int64_t row,
                                const int64_t *tap, double *position) {
    const sn_window *window = &args->window;
    for (int axis = 0; axis < window->rank; axis++) {
        at[1] = row * window->rank + axis;
        int64_t regular = at[axis + 2] * window->strides[axis] - window->pads_begin[axis] +
                          tap[axis + 2] * window->dilations[axis];
        position[axis] =
            (double)regular + sn_load_real(&args->offsets, sn_locate(&args->offsets, at));
    }
    at[1] = row;
    return sn_is_present(&args->mask) ? sn_load_real(&args->mask, sn_locate(&args->mask, at)) : 1;
}

SN_ELEMENT void sn_deform_element(const sn_deform_args *args, int64_t index) {
    const sn_tensor *weights = &args->weights;
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t place = sn_locate(&args->output, at);
    int64_t filter = at[1];
    int64_t channels = weights->dims[1];
    int64_t first = filter / (weights->dims[0] / args->window.groups) * channels;
    int64_t taps = args->offsets.dims[1] / args->window.rank / args->offset_groups;
    double sum = sn_get(&args->bias, filter, 0, 0, 0);
    for (int64_t item = 0; item < channels * taps; item++) {
        int64_t tap[SN_MAX_RANK] = {0};
        double position[SN_MAX_SPATIAL_RANK] = {0};
        sn_unravel(weights, filter * channels * taps + item, tap);
        int64_t channel = first + tap[1];
        int64_t group = channel / (args->input.dims[1] / args->offset_groups);
        double mask = sn_deform_tap(args, at, group * taps + item % taps, tap, position);
        int64_t start = sn_offset_of(&args->input, at[0], channel, 0, 0);
        sum += mask * sn_load_real(weights, sn_locate(weights, tap)) *
               sn_interpolate(&args->input, start, position);
    }
    sn_store_real(&args->output, place, sum);
}

typedef struct {
    sn_tensor output, matrices;
    bool align_corners;
} sn_affine_grid_args;

SN_ELEMENT void sn_affine_grid_element(const sn_affine_grid_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int rank = args->output.rank - 2;
    int64_t row = at[rank + 1];
    double sum = sn_get(&args->matrices, at[0], row, rank, 0);
    for (int column = 0; column < rank; column++) {
        double size = (double)args->output.dims[rank - column];
        double place = (double)at[rank - column];
        double along = !args->align_corners ? (place + 0.5) / size
                       : size > 1           ? place / (size - 1)
                                            : 0;
        sum += (2 * along - 1) * sn_get(&args->matrices, at[0], row, column, 0);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), sum);
}

#define SN_SPATIAL_ELEMENTS(X) X(column) X(deform) X(affine_grid)
