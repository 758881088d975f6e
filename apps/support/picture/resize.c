/* Resamples one axis and then the other, with a filter that widens as the picture shrinks. */
#include "support/picture/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A pixel, and a fourth value that is ignored. */
typedef float pixel_vector __attribute__((vector_size(4 * sizeof(float))));

static axis_fit fit_axis(size_t source, size_t total, int fit, double step) {
    axis_fit axis = {source, (double)source, total, 0, total};
    if (fit == FIT_CROP) {
        axis.taken = step * (double)total;
    } else if (fit == FIT_LETTERBOX) {
        axis.length = (size_t)fmin(fmax(round((double)source / step), 1), (double)total);
        axis.before = (total - axis.length) / 2;
    }
    return axis;
}

picture_fit fit_picture(extent source, extent size, int fit) {
    double row_step = (double)source.height / (double)size.height;
    double column_step = (double)source.width / (double)size.width;
    double step = fit == FIT_CROP ? fmin(row_step, column_step) : fmax(row_step, column_step);
    return (picture_fit){fit_axis(source.height, size.height, fit, step),
                         fit_axis(source.width, size.width, fit, step)};
}

double fit_scale(const axis_fit *axis) {
    return (double)axis->length / axis->taken;
}

double fit_offset(const axis_fit *axis) {
    return (double)axis->before - ((double)axis->source - axis->taken) / 2 * fit_scale(axis);
}

/* A triangle, or the Catmull-Rom cubic. */
static double weigh(int filter, double distance) {
    double x = fabs(distance);
    if (filter != FILTER_BICUBIC) {
        return fmax(1 - x, 0);
    }
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

bool make_taps(const axis_fit *axis, int filter, filter_taps *taps) {
    double step = axis->taken / (double)axis->length;
    double widening = fmax(step, 1);
    double reach = (filter == FILTER_BICUBIC ? 2 : 1) * widening;
    size_t width = (size_t)fmin(ceil(2 * reach), (double)axis->source);
    *taps = (filter_taps){width, calloc(axis->length, sizeof *taps->first),
                          calloc(axis->length * width, sizeof *taps->weights)};
    TRY(obtained(taps->first) && obtained(taps->weights));
    for (size_t i = 0; i < axis->length; i++) {
        double centre = ((double)axis->source - axis->taken) / 2 + ((double)i + 0.5) * step;
        double first = fmin(fmax(round(centre - reach), 0), (double)(axis->source - width));
        taps->first[i] = (size_t)first;
        double total = 0;
        for (size_t j = 0; j < width; j++) {
            total += weigh(filter, (first + (double)j + 0.5 - centre) / widening);
        }
        for (size_t j = 0; j < width; j++) {
            double weight = weigh(filter, (first + (double)j + 0.5 - centre) / widening);
            taps->weights[i * width + j] = (float)(weight / total);
        }
    }
    return true;
}

void release_taps(filter_taps *taps) {
    free(taps->first);
    free(taps->weights);
}

/* Adds a row times a weight to the sums, which are on the 16-bit scale. */
static void add_row(const picture *image, size_t y, float weight, float *restrict sums) {
    const void *row = image->samples.data + y * row_bytes(image);
    size_t count = image->width * PICTURE_CHANNELS;
    if (image->sample_bytes == 1) {
        for (size_t i = 0; i < count; i++) {
            sums[i] += weight * SAMPLE_STEP * (float)((const uint8_t *)row)[i];
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            sums[i] += weight * (float)((const uint16_t *)row)[i];
        }
    }
}

static uint16_t to_sample(float sum) {
    float clamped = sum < 0 ? 0 : sum > UINT16_MAX ? UINT16_MAX : sum;
    return (uint16_t)(clamped + 0.5F); /* NOLINT(bugprone-incorrect-roundings): never negative */
}

/* `sums` arrives as a row of zeros. */
typedef void (*row_maker)(const picture *source, const filter_taps *taps, size_t y, float *sums,
                          size_t width, uint16_t *target);

static void blend_columns(const picture *source, const filter_taps *taps, size_t y, float *sums,
                          size_t width, uint16_t *target) {
    add_row(source, y, 1, sums);
    for (size_t x = 0; x < width; x++) {
        pixel_vector sum = {0};
        for (size_t j = 0; j < taps->width; j++) {
            pixel_vector pixel;
            memcpy(&pixel, sums + (taps->first[x] + j) * PICTURE_CHANNELS, sizeof pixel);
            sum += taps->weights[x * taps->width + j] * pixel;
        }
        for (int channel = 0; channel < PICTURE_CHANNELS; channel++) {
            *target++ = to_sample(sum[channel]);
        }
    }
}

static void blend_rows(const picture *source, const filter_taps *taps, size_t y, float *sums,
                       size_t width, uint16_t *target) {
    for (size_t j = 0; j < taps->width; j++) {
        add_row(source, taps->first[y] + j, taps->weights[y * taps->width + j], sums);
    }
    for (size_t i = 0; i < width * PICTURE_CHANNELS; i++) {
        target[i] = to_sample(sums[i]);
    }
}

static bool resample(picture *image, const axis_fit *axis, int filter, row_maker make_row) {
    if (axis->length == axis->source && axis->taken == (double)axis->source) {
        return true;
    }
    size_t height = make_row == blend_rows ? axis->length : image->height;
    size_t width = make_row == blend_rows ? image->width : axis->length;
    size_t sum_bytes = image->width * PICTURE_CHANNELS * sizeof(float) + sizeof(pixel_vector);
    filter_taps taps;
    picture result = {0};
    buffer sums = {0};
    bool done = make_taps(axis, filter, &taps) && buffer_reserve(&sums, sum_bytes) &&
                allocate_picture(&result, height, width, sizeof(uint16_t));
    for (size_t y = 0; done && y < height; y++) {
        memset(sums.data, 0, sum_bytes);
        make_row(image, &taps, y, (float *)sums.data, width,
                 (uint16_t *)(result.samples.data + y * row_bytes(&result)));
    }
    release_taps(&taps);
    buffer_release(&sums);
    buffer_release(&image->samples);
    *image = result;
    return done;
}

bool resize_picture(picture *image, const picture_fit *fit, int filter) {
    if (resizes_height_first(fit)) {
        return resample(image, &fit->rows, filter, blend_rows) &&
               resample(image, &fit->columns, filter, blend_columns);
    }
    return resample(image, &fit->columns, filter, blend_columns) &&
           resample(image, &fit->rows, filter, blend_rows);
}
