/* Reference kernels of the operators that read a picture between its pixels. */
#pragma once

#include "ops/access.h"
#include "ops/sample/region.h"

#define SN_SAMPLE_ELEMENTS(X)                                                                      \
    X(roi_align) X(grid_sample) X(max_roi_pool) X(deformable_attention) X(weighted_sampling)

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

typedef struct {
    sn_tensor output, input;
    sn_tensor regions; /* rows of a picture's number, then x1, y1, x2 and y2 */
    float scale;
    int32_t *fault;
} sn_max_roi_pool_args;

/* The pixels of a bin along one axis, as [bounds[0], bounds[1]). `column` is the region's start. */
SN_ELEMENT void sn_pooled_span(const sn_max_roi_pool_args *args, int64_t region, int column,
                               int axis, int64_t bin, int64_t *bounds) {
    float start = roundf((float)sn_get(&args->regions, region, column, 0, 0) * args->scale);
    float end = roundf((float)sn_get(&args->regions, region, column + 2, 0, 0) * args->scale);
    float step = fmaxf(end - start + 1, 1) / (float)args->output.dims[axis];
    const float edges[] = {floorf((float)bin * step), ceilf((float)(bin + 1) * step)};
    for (int i = 0; i < 2; i++) {
        bounds[i] =
            (int64_t)fmin(fmax((double)edges[i] + start, 0.0), (double)args->input.dims[axis]);
    }
}

typedef struct sn_pooled_bin {
    int64_t picture;
    int64_t rows[2], columns[2];
    float initial; /* of its maximum: an empty bin gives zero */
} sn_pooled_bin;

/* A picture that is out of range raises a fault, and gives an empty bin. */
SN_ELEMENT sn_pooled_bin sn_find_pooled_bin(const sn_max_roi_pool_args *args, int64_t region,
                                            int64_t row, int64_t column) {
    sn_pooled_bin bin = {
        sn_int_from_real(sn_get(&args->regions, region, 0, 0, 0)), {0, 0}, {0, 0}, 0};
    if (bin.picture < 0 || bin.picture >= args->input.dims[0]) {
        *args->fault = SN_FAULT_INDEX;
        return bin;
    }
    sn_pooled_span(args, region, 2, 2, row, bin.rows);
    sn_pooled_span(args, region, 1, 3, column, bin.columns);
    bin.initial = bin.rows[0] < bin.rows[1] && bin.columns[0] < bin.columns[1] ? -INFINITY : 0;
    return bin;
}

SN_ELEMENT void sn_max_roi_pool_element(const sn_max_roi_pool_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    const sn_pooled_bin bin = sn_find_pooled_bin(args, at[0], at[2], at[3]);
    double best = bin.initial;
    for (int64_t y = bin.rows[0]; y < bin.rows[1]; y++) {
        for (int64_t x = bin.columns[0]; x < bin.columns[1]; x++) {
            double value = sn_get(&args->input, bin.picture, at[1], y, x);
            best = value > best || isnan(value) ? value : best;
        }
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), best);
}

typedef struct {
    sn_tensor output;    /* [batch, queries, heads, width] */
    sn_tensor values;    /* [batch, pixels of all levels, heads, width] */
    sn_tensor sides;     /* [levels, 2]: height and width */
    sn_tensor starts;    /* [levels] */
    sn_tensor locations; /* [batch, queries, heads, levels, points, 2]: x and y, from 0 to 1 */
    sn_tensor weights;   /* [batch, queries, heads, levels, points] */
    int32_t *fault;
} sn_deformable_attention_args;

/* The weighted sum of one level's bilinear samples, with zeros outside the level. */
SN_ELEMENT float sn_sample_level(const sn_deformable_attention_args *args, const int64_t *at,
                                 int64_t level) {
    int64_t pixels = args->values.dims[1];
    int64_t height = sn_get_index(&args->sides, level, 0, pixels + 1, args->fault);
    int64_t width = sn_get_index(&args->sides, level, 1, pixels + 1, args->fault);
    int64_t start = sn_get_index(&args->starts, level, 0, pixels + 1, args->fault);
    if (height < 0 || width < 0 || start < 0 || (width > 0 && height > (pixels - start) / width)) {
        *args->fault = SN_FAULT_INDEX;
        return 0;
    }
    const sn_tensor *locations = &args->locations;
    int64_t location_at = sn_offset_of(locations, at[0], at[1], at[2], level);
    int64_t weight_at = sn_offset_of(&args->weights, at[0], at[1], at[2], level);
    float sum = 0;
    for (int64_t point = 0; point < args->weights.dims[4]; point++) {
        int64_t own = location_at + point * locations->strides[4];
        float x = (float)sn_load_real(locations, own) * (float)width - 0.5f;
        float y =
            (float)sn_load_real(locations, own + locations->strides[5]) * (float)height - 0.5f;
        if (!(x > -1 && y > -1 && x < (float)width && y < (float)height)) {
            continue;
        }
        float weight =
            (float)sn_load_real(&args->weights, weight_at + point * args->weights.strides[4]);
        for (int corner = 0; corner < 4; corner++) {
            int64_t row = (int64_t)floorf(y) + corner / 2;
            int64_t column = (int64_t)floorf(x) + corner % 2;
            if (row >= 0 && row < height && column >= 0 && column < width) {
                float share = (1 - fabsf(y - (float)row)) * (1 - fabsf(x - (float)column));
                sum +=
                    weight * share *
                    (float)sn_get(&args->values, at[0], start + row * width + column, at[2], at[3]);
            }
        }
    }
    return sum;
}

SN_ELEMENT void sn_deformable_attention_element(const sn_deformable_attention_args *args,
                                                int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    float sum = 0;
    for (int64_t level = 0; level < args->weights.dims[3]; level++) {
        sum += sn_sample_level(args, at, level);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), sum);
}

#define SN_MOST_SAMPLED_LEVELS 5

typedef struct {
    sn_tensor output;                           /* [batch, queries, heads, channels] */
    sn_tensor weights;                          /* [batch, heads, queries, points of all levels] */
    sn_tensor pictures[SN_MOST_SAMPLED_LEVELS]; /* [batch, heads, channels, height, width] */
    sn_tensor grids[SN_MOST_SAMPLED_LEVELS];    /* [batch, heads, queries, points, 2] */
    int levels;
} sn_weighted_sampling_args;

/* A coordinate in pixels. Far ones, and NaN, come to lie just too far out to read any. */
SN_ELEMENT float sn_sampled_place(float given, int64_t size) {
    return fminf(fmaxf(((given + 1) * (float)size - 1) / 2, -2), (float)size + 1);
}

/* `at` holds the output's coordinates. */
SN_ELEMENT double sn_sample_point(const sn_tensor *picture, const sn_tensor *grid,
                                  const int64_t *at, int64_t point) {
    int64_t from = sn_offset_of(grid, at[0], at[2], at[1], point);
    double x = sn_sampled_place((float)sn_load_real(grid, from), picture->dims[4]);
    double y =
        sn_sampled_place((float)sn_load_real(grid, from + grid->strides[4]), picture->dims[3]);
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int64_t row = (int64_t)floor(y) + corner / 2;
        int64_t column = (int64_t)floor(x) + corner % 2;
        if (row >= 0 && row < picture->dims[3] && column >= 0 && column < picture->dims[4]) {
            int64_t pixel =
                sn_offset_of(picture, at[0], at[2], at[3], row) + column * picture->strides[4];
            sum += (1 - fabs(y - (double)row)) * (1 - fabs(x - (double)column)) *
                   sn_load_real(picture, pixel);
        }
    }
    return sum;
}

SN_ELEMENT void sn_weighted_sampling_element(const sn_weighted_sampling_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    double sum = 0;
    int64_t weight = 0;
    for (int level = 0; level < args->levels; level++) {
        for (int64_t point = 0; point < args->grids[level].dims[3]; point++, weight++) {
            sum += sn_get(&args->weights, at[0], at[2], at[1], weight) *
                   sn_sample_point(&args->pictures[level], &args->grids[level], at, point);
        }
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), sum);
}
