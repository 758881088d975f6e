/* Reference kernels of the layers on bytes, and of the casts to and from FP8. */
#pragma once

#include "ops/conv/elements.h"
#include "ops/quantize/coding.h"

/* What the attributes of a layer say: ops/quantize/layer.h. */
typedef struct sn_quantized_epilogue {
    bool is_fp8;
    sn_coding inner;
    sn_coding residual;
    sn_activation activation;
    bool is_late; /* the residual joins after the activation */
    sn_coding output;
} sn_quantized_epilogue;

typedef struct {
    sn_conv_args layer; /* a Linear has no window */
    sn_tensor scales;   /* these four may be absent */
    sn_tensor weight_zeros;
    sn_tensor input_zero;
    sn_tensor input_scale;
    sn_quantized_epilogue epilogue;
    bool is_linear;
} sn_quantized_layer_args;

/* A tensor of one element serves every column. */
SN_ELEMENT double sn_column_parameter(const sn_tensor *vector, int64_t column, double fallback) {
    if (vector->dtype == SNUG_DTYPE_NONE) {
        return fallback;
    }
    bool varies = vector->rank == 1 && vector->dims[0] > 1;
    return sn_load_real(vector, varies ? column * vector->strides[0] : 0);
}

SN_ELEMENT double sn_load_factor(const sn_tensor *factor, int64_t at, bool is_fp8) {
    return is_fp8 ? sn_float_from_fp8(((const uint8_t *)factor->data)[at])
                  : (double)sn_load_int(factor, at);
}

/* Over the channels of one tap. A double holds such sums of integers exactly. */
SN_ELEMENT double sn_quantized_dot(const sn_quantized_layer_args *args, int64_t column,
                                   int64_t input_at, int64_t weights_at) {
    const sn_tensor *input = &args->layer.input;
    const sn_tensor *weights = &args->layer.weights;
    int64_t step = input->strides[args->is_linear ? input->rank - 1 : 1];
    double input_zero = sn_column_parameter(&args->input_zero, 0, 0);
    double weight_zero = sn_column_parameter(&args->weight_zeros, column, 0);
    bool is_fp8 = args->epilogue.is_fp8;
    double sum = 0;
    for (int64_t k = 0; k < weights->dims[1]; k++) {
        sum +=
            (sn_load_factor(input, input_at + k * step, is_fp8) - input_zero) *
            (sn_load_factor(weights, weights_at + k * weights->strides[1], is_fp8) - weight_zero);
    }
    return sum;
}

SN_ELEMENT double sn_quantized_sum(const sn_quantized_layer_args *args, const int64_t *at,
                                   int64_t column) {
    const sn_conv_args *layer = &args->layer;
    double sum = 0;
    if (args->is_linear) {
        int64_t row =
            sn_locate(&layer->input, at) - column * layer->input.strides[layer->input.rank - 1];
        sum = sn_quantized_dot(args, column, row, column * layer->weights.strides[0]);
    } else {
        sn_taps taps;
        for (sn_conv_taps(layer, at, &taps); !taps.done; sn_taps_advance(&taps)) {
            sum += sn_quantized_dot(args, column, taps.input_at, taps.weights_at);
        }
    }
    return args->epilogue.is_fp8 ? sum : (double)(int32_t)(uint32_t)(int64_t)sum;
}

SN_ELEMENT void sn_quantized_layer_element(const sn_quantized_layer_args *args, int64_t index) {
    const sn_conv_args *layer = &args->layer;
    const sn_quantized_epilogue *epilogue = &args->epilogue;
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&layer->output, index, at);
    int64_t column = at[args->is_linear ? layer->output.rank - 1 : 1];
    double scale = sn_column_parameter(&args->input_scale, 0, 1) *
                   sn_column_parameter(&args->scales, column, 1);
    double real =
        sn_quantized_sum(args, at, column) * scale + sn_column_parameter(&layer->bias, column, 0);
    if (epilogue->inner.format != SN_FORMAT_NONE) {
        real = sn_decode(epilogue->inner, sn_encode(epilogue->inner, (float)real));
    }
    double residual = 0;
    if (layer->residual.dtype != SNUG_DTYPE_NONE) {
        residual =
            sn_load_coded(&layer->residual, sn_locate(&layer->residual, at), epilogue->residual);
    }
    real = epilogue->is_late ? sn_activate(epilogue->activation, real) + residual
                             : sn_activate(epilogue->activation, real + residual);
    sn_store_coded(&layer->output, sn_locate(&layer->output, at), epilogue->output, real);
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_coding to;
    sn_coding from;
} sn_recode_args;

SN_ELEMENT void sn_recode_element(const sn_recode_args *args, int64_t index) {
    sn_store_coded(&args->output, sn_locate_index(&args->output, index), args->to,
                   sn_load_coded(&args->input, sn_locate_index(&args->input, index), args->from));
}

/* Kernels cast FP8 in runs of this many, and hold a norm's row in registers. */
#define SN_FP8_RUN 8
#define SN_LONGEST_FP8_NORM 2048

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor gains;
    sn_tensor shifts; /* may be absent */
    sn_coding to;
    float epsilon;
} sn_encode_norm_args;

/* An element is a row. */
SN_ELEMENT void sn_encode_norm_element(const sn_encode_norm_args *args, int64_t index) {
    int last = args->input.rank - 1;
    int64_t length = args->input.dims[last];
    int64_t from = sn_locate_index(&args->input, index * length);
    int64_t to = sn_locate_index(&args->output, index * length);
    int64_t step = args->input.strides[last];
    double mean = 0;
    for (int64_t i = 0; i < length; i++) {
        mean += sn_load_real(&args->input, from + i * step) / (double)length;
    }
    double variance = 0;
    for (int64_t i = 0; i < length; i++) {
        double centred = sn_load_real(&args->input, from + i * step) - mean;
        variance += centred * centred / (double)length;
    }
    double factor = 1 / sqrt(variance + args->epsilon);
    for (int64_t i = 0; i < length; i++) {
        double normalized = (sn_load_real(&args->input, from + i * step) - mean) * factor;
        sn_store_coded(&args->output, to + i * args->output.strides[last], args->to,
                       normalized * sn_column_parameter(&args->gains, i, 1) +
                           sn_column_parameter(&args->shifts, i, 0));
    }
}
