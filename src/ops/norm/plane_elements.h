/* Reference kernels with which a tiled picture is measured band by band, and then rescaled.
 *
 * A plane is one channel of one image. Its moments are two doubles: the mean of its elements, and
 * that of their squares. An image's rescaling is SN_RESCALING_ROWS rows of floats, with a column
 * for each channel. */
#pragma once

#include "ops/elementwise/activation.h"

/* An element becomes (x - center) * factor * scale + bias. */
enum {
    SN_RESCALING_CENTER,
    SN_RESCALING_FACTOR,
    SN_RESCALING_SCALE,
    SN_RESCALING_BIAS,
    SN_RESCALING_ROWS
};

/* The pixels of a band, in row-major order, divided into parts of one length but for the last. */
typedef struct sn_plane_parts {
    float *results; /* [count, 2, channels]: a mean, and the sum of squares about it */
    int64_t count;
    int64_t channels;
    int64_t pixels;
} sn_plane_parts;

SN_ELEMENT int64_t sn_plane_part_start(const sn_plane_parts *parts, int64_t part) {
    int64_t start = part * ((parts->pixels + parts->count - 1) / parts->count);
    return start < parts->pixels ? start : parts->pixels;
}

/* An index for each part and channel. */
typedef struct {
    sn_plane_parts parts;
    sn_tensor image; /* [1, channels, rows, columns] */
} sn_measure_planes_args;

SN_ELEMENT void sn_measure_planes_element(const sn_measure_planes_args *args, int64_t index) {
    const sn_tensor *image = &args->image;
    int64_t channels = args->parts.channels;
    int64_t part = index / channels;
    int64_t channel = index % channels;
    int64_t first = sn_plane_part_start(&args->parts, part);
    int64_t count = sn_plane_part_start(&args->parts, part + 1) - first;
    int64_t row_start = channel * image->strides[1] + first / image->dims[3] * image->strides[2];
    int64_t column = first % image->dims[3];
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = sn_load_real(image, row_start + column * image->strides[3]);
        sum += value;
        squares += value * value;
        if (++column == image->dims[3]) {
            column = 0;
            row_start += image->strides[2];
        }
    }
    double mean = count > 0 ? sum / (double)count : 0;
    args->parts.results[2 * part * channels + channel] = (float)mean;
    args->parts.results[(2 * part + 1) * channels + channel] = (float)(squares - sum * mean);
}

/* Adds a band's parts to an image's moments. An index for each channel. */
typedef struct {
    double *moments;
    sn_plane_parts parts;
    double share; /* of one pixel in the whole picture */
    bool is_first;
} sn_merge_planes_args;

SN_ELEMENT void sn_merge_planes_element(const sn_merge_planes_args *args, int64_t index) {
    const sn_plane_parts *parts = &args->parts;
    int64_t length = sn_plane_part_start(parts, 1);
    double sum = 0;
    double squares = 0;
    for (int64_t part = 0; part < parts->count; part++) {
        int64_t left = parts->pixels - part * length;
        double count = (double)(left > length ? length : left > 0 ? left : 0);
        double mean = parts->results[2 * part * parts->channels + index];
        sum += count * mean;
        squares += parts->results[(2 * part + 1) * parts->channels + index] + count * mean * mean;
    }
    double *moments = args->moments + 2 * index;
    moments[0] = (args->is_first ? 0 : moments[0]) + sum * args->share;
    moments[1] = (args->is_first ? 0 : moments[1]) + squares * args->share;
}

SN_ELEMENT void sn_store_rescaling(float *rescalings, int64_t channels, int64_t plane,
                                   const double rows[SN_RESCALING_ROWS]) {
    float *first = rescalings + plane / channels * channels * SN_RESCALING_ROWS + plane % channels;
    for (int row = 0; row < SN_RESCALING_ROWS; row++) {
        first[row * channels] = (float)rows[row];
    }
}

/* The rescalings of a group or instance norm. An index for each plane. */
typedef struct {
    float *rescalings;
    const double *moments;
    sn_tensor scale;
    sn_tensor bias;
    int64_t group_channels;
    double epsilon;
} sn_norm_rescaling_args;

SN_ELEMENT void sn_norm_rescaling_element(const sn_norm_rescaling_args *args, int64_t index) {
    const double *group = args->moments + 2 * (index - index % args->group_channels);
    double mean = 0;
    double mean_square = 0;
    for (int64_t i = 0; i < args->group_channels; i++) {
        mean += group[2 * i];
        mean_square += group[2 * i + 1];
    }
    mean /= (double)args->group_channels;
    double variance = mean_square / (double)args->group_channels - mean * mean;
    int64_t channel = index % args->scale.dims[0];
    const double rows[SN_RESCALING_ROWS] = {
        mean,
        1 / sqrt((variance < 0 ? 0 : variance) + args->epsilon),
        sn_load_real(&args->scale, channel * args->scale.strides[0]),
        sn_load_real(&args->bias, channel * args->bias.strides[0]),
    };
    sn_store_rescaling(args->rescalings, args->scale.dims[0], index, rows);
}

/* An index for each pixel. */
typedef struct {
    sn_tensor output; /* these two are [1, channels, rows, columns] */
    sn_tensor image;
    float *rescaling;
    sn_activation activation;
} sn_rescale_planes_args;

SN_ELEMENT void sn_rescale_planes_element(const sn_rescale_planes_args *args, int64_t index) {
    const sn_tensor *image = &args->image;
    const sn_tensor *output = &args->output;
    int64_t channels = image->dims[1];
    int64_t row = index / image->dims[3];
    int64_t column = index % image->dims[3];
    int64_t from = row * image->strides[2] + column * image->strides[3];
    int64_t to = row * output->strides[2] + column * output->strides[3];
    for (int64_t channel = 0; channel < channels; channel++) {
        const float *terms = args->rescaling + channel;
        double value = sn_load_real(image, from + channel * image->strides[1]);
        value -= terms[SN_RESCALING_CENTER * channels];
        value *= terms[SN_RESCALING_FACTOR * channels];
        value = value * terms[SN_RESCALING_SCALE * channels] + terms[SN_RESCALING_BIAS * channels];
        sn_store_real(output, to + channel * output->strides[1],
                      sn_activate(args->activation, value));
    }
}

#define SN_PLANE_ELEMENTS(X) X(measure_planes) X(merge_planes) X(norm_rescaling) X(rescale_planes)
