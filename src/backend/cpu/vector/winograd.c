/* The three transforms of Winograd's convolution F(4x4, 3x3), on vectors of channels.
 *
 * The interpolation points are 0, +-A, +-B and infinity. With A * B = 1 the rounding error is
 * lower than with the usual 1 and 2. The weights are transformed in every run and the outputs are
 * fewer, so the divisors that belong to the weights' transform are in the outputs'. */
#include "backend/cpu/vector/vector_types.h"

#define A 0.70710678f
#define B 1.41421356f
#define A_SQUARED 0.5f
#define B_SQUARED 2.0f
#define A_SHARE (1 / (2 * A_SQUARED * (A_SQUARED - B_SQUARED)))
#define B_SHARE (1 / (2 * B_SQUARED * (B_SQUARED - A_SQUARED)))

#define SIDE SN_WINOGRAD_INPUTS
#define OUTPUTS SN_WINOGRAD_OUTPUTS

SN_INLINE void spread_inputs(const sn_floats in[SIDE], sn_floats out[SIDE]) {
    sn_floats a_even = in[4] - B_SQUARED * in[2];
    sn_floats a_odd = in[3] - B_SQUARED * in[1];
    sn_floats b_even = in[4] - A_SQUARED * in[2];
    sn_floats b_odd = in[3] - A_SQUARED * in[1];
    out[0] = in[0] + in[4] - (A_SQUARED + B_SQUARED) * in[2];
    out[1] = a_even + A * a_odd;
    out[2] = a_even - A * a_odd;
    out[3] = b_even + B * b_odd;
    out[4] = b_even - B * b_odd;
    out[5] = in[1] + in[5] - (A_SQUARED + B_SQUARED) * in[3];
}

SN_INLINE void spread_taps(const sn_floats in[3], sn_floats out[SIDE]) {
    sn_floats a_even = in[0] + A_SQUARED * in[2];
    sn_floats b_even = in[0] + B_SQUARED * in[2];
    out[0] = in[0];
    out[1] = a_even + A * in[1];
    out[2] = a_even - A * in[1];
    out[3] = b_even + B * in[1];
    out[4] = b_even - B * in[1];
    out[5] = in[2];
}

SN_INLINE void gather_sums(const sn_floats in[SIDE], sn_floats out[OUTPUTS]) {
    sn_floats a_even = in[1] + in[2];
    sn_floats a_odd = in[1] - in[2];
    sn_floats b_even = in[3] + in[4];
    sn_floats b_odd = in[3] - in[4];
    out[0] = in[0] + A_SHARE * a_even + B_SHARE * b_even;
    out[1] = A_SHARE * A * a_odd + B_SHARE * B * b_odd;
    out[2] = A_SHARE * A_SQUARED * a_even + B_SHARE * B_SQUARED * b_even;
    out[3] = in[5] + A_SHARE * A_SQUARED * A * a_odd + B_SHARE * B_SQUARED * B * b_odd;
}

SN_INLINE void store_planes(float *first, int64_t plane, const sn_floats values[SIDE]) {
    SN_UNROLL for (int x = 0; x < SIDE; x++) {
        sn_store(first + x * plane, values[x]);
    }
}

SN_INLINE void transform_input_vector(float *planes, int64_t plane, const float *const *pixels,
                                      int64_t channel, int64_t lanes) {
    sn_floats columns[SIDE][SIDE];
    sn_floats line[SIDE];
    for (int x = 0; x < SIDE; x++) {
        SN_UNROLL for (int y = 0; y < SIDE; y++) {
            line[y] = sn_load_part(pixels[y * SIDE + x] + channel, lanes);
        }
        spread_inputs(line, columns[x]);
    }
    for (int y = 0; y < SIDE; y++) {
        SN_UNROLL for (int x = 0; x < SIDE; x++) {
            line[x] = columns[x][y];
        }
        sn_floats spread[SIDE];
        spread_inputs(line, spread);
        store_planes(planes + y * SIDE * plane, plane, spread);
    }
}

void SN_FOR_ISA(sn_winograd_input)(float *planes, int64_t plane, const float *const *pixels,
                                   int64_t first, int64_t count) {
    SN_FOR_EACH_VECTOR(count,
                       transform_input_vector(planes + at, plane, pixels, first + at, lanes););
}

void SN_FOR_ISA(sn_winograd_weights)(float *planes, int64_t plane, int row, const float *taps,
                                     int64_t tap, int64_t count) {
    static const float points[SIDE] = {0, A, -A, B, -B, 0};
    static const float squares[SIDE] = {0, A_SQUARED, A_SQUARED, B_SQUARED, B_SQUARED, 0};
    const float *top = taps + (row == SIDE - 1 ? 6 * tap : 0);
    bool mixes_rows = row > 0 && row < SIDE - 1;
    for (int64_t at = 0; at < count; at += SN_LANES) {
        sn_floats line[3];
        SN_UNROLL for (int x = 0; x < 3; x++) {
            const float *first = top + x * tap + at;
            line[x] = sn_load(first);
            if (mixes_rows) {
                line[x] += points[row] * sn_load(first + 3 * tap);
                line[x] += squares[row] * sn_load(first + 6 * tap);
            }
        }
        sn_floats spread[SIDE];
        spread_taps(line, spread);
        store_planes(planes + at, plane, spread);
    }
}

SN_INLINE void transform_sums(const float *planes, int64_t plane, sn_floats bias,
                              sn_floats pixels[OUTPUTS][OUTPUTS]) {
    sn_floats rows[SIDE][OUTPUTS];
    sn_floats line[SIDE];
    for (int y = 0; y < SIDE; y++) {
        SN_UNROLL for (int x = 0; x < SIDE; x++) {
            line[x] = sn_load(planes + (y * SIDE + x) * plane);
        }
        gather_sums(line, rows[y]);
    }
    for (int x = 0; x < OUTPUTS; x++) {
        SN_UNROLL for (int y = 0; y < SIDE; y++) {
            line[y] = rows[y][x];
        }
        sn_floats column[OUTPUTS];
        gather_sums(line, column);
        SN_UNROLL for (int y = 0; y < OUTPUTS; y++) {
            pixels[y][x] = column[y] + bias;
        }
    }
}

SN_INLINE void finish_vector(const sn_winograd_patch *patch, sn_clamp clamp, int64_t at,
                             int64_t lanes) {
    sn_floats pixels[OUTPUTS][OUTPUTS];
    transform_sums(patch->planes + at, patch->plane, sn_load(patch->bias + at), pixels);
    for (int64_t y = 0; y < patch->height && patch->addend != NULL; y++) {
        for (int64_t x = 0; x < patch->width; x++) {
            pixels[y][x] += sn_load_part(
                patch->addend + y * patch->addend_row + x * patch->addend_pixel + at, lanes);
        }
    }
    if (!clamp.suffices) {
        SN_FOR_ISA(sn_activate)(&patch->activation, (float *)pixels, OUTPUTS * OUTPUTS * SN_LANES);
    }
    for (int64_t y = 0; y < patch->height; y++) {
        SN_UNROLL for (int x = 0; x < OUTPUTS; x++) {
            if (x < patch->width) {
                sn_store_part(patch->output + y * patch->output_row + x * patch->output_pixel + at,
                              sn_apply_clamp(pixels[y][x], clamp), lanes);
            }
        }
    }
}

void SN_FOR_ISA(sn_winograd_output)(const sn_winograd_patch *shared) {
    sn_winograd_patch patch = *shared; /* a copy cannot be changed by the stores */
    sn_clamp clamp = sn_activation_clamp(&patch.activation);
    SN_FOR_EACH_VECTOR(patch.columns, finish_vector(&patch, clamp, at, lanes););
}
