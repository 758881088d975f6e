/* A row of a depthwise convolution, for a run of pixels and one vector of channels at a time. */
#include "backend/cpu/vector/vector_types.h"

/* With a row of the widest unrolled kernel and one input, the sums fit 16 registers. */
#define RUN 7
#define WIDEST_KERNEL 7

/* The part of a run's windows that lies inside the image. */
typedef struct run {
    int64_t first_pixel, pixels; /* of the output */
    int64_t left;                /* the input column of the first tap */
    int64_t first_tap_row, end_tap_row;
    sn_clamp clamp;
} run;

/* Each input is loaded once, and added to every sum whose window holds it. */
SN_INLINE void add_unrolled_row(const sn_depthwise_row *row, const float *source, int64_t left,
                                const float *weights, int64_t lanes, int width, int stride,
                                bool inside, sn_floats *sums) {
    sn_floats taps[WIDEST_KERNEL];
    SN_UNROLL for (int k = 0; k < width; k++) {
        taps[k] = sn_load(weights + k * SN_LANES);
    }
    int64_t step = row->source_pixel;
    int64_t at = left * step;
    SN_UNROLL for (int column = 0; column < (RUN - 1) * stride + width; column++, at += step) {
        if (!inside && (uint64_t)(left + column) >= (uint64_t)row->width) {
            continue;
        }
        sn_floats input = sn_load_part(source + at, lanes);
        SN_UNROLL for (int pixel = 0; pixel < RUN; pixel++) {
            int k = column - pixel * stride;
            if (k >= 0 && k < width) {
                sums[pixel] += input * taps[k];
            }
        }
    }
}

SN_INLINE void add_any_row(const sn_depthwise_row *row, const float *source, int64_t left,
                           const float *weights, int64_t lanes, sn_floats *sums) {
    for (int64_t k = 0; k < row->kernel_width; k++) {
        sn_floats tap = sn_load(weights + k * SN_LANES);
        SN_UNROLL for (int pixel = 0; pixel < RUN; pixel++) {
            int64_t column = left + pixel * row->stride + k * row->column_dilation;
            if ((uint64_t)column < (uint64_t)row->width) {
                sums[pixel] += sn_load_part(source + column * row->source_pixel, lanes) * tap;
            }
        }
    }
}

SN_INLINE void store_run(const sn_depthwise_row *row, const run *part, int64_t channel,
                         int64_t lanes, const sn_floats *sums) {
    int64_t step = row->output_pixel;
    float *output = row->output + part->first_pixel * step + channel;
    const float *addend = row->addend;
    SN_UNROLL for (int pixel = 0; pixel < RUN; pixel++) {
        if (pixel < part->pixels) {
            sn_floats sum = sums[pixel];
            if (addend != NULL) {
                int64_t at = (part->first_pixel + pixel) * row->addend_pixel + channel;
                sum += sn_load_part(addend + at, lanes);
            }
            sn_store_part(output + pixel * step, sn_apply_clamp(sum, part->clamp), lanes);
        }
    }
}

/* A width of zero stands for any window. */
SN_INLINE void add_window(const sn_depthwise_row *row, const run *part, int64_t channel,
                          const float *weights, int64_t lanes, int width, int stride, bool inside,
                          sn_floats *sums) {
    for (int64_t k = part->first_tap_row; k < part->end_tap_row; k++) {
        const float *source =
            row->source + (row->top + k * row->row_dilation) * row->source_row + channel;
        const float *taps = weights + k * (width > 0 ? width : row->kernel_width) * SN_LANES;
        if (width > 0) {
            add_unrolled_row(row, source, part->left, taps, lanes, width, stride, inside, sums);
        } else {
            add_any_row(row, source, part->left, taps, lanes, sums);
        }
    }
}

SN_INLINE void pass_sums_on(int32_t group_channels, sn_floats *sums) {
    sn_lane_mask lane = sn_lane_numbers();
    sn_lane_mask from = (lane & -group_channels) | ((lane - 1) & (group_channels - 1));
    SN_UNROLL for (int pixel = 0; pixel < RUN; pixel++) {
        sums[pixel] = sn_permute(sums[pixel], from);
    }
}

SN_INLINE void convolve_vector(const sn_depthwise_row *row, const run *part, int64_t channel,
                               int64_t lanes, int width, int stride, bool inside, int64_t passes) {
    int64_t taps = row->kernel_height * (width > 0 ? width : row->kernel_width);
    const float *weights = row->weights + channel * (1 + passes * taps);
    sn_floats sums[RUN];
    SN_UNROLL for (int pixel = 0; pixel < RUN; pixel++) {
        sums[pixel] = sn_load(weights);
    }
    for (int64_t pass = 0; pass < passes; pass++) {
        if (pass > 0) {
            pass_sums_on((int32_t)passes, sums);
        }
        add_window(row, part, channel, weights + (1 + pass * taps) * SN_LANES, lanes, width, stride,
                   inside, sums);
    }
    store_run(row, part, channel, lanes, sums);
}

SN_INLINE void convolve_run(const sn_depthwise_row *row, const run *part, int width, int stride,
                            bool inside) {
    if (row->group_channels == 1) {
        SN_FOR_EACH_VECTOR(row->channels,
                           convolve_vector(row, part, at, lanes, width, stride, inside, 1););
    } else {
        SN_FOR_EACH_VECTOR(row->channels, convolve_vector(row, part, at, lanes, width, stride,
                                                          inside, row->group_channels););
    }
}

typedef void (*run_function)(const sn_depthwise_row *row, const run *part);

#define UNROLLED_WINDOWS(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)

#define DEFINE_RUN(taps, step)                                                                     \
    static void run_##taps##_by_##step(const sn_depthwise_row *shared, const run *part) {          \
        sn_depthwise_row row = *shared; /* a copy cannot be changed by the stores */               \
        if (part->left >= 0 && part->left + (RUN - 1) * step + taps <= row.width) {                \
            convolve_run(&row, part, taps, step, true);                                            \
        } else {                                                                                   \
            convolve_run(&row, part, taps, step, false);                                           \
        }                                                                                          \
    }
UNROLLED_WINDOWS(DEFINE_RUN)

static void run_any(const sn_depthwise_row *row, const run *part) {
    convolve_run(row, part, 0, 0, false);
}

#define CHOOSE_RUN(taps, step)                                                                     \
    if (row->kernel_width == taps && row->stride == step && row->column_dilation == 1) {           \
        return run_##taps##_by_##step;                                                             \
    }

static run_function choose_run(const sn_depthwise_row *row) {
    UNROLLED_WINDOWS(CHOOSE_RUN)
    return run_any;
}

static void activate_run(const sn_depthwise_row *row, const run *part) {
    float *output = row->output + part->first_pixel * row->output_pixel;
    if (row->output_pixel == row->channels) {
        SN_FOR_ISA(sn_activate)(&row->activation, output, part->pixels * row->channels);
        return;
    }
    for (int64_t pixel = 0; pixel < part->pixels; pixel++) {
        SN_FOR_ISA(sn_activate)
        (&row->activation, output + pixel * row->output_pixel, row->channels);
    }
}

/* How many tap rows lie above the given row of the image. */
static int64_t tap_rows_above(const sn_depthwise_row *row, int64_t image_row) {
    int64_t distance = SN_MAX(0, image_row - row->top);
    return SN_MIN(row->kernel_height, (distance + row->row_dilation - 1) / row->row_dilation);
}

void SN_FOR_ISA(sn_depthwise)(const sn_depthwise_row *row) {
    run_function convolve = choose_run(row);
    run part = {
        .first_tap_row = tap_rows_above(row, 0),
        .end_tap_row = tap_rows_above(row, row->height),
        .clamp = sn_activation_clamp(&row->activation),
    };
    for (; part.first_pixel < row->output_width; part.first_pixel += RUN) {
        part.pixels = SN_MIN(RUN, row->output_width - part.first_pixel);
        part.left = row->left + part.first_pixel * row->stride;
        convolve(row, &part);
        if (!part.clamp.suffices) {
            activate_run(row, &part);
        }
    }
}
