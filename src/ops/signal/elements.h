/* Reference kernels of the signal operators. */
#pragma once

#include "ops/access.h"

#define SN_TURN 6.283185307179586

/* Both tensors have the same leading axes, then the transformed one, then the parts of a number. */
typedef struct {
    sn_tensor output, input;
    sn_tensor window;
    int64_t length;
    bool inverse;
    bool hermitian; /* the input is half of the spectrum of a real signal */
} sn_fourier_args;

/* One frequency, as a direct sum. The phase turns by a product, and is set exactly now and then. */
SN_ELEMENT void sn_fourier_element(const sn_fourier_args *args, int64_t index) {
    const sn_tensor *input = &args->input;
    const sn_tensor *output = &args->output;
    int axis = output->rank - 2;
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(output, index * output->dims[axis + 1], at);
    int64_t place = sn_locate(output, at);
    int64_t frequency = at[axis];
    at[axis] = 0;
    int64_t start = sn_locate(input, at);
    int64_t count = args->hermitian ? args->length / 2 + 1 : args->length;
    count = count < input->dims[axis] ? count : input->dims[axis];
    double unit = (args->inverse ? SN_TURN : -SN_TURN) / (double)args->length;
    double step[2] = {cos(unit * (double)frequency), sin(unit * (double)frequency)};
    double turn[2] = {1, 0};
    double sum[2] = {0, 0};
    for (int64_t n = 0, phase = 0; n < count; n++, phase = (phase + frequency) % args->length) {
        if (n % 64 == 0) {
            turn[0] = cos(unit * (double)phase);
            turn[1] = sin(unit * (double)phase);
        }
        int64_t from = start + n * input->strides[axis];
        double weight = sn_is_present(&args->window) ? sn_get(&args->window, n, 0, 0, 0) : 1;
        weight *= args->hermitian && n > 0 && 2 * n != args->length ? 2 : 1;
        double real = sn_load_real(input, from);
        double imaginary =
            input->dims[axis + 1] == 2 ? sn_load_real(input, from + input->strides[axis + 1]) : 0;
        sum[0] += weight * (real * turn[0] - imaginary * turn[1]);
        sum[1] += weight * (real * turn[1] + imaginary * turn[0]);
        double turned = turn[0] * step[0] - turn[1] * step[1];
        turn[1] = turn[0] * step[1] + turn[1] * step[0];
        turn[0] = turned;
    }
    for (int part = 0; part < output->dims[axis + 1]; part++) {
        sn_store_real(output, place + part * output->strides[axis + 1],
                      args->inverse ? sum[part] / (double)args->length : sum[part]);
    }
}

typedef struct {
    sn_tensor output;
    double terms[3]; /* of cos(0), cos(x) and cos(2x) */
    double period;
} sn_cosine_window_args;

SN_ELEMENT void sn_cosine_window_element(const sn_cosine_window_args *args, int64_t index) {
    double angle = SN_TURN * (double)index / args->period;
    sn_put(&args->output, index, 0, 0, 0,
           args->terms[0] + args->terms[1] * cos(angle) + args->terms[2] * cos(2 * angle));
}

typedef struct {
    sn_tensor output;
    double lowest, step; /* the bands' edges, as log(1 + hertz / 700) */
    double bins_per_hertz;
} sn_mel_args;

SN_ELEMENT void sn_mel_element(const sn_mel_args *args, int64_t index) {
    int64_t band = sn_peel(&index, args->output.dims[1]);
    double edges[3];
    for (int i = 0; i < 3; i++) {
        double hertz = 700 * expm1(args->lowest + (double)(band + i) * args->step);
        edges[i] = floor(hertz * args->bins_per_hertz);
    }
    double bin = (double)index;
    double weight = bin == edges[1]                      ? 1
                    : bin <= edges[0] || bin >= edges[2] ? 0
                    : bin < edges[1]                     ? (bin - edges[0]) / (edges[1] - edges[0])
                                                         : (edges[2] - bin) / (edges[2] - edges[1]);
    sn_put(&args->output, index, band, 0, 0, weight);
}

#define SN_SIGNAL_ELEMENTS(X) X(fourier) X(cosine_window) X(mel)
