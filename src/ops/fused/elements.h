/* Reference kernels of the fused operators. The intermediate results of SqueezeExcite are dense
 * floats. */
#pragma once

#include "ops/norm/plane_elements.h"

typedef struct {
    float *means;
    sn_tensor input;
    int64_t pixels;
} sn_squeeze_planes_args;

SN_ELEMENT void sn_squeeze_planes_element(const sn_squeeze_planes_args *args, int64_t index) {
    double sum = 0;
    for (int64_t at = index * args->pixels; at < (index + 1) * args->pixels; at++) {
        sum += sn_load_real(&args->input, sn_locate_index(&args->input, at));
    }
    args->means[index] = (float)(sum / (double)args->pixels);
}

typedef struct {
    float *output;
    const float *input;
    sn_tensor weights; /* [depth, columns] */
    sn_tensor bias;
    sn_activation activation;
} sn_gate_layer_args;

SN_ELEMENT void sn_gate_layer_element(const sn_gate_layer_args *args, int64_t index) {
    const sn_tensor *weights = &args->weights;
    const float *row = args->input + index / weights->dims[1] * weights->dims[0];
    int64_t column = index % weights->dims[1];
    double sum = sn_load_real(&args->bias, column * args->bias.strides[0]);
    for (int64_t k = 0; k < weights->dims[0]; k++) {
        sum +=
            row[k] * sn_load_real(weights, k * weights->strides[0] + column * weights->strides[1]);
    }
    args->output[index] = (float)sn_activate(args->activation, sum);
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    const float *gates;
    int64_t pixels;
} sn_scale_planes_args;

SN_ELEMENT void sn_scale_planes_element(const sn_scale_planes_args *args, int64_t index) {
    double value = sn_load_real(&args->input, sn_locate_index(&args->input, index));
    sn_store_real(&args->output, sn_locate_index(&args->output, index),
                  value * args->gates[index / args->pixels]);
}

/* These two lead from a tiled picture's moments to its rescalings. An index for each plane. */
typedef struct {
    float *means;
    const double *moments;
} sn_take_means_args;

SN_ELEMENT void sn_take_means_element(const sn_take_means_args *args, int64_t index) {
    args->means[index] = (float)args->moments[2 * index];
}

typedef struct {
    float *rescalings;
    const float *gates;
    int64_t channels;
} sn_gate_rescaling_args;

SN_ELEMENT void sn_gate_rescaling_element(const sn_gate_rescaling_args *args, int64_t index) {
    const double rows[SN_RESCALING_ROWS] = {0, 1, args->gates[index], 0};
    sn_store_rescaling(args->rescalings, args->channels, index, rows);
}

/* In place, a pixel for each index. */
typedef struct {
    sn_tensor pixels; /* channel 0 of each */
    sn_tensor scale;
    sn_tensor shift; /* may be absent */
    int64_t channel_stride;
    float epsilon;
} sn_normalize_pixels_args;

SN_ELEMENT void sn_normalize_pixels_element(const sn_normalize_pixels_args *args, int64_t index) {
    int64_t first = sn_locate_index(&args->pixels, index);
    int64_t channels = args->scale.dims[0];
    double mean = 0;
    for (int64_t i = 0; i < channels; i++) {
        mean += sn_load_real(&args->pixels, first + i * args->channel_stride) / (double)channels;
    }
    double variance = 0;
    for (int64_t i = 0; i < channels; i++) {
        double centred = sn_load_real(&args->pixels, first + i * args->channel_stride) - mean;
        variance += centred * centred / (double)channels;
    }
    for (int64_t i = 0; i < channels; i++) {
        int64_t at = first + i * args->channel_stride;
        double value = (sn_load_real(&args->pixels, at) - mean) / sqrt(variance + args->epsilon);
        value *= sn_load_real(&args->scale, i * args->scale.strides[0]);
        if (args->shift.dtype != SNUG_DTYPE_NONE) {
            value += sn_load_real(&args->shift, i * args->shift.strides[0]);
        }
        sn_store_real(&args->pixels, at, value);
    }
}

typedef struct {
    sn_tensor output;
    sn_tensor part;
    sn_tensor scale;
    sn_tensor shift;
    int64_t first_channel;
    sn_activation activation;
} sn_scale_part_args;

SN_ELEMENT void sn_scale_part_element(const sn_scale_part_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->part, index, at);
    double value = sn_load_real(&args->part, sn_locate(&args->part, at));
    at[1] += args->first_channel;
    value = value * sn_load_real(&args->scale, at[1] * args->scale.strides[0]) +
            sn_load_real(&args->shift, at[1] * args->shift.strides[0]);
    sn_store_real(&args->output, sn_locate(&args->output, at),
                  sn_activate(args->activation, value));
}

typedef struct {
    sn_tensor output;
    sn_tensor terms[2];
} sn_add_terms_args;

SN_ELEMENT void sn_add_terms_element(const sn_add_terms_args *args, int64_t index) {
    double sum = sn_load_real(&args->terms[0], sn_locate_index(&args->terms[0], index)) +
                 sn_load_real(&args->terms[1], sn_locate_index(&args->terms[1], index));
    sn_store_real(&args->output, sn_locate_index(&args->output, index), sum);
}

typedef struct {
    sn_tensor output; /* with size 1 on the axis */
    sn_tensor input;
    sn_tensor bins;
    int axis;
} sn_soft_arg_max_args;

SN_ELEMENT void sn_soft_arg_max_element(const sn_soft_arg_max_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t first = sn_locate(&args->input, at);
    int64_t stride = args->input.strides[args->axis];
    double highest = -INFINITY;
    for (int64_t i = 0; i < args->bins.dims[0]; i++) {
        highest = fmax(highest, sn_load_real(&args->input, first + i * stride));
    }
    double total = 0;
    double sum = 0;
    for (int64_t i = 0; i < args->bins.dims[0]; i++) {
        double weight = exp(sn_load_real(&args->input, first + i * stride) - highest);
        total += weight;
        sum += weight * sn_load_real(&args->bins, i * args->bins.strides[0]);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), sum / total);
}

#define SN_FUSED_ELEMENTS(X)                                                                       \
    X(soft_arg_max)                                                                                \
    X(scale_part)                                                                                  \
    X(add_terms)                                                                                   \
    X(normalize_pixels)                                                                            \
    X(squeeze_planes) X(gate_layer) X(scale_planes) X(take_means) X(gate_rescaling)
