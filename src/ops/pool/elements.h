/* Reference kernels of the pool operators. */
#pragma once

#include "ops/conv/taps.h"
#include "ops/reduce/row_reduction.h"

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor indices;              /* MaxPool's; may be absent */
    int64_t numbering[SN_MAX_RANK]; /* the strides by which `indices` counts input elements */
    sn_window window;
    double power; /* LpPool's */
    /* The filling of a Pad that MaxPool took in, else NaN. Only an empty input lets it show. */
    double margin_value;
} sn_pool_args;

typedef sn_pool_args sn_max_pool_args;
typedef sn_pool_args sn_average_pool_args;
typedef sn_pool_args sn_lp_pool_args;

/* A pool has no weights, so the walk's second offset follows the numbering of the input. */
SN_ELEMENT void sn_pool_taps(const sn_pool_args *args, const int64_t *at, sn_taps *taps) {
    const sn_tensor *input = &args->input;
    sn_taps_begin(taps, at[0] * input->strides[0] + at[1] * input->strides[1],
                  at[0] * args->numbering[0] + at[1] * args->numbering[1]);
    for (int axis = 2; axis < input->rank; axis++) {
        sn_reach reach = sn_window_reach(&args->window, axis - 2, at[axis], 0, input->dims[axis]);
        reach.tap = reach.position;
        reach.tap_step = reach.position_step;
        sn_taps_add(taps, reach, input->strides[axis], args->numbering[axis]);
    }
}

/* The first of equal elements wins, and so does a NaN. A window that holds only padding gives the
 * lowest value and the index -1. */
SN_ELEMENT void sn_max_pool_element(const sn_max_pool_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    double best = args->margin_value;
    int64_t best_number = -1;
    sn_taps taps;
    for (sn_pool_taps(args, at, &taps); !taps.done; sn_taps_advance(&taps)) {
        double value = sn_load_real(&args->input, taps.input_at);
        if (best_number < 0 || (!(value <= best) && !isnan(best))) {
            best = value;
            best_number = taps.weights_at;
        }
    }
    if (best_number < 0 && isnan(best)) {
        sn_store_limit(&args->output, sn_locate(&args->output, at), false);
    } else {
        sn_store_real(&args->output, sn_locate(&args->output, at), best);
    }
    if (args->indices.dtype != SNUG_DTYPE_NONE) {
        sn_store_int(&args->indices, sn_locate(&args->indices, at), best_number);
    }
}

SN_ELEMENT double sn_average_pool_divisor(const sn_pool_args *args, const int64_t *at) {
    const sn_window *window = &args->window;
    double divisor = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t begin = window->count_include_pad ? -window->pads_begin[axis] : 0;
        int64_t end =
            args->input.dims[axis + 2] + (window->count_include_pad ? window->pads_end[axis] : 0);
        divisor *= (double)sn_window_reach(window, axis, at[axis + 2], begin, end).count;
    }
    return divisor > 0 ? divisor : 1;
}

SN_ELEMENT void sn_average_pool_element(const sn_average_pool_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    double sum = 0;
    sn_taps taps;
    for (sn_pool_taps(args, at, &taps); !taps.done; sn_taps_advance(&taps)) {
        sum += sn_load_real(&args->input, taps.input_at);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at),
                  sum / sn_average_pool_divisor(args, at));
}

SN_ELEMENT void sn_lp_pool_element(const sn_lp_pool_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    double sum = 0;
    sn_taps taps;
    for (sn_pool_taps(args, at, &taps); !taps.done; sn_taps_advance(&taps)) {
        sum += sn_absolute_power(sn_load_real(&args->input, taps.input_at), args->power);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), pow(sum, 1 / args->power));
}

#define SN_POOL_ELEMENTS(X) X(max_pool) X(average_pool) X(lp_pool)
