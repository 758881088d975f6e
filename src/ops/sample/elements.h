/* Reference kernels of the operators that read a picture between its pixels. */
#pragma once

#include "ops/sample/region.h"

#define SN_SAMPLE_ELEMENTS(X) X(roi_align) X(grid_sample)

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_regions regions;
} sn_roi_align_args;

/* As ONNX has it, the maximum is taken over the weighted pixels, not over their sums. */
SN_ELEMENT double sn_pool_sample(const sn_roi_align_args *args, int64_t plane, sn_straddle y,
                                 sn_straddle x, double result) {
    for (int corner = 0; corner < 4; corner++) {
        double term = 0;
        if (y.inside && x.inside) {
            int64_t at = plane + (corner & 2 ? y.high : y.low) * args->input.strides[2] +
                         (corner & 1 ? x.high : x.low) * args->input.strides[3];
            term = sn_load_real(&args->input, at) *
                   (corner & 2 ? y.high_weight : 1 - y.high_weight) *
                   (corner & 1 ? x.high_weight : 1 - x.high_weight);
        }
        result = args->regions.takes_max ? fmax(result, term) : result + term;
    }
    return result;
}

SN_ELEMENT void sn_roi_align_element(const sn_roi_align_args *args, int64_t index) {
    const sn_regions *regions = &args->regions;
    int64_t coordinates[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, coordinates);
    int64_t batch = 0;
    double result = 0;
    if (sn_region_batch(regions, coordinates[0], &batch)) {
        int64_t plane = batch * args->input.strides[0] + coordinates[1] * args->input.strides[1];
        sn_bin rows = sn_region_bin(regions, coordinates[0], 0, coordinates[2]);
        sn_bin columns = sn_region_bin(regions, coordinates[0], 1, coordinates[3]);
        result = sn_bin_initial(regions, &rows, &columns);
        for (int32_t i = rows.first; i < rows.end; i++) {
            sn_straddle y = sn_bin_sample(&rows, i, regions->sizes[0]);
            for (int32_t j = columns.first; j < columns.end; j++) {
                sn_straddle x = sn_bin_sample(&columns, j, regions->sizes[1]);
                result = sn_pool_sample(args, plane, y, x, result);
            }
        }
        result *= sn_bin_factor(regions, &rows, &columns);
    }
    sn_store_real(&args->output, sn_locate(&args->output, coordinates), result);
}

typedef enum {
    SN_GRID_ZEROS,
    SN_GRID_BORDER,
    SN_GRID_REFLECTION,
} sn_grid_padding;

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor grid;
    int32_t tap_bits; /* there are 1, 2 or 4 taps along each axis: nearest, linear or cubic */
    sn_grid_padding padding;
    bool align_corners;
} sn_grid_sample_args;

/* A coordinate in pixels. Beyond any picture it saturates, and NaN lies before them all. */
SN_ELEMENT double sn_grid_place(const sn_grid_sample_args *args, int64_t at, int64_t size) {
    const double far = 1e15;
    double given = sn_load_real(&args->grid, at);
    double scale = (double)(args->align_corners ? size - 1 : size);
    double shift = args->align_corners ? 0 : 1;
    double place = ((given + 1) * scale - shift) / 2;
    if (args->grid.dtype != SNUG_FLOAT64) {
        /* Each step rounds as float does, which decides the ties between nearest pixels. */
        place = (float)((float)((float)(given + 1) * scale) - shift) / 2;
    }
    return fmin(fmax(place, -far), far);
}

/* The pixel that stands for `index`, or -1 for a zero. */
SN_ELEMENT int64_t sn_grid_pixel(const sn_grid_sample_args *args, int64_t index, int64_t size) {
    if (index >= 0 && index < size) {
        return index;
    }
    if (args->padding == SN_GRID_ZEROS || size == 0) {
        return -1;
    }
    if (args->padding == SN_GRID_BORDER || size == 1) {
        return index < 0 ? 0 : size - 1;
    }
    int64_t period = args->align_corners ? 2 * (size - 1) : 2 * size;
    index = (index % period + period) % period;
    return index < size ? index : period - index - !args->align_corners;
}

SN_ELEMENT double sn_grid_weight(int taps, double distance) {
    const double a = -0.75;
    if (taps < 4) {
        return taps == 1 ? 1 : 1 - distance;
    }
    if (distance <= 1) {
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    }
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

SN_ELEMENT void sn_grid_sample_element(const sn_grid_sample_args *args, int64_t index) {
    const sn_tensor *input = &args->input;
    int axes = input->rank - 2;
    int taps = 1 << args->tap_bits;
    int64_t coordinates[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, coordinates);
    int64_t point = coordinates[0] * args->grid.strides[0];
    for (int axis = 0; axis < axes; axis++) {
        point += coordinates[axis + 2] * args->grid.strides[axis + 1];
    }
    int64_t pixels[SN_MAX_RANK - 2][4] = {{0}};
    double weights[SN_MAX_RANK - 2][4] = {{0}};
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = input->dims[axis + 2];
        int64_t at = point + (axes - 1 - axis) * args->grid.strides[axes + 1];
        double place = sn_grid_place(args, at, size);
        int64_t first = taps == 1 ? (int64_t)rint(place) : (int64_t)floor(place) - (taps == 4);
        for (int tap = 0; tap < taps; tap++) {
            pixels[axis][tap] = sn_grid_pixel(args, first + tap, size);
            weights[axis][tap] = sn_grid_weight(taps, fabs(place - (double)(first + tap)));
        }
    }
    int64_t to = sn_locate(&args->output, coordinates);
    double sum = 0;
    for (int choice = 0; choice < 1 << (args->tap_bits * axes); choice++) {
        int64_t at = coordinates[0] * input->strides[0] + coordinates[1] * input->strides[1];
        double weight = 1;
        bool inside = true;
        for (int axis = 0; axis < axes; axis++) {
            int tap = (choice >> (args->tap_bits * axis)) & (taps - 1);
            inside = inside && pixels[axis][tap] >= 0;
            at += pixels[axis][tap] * input->strides[axis + 2];
            weight *= weights[axis][tap];
        }
        if (inside && taps == 1) {
            sn_move(&args->output, to, input, at);
            return;
        }
        sum += inside ? weight * sn_load_real(input, at) : 0;
    }
    sn_store_real(&args->output, to, sum);
}
