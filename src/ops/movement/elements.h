/* Reference kernels of the movement operators. */
#pragma once

#include "ops/element.h"

#define SN_MOVEMENT_ELEMENTS(X) X(pad) X(trilu) X(reverse_sequence)

typedef enum {
    SN_PAD_CONSTANT,
    SN_PAD_REFLECT,
    SN_PAD_EDGE,
    SN_PAD_WRAP,
} sn_pad_mode;

typedef struct {
    sn_tensor output;
    sn_tensor input; /* not empty, unless the mode is constant */
    sn_tensor fill;  /* one element; absent for zero */
    int64_t before[SN_MAX_RANK];
    sn_pad_mode mode;
} sn_pad_args;

/* The position within an axis that stands in for one outside it. */
SN_ELEMENT int64_t sn_pad_source(sn_pad_mode mode, int64_t position, int64_t size) {
    if (mode == SN_PAD_EDGE || size == 1) {
        return position < 0 ? 0 : size - 1;
    }
    int64_t period = mode == SN_PAD_WRAP ? size : 2 * (size - 1);
    int64_t phase = position % period;
    phase += phase < 0 ? period : 0;
    return phase < size ? phase : period - phase;
}

SN_ELEMENT void sn_pad_element(const sn_pad_args *args, int64_t index) {
    int64_t to = 0;
    int64_t from = 0;
    bool filled = false;
    for (int axis = args->output.rank - 1; axis >= 0; axis--) {
        int64_t coordinate = index % args->output.dims[axis];
        index /= args->output.dims[axis];
        to += coordinate * args->output.strides[axis];
        int64_t position = coordinate - args->before[axis];
        int64_t size = args->input.dims[axis];
        if (position >= 0 && position < size) {
            from += position * args->input.strides[axis];
        } else if (args->mode == SN_PAD_CONSTANT) {
            filled = true;
        } else {
            from += sn_pad_source(args->mode, position, size) * args->input.strides[axis];
        }
    }
    if (!filled) {
        sn_move(&args->output, to, &args->input, from);
    } else if (args->fill.dtype != SNUG_DTYPE_NONE) {
        sn_move(&args->output, to, &args->fill, 0);
    } else {
        sn_store_real(&args->output, to, 0);
    }
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor diagonals;
    sn_tensor boundary; /* one element; absent for zero */
    bool upper;
} sn_trilu_args;

SN_ELEMENT void sn_trilu_element(const sn_trilu_args *args, int64_t index) {
    int64_t boundary =
        args->boundary.dtype == SNUG_DTYPE_NONE ? 0 : sn_load_int(&args->boundary, 0);
    int64_t diagonal = sn_locate_index(&args->diagonals, index);
    int64_t to = sn_locate_index(&args->output, index);
    if (args->upper ? diagonal >= boundary : diagonal <= boundary) {
        sn_move(&args->output, to, &args->input, sn_locate_index(&args->input, index));
    } else {
        sn_store_real(&args->output, to, 0);
    }
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor lengths;
    sn_tensor times;
    int64_t time_count;
    int64_t time_stride; /* of the input */
    int32_t *fault;
} sn_reverse_sequence_args;

SN_ELEMENT void sn_reverse_sequence_element(const sn_reverse_sequence_args *args, int64_t index) {
    int64_t length = sn_load_int(&args->lengths, sn_locate_index(&args->lengths, index));
    int64_t time = sn_locate_index(&args->times, index);
    int64_t from = sn_locate_index(&args->input, index);
    if (length < 0 || length > args->time_count) {
        *args->fault = SN_FAULT_INDEX;
    } else if (time < length) {
        from += (length - 1 - 2 * time) * args->time_stride;
    }
    sn_move(&args->output, sn_locate_index(&args->output, index), &args->input, from);
}
