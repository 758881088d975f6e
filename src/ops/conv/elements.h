/* Reference kernels of the conv operators. */
#pragma once

#include "ops/conv/epilogue_tail.h"
#include "ops/conv/taps.h"

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor weights;
    sn_tensor bias;     /* may be absent */
    sn_tensor residual; /* may be absent */
    sn_window window;
    sn_activation activation;
    sn_epilogue_tail tail;
    bool transposed;
} sn_conv_args;

/* Starts at the first input channel of the output's group. */
SN_ELEMENT void sn_conv_taps(const sn_conv_args *args, const int64_t *at, sn_taps *taps) {
    const sn_tensor *input = &args->input;
    const sn_tensor *weights = &args->weights;
    int64_t group_outputs = args->output.dims[1] / args->window.groups;
    int64_t channel = at[1] / group_outputs * (input->dims[1] / args->window.groups);
    int64_t filter = args->transposed ? channel * weights->strides[0] +
                                            at[1] % group_outputs * weights->strides[1]
                                      : at[1] * weights->strides[0];
    sn_taps_begin(taps, at[0] * input->strides[0] + channel * input->strides[1], filter);
    for (int axis = 2; axis < input->rank; axis++) {
        int64_t size = input->dims[axis];
        sn_reach reach = args->transposed
                             ? sn_window_reach_back(&args->window, axis - 2, at[axis], size)
                             : sn_window_reach(&args->window, axis - 2, at[axis], 0, size);
        sn_taps_add(taps, reach, input->strides[axis], weights->strides[axis]);
    }
}

SN_ELEMENT void sn_conv_element(const sn_conv_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t channels = args->input.dims[1] / args->window.groups;
    int64_t input_step = args->input.strides[1];
    int64_t weights_step = args->weights.strides[args->transposed ? 0 : 1];

    double sum = 0;
    sn_taps taps;
    for (sn_conv_taps(args, at, &taps); channels > 0 && !taps.done; sn_taps_advance(&taps)) {
        for (int64_t channel = 0; channel < channels; channel++) {
            sum += sn_load_real(&args->input, taps.input_at + channel * input_step) *
                   sn_load_real(&args->weights, taps.weights_at + channel * weights_step);
        }
    }
    if (args->bias.dtype != SNUG_DTYPE_NONE) {
        sum += sn_load_real(&args->bias, at[1] * args->bias.strides[0]);
    }
    double residual = args->residual.dtype != SNUG_DTYPE_NONE
                          ? sn_load_real(&args->residual, sn_locate(&args->residual, at))
                          : 0;
    sn_store_real(&args->output, sn_locate(&args->output, at),
                  sn_finish_layer(sum, residual, at[1], args->activation, &args->tail));
}

#define SN_CONV_ELEMENTS(X) X(conv)
