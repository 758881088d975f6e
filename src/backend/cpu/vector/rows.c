/* Reductions, normalisations and blends of contiguous rows. */
#include "backend/cpu/vector/functions.h"

/* Sums move from floats to a double after this many elements, so that long rows stay accurate. */
#define STRETCH (64 * SN_LANES)

/* Totals that are kept at once, so that none waits for its own last addition. */
#define PATCH_VECTORS 4

SN_INLINE sn_floats identity(sn_reduce_kind kind) {
    return sn_splat(kind == SN_REDUCE_MAX ? -INFINITY : kind == SN_REDUCE_MIN ? INFINITY : 0);
}

/* A lane with all bits set is a NaN. */
SN_INLINE sn_floats or_nan(sn_floats result, sn_floats value) {
    return (sn_floats)((sn_lane_mask)result | (value != value)); /* NOLINT: finds NaN */
}

SN_INLINE sn_floats combine(sn_reduce_kind kind, sn_floats total, sn_floats value) {
    switch (kind) {
    case SN_REDUCE_MAX:
        return or_nan(sn_at_least(total, value), value);
    case SN_REDUCE_MIN:
        return or_nan(sn_at_most(total, value), value);
    case SN_REDUCE_L1:
        return total + (sn_floats)((sn_lane_mask)value & INT32_MAX);
    case SN_REDUCE_SUM_SQUARE:
        return total + value * value;
    default:
        return total + value;
    }
}

/* The first `lanes` lanes, and in the others what leaves a total as it is. */
SN_INLINE sn_floats padded(sn_reduce_kind kind, sn_floats value, int64_t lanes) {
    return lanes == SN_LANES ? value : sn_select(sn_first_lanes(lanes), value, identity(kind));
}

#if SN_LANES == 16
#define SWAPPED(v, d)                                                                              \
    __builtin_shufflevector(v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d, 8 ^ d,   \
                            9 ^ d, 10 ^ d, 11 ^ d, 12 ^ d, 13 ^ d, 14 ^ d, 15 ^ d)
#elif SN_LANES == 8
#define SWAPPED(v, d)                                                                              \
    __builtin_shufflevector(v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d)
#else
#define SWAPPED(v, d) __builtin_shufflevector(v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d)
#endif

/* Brings the lanes' totals together. */
SN_INLINE float reduce_lanes(sn_reduce_kind kind, sn_floats totals) {
    sn_reduce_kind joining = kind == SN_REDUCE_MAX || kind == SN_REDUCE_MIN ? kind : SN_REDUCE_SUM;
#if SN_LANES > 8
    totals = combine(joining, totals, SWAPPED(totals, 8));
#endif
#if SN_LANES > 4
    totals = combine(joining, totals, SWAPPED(totals, 4));
#endif
    totals = combine(joining, totals, SWAPPED(totals, 2));
    return combine(joining, totals, SWAPPED(totals, 1))[0];
}

SN_INLINE float reduce_stretch(sn_reduce_kind kind, const float *input, int64_t count,
                               float centre) {
    sn_floats totals = identity(kind);
    SN_FOR_EACH_VECTOR(count, {
        totals =
            combine(kind, totals, padded(kind, sn_load_part(input + at, lanes) - centre, lanes));
    });
    return reduce_lanes(kind, totals);
}

SN_INLINE float extreme_of_row(sn_reduce_kind kind, const float *input, int64_t count) {
    sn_floats totals[] = {identity(kind), identity(kind), identity(kind), identity(kind)};
    int64_t done = 0;
    for (; done + 4 * SN_LANES <= count; done += 4 * SN_LANES) {
        SN_UNROLL for (int v = 0; v < 4; v++) {
            totals[v] = combine(kind, totals[v], sn_load(input + done + v * SN_LANES));
        }
    }
    sn_floats all =
        combine(kind, combine(kind, totals[0], totals[1]), combine(kind, totals[2], totals[3]));
    SN_FOR_EACH_VECTOR(count - done, {
        all = combine(kind, all, padded(kind, sn_load_part(input + done + at, lanes), lanes));
    });
    return reduce_lanes(kind, all);
}

SN_INLINE double sum_row(sn_reduce_kind kind, const float *input, int64_t count, float centre) {
    double total = 0;
    for (int64_t start = 0; start < count; start += STRETCH) {
        total += reduce_stretch(kind, input + start, SN_MIN(STRETCH, count - start), centre);
    }
    return total;
}

float SN_FOR_ISA(sn_reduce_row)(sn_reduce_kind kind, const float *input, int64_t count) {
    switch (kind) {
    case SN_REDUCE_MAX:
        return extreme_of_row(SN_REDUCE_MAX, input, count);
    case SN_REDUCE_MIN:
        return extreme_of_row(SN_REDUCE_MIN, input, count);
    case SN_REDUCE_L1:
        return (float)sum_row(SN_REDUCE_L1, input, count, 0);
    case SN_REDUCE_SUM_SQUARE:
        return (float)sum_row(SN_REDUCE_SUM_SQUARE, input, count, 0);
    default:
        return (float)sum_row(SN_REDUCE_SUM, input, count, 0);
    }
}

/* Channels from `first` on: whole vectors, or with one vector, perhaps fewer `lanes`. */
SN_INLINE void reduce_channels(sn_reduce_kind kind, float *results, const sn_patch *patch,
                               float factor, int64_t first, int vectors, int64_t lanes) {
    sn_floats totals[PATCH_VECTORS];
    SN_UNROLL for (int v = 0; v < vectors; v++) {
        totals[v] = identity(kind);
    }
    for (int64_t row = 0; row < patch->rows; row++) {
        for (int64_t pixel = 0; pixel < patch->pixels; pixel++) {
            const float *input =
                patch->start + row * patch->row_step + pixel * patch->pixel_step + first;
            SN_UNROLL for (int v = 0; v < vectors; v++) {
                totals[v] = combine(kind, totals[v], sn_load_part(input + v * SN_LANES, lanes));
            }
        }
    }
    SN_UNROLL for (int v = 0; v < vectors; v++) {
        sn_store_part(results + first + v * SN_LANES, totals[v] * factor, lanes);
    }
}

SN_INLINE void reduce_patch(sn_reduce_kind kind, float *results, sn_patch patch, float factor) {
    int64_t first = 0;
    for (; first + PATCH_VECTORS * SN_LANES <= patch.channels; first += PATCH_VECTORS * SN_LANES) {
        reduce_channels(kind, results, &patch, factor, first, PATCH_VECTORS, SN_LANES);
    }
    SN_FOR_EACH_VECTOR(patch.channels - first,
                       reduce_channels(kind, results, &patch, factor, first + at, 1, lanes););
}

void SN_FOR_ISA(sn_reduce_patch)(sn_reduce_kind kind, float *results, const sn_patch *patch,
                                 float factor) {
    if (kind == SN_REDUCE_MAX) {
        reduce_patch(SN_REDUCE_MAX, results, *patch, factor);
    } else if (kind == SN_REDUCE_MIN) {
        reduce_patch(SN_REDUCE_MIN, results, *patch, factor);
    } else if (kind == SN_REDUCE_L1) {
        reduce_patch(SN_REDUCE_L1, results, *patch, factor);
    } else if (kind == SN_REDUCE_SUM_SQUARE) {
        reduce_patch(SN_REDUCE_SUM_SQUARE, results, *patch, factor);
    } else {
        reduce_patch(SN_REDUCE_SUM, results, *patch, factor);
    }
}

sn_moments SN_FOR_ISA(sn_row_moments)(const float *input, int64_t count, bool centred) {
    double share = 1 / (double)count;
    float mean = centred ? (float)(sum_row(SN_REDUCE_SUM, input, count, 0) * share) : 0;
    return (sn_moments){mean, (float)(sum_row(SN_REDUCE_SUM_SQUARE, input, count, mean) * share)};
}

void SN_FOR_ISA(sn_normalize)(float *output, const float *input, int64_t count, float mean,
                              float factor, float shift, const float *scale, const float *bias) {
    SN_FOR_EACH_VECTOR(count, {
        sn_floats value = (sn_load_part(input + at, lanes) - mean) * factor;
        if (scale != NULL) {
            value *= sn_load_part(scale + at, lanes);
        }
        value += bias != NULL ? sn_load_part(bias + at, lanes) + shift : sn_splat(shift);
        sn_store_part(output + at, value, lanes);
    });
}

void SN_FOR_ISA(sn_scale_pixels)(float *output, int64_t step, const sn_patch *patch,
                                 const float *scale, const float *shift, const sn_clamp *clamp) {
    sn_patch own = *patch; /* copies cannot be changed by the stores */
    sn_clamp bounds = *clamp;
    for (int64_t pixel = 0; pixel < own.pixels; pixel++, output += step) {
        const float *input = own.start + pixel * own.pixel_step;
        SN_FOR_EACH_VECTOR(own.channels, {
            sn_floats value = sn_load_part(input + at, lanes) * sn_load_part(scale + at, lanes) +
                              sn_load_part(shift + at, lanes);
            sn_store_part(output + at, sn_apply_clamp(value, bounds), lanes);
        });
    }
}

SN_INLINE sn_floats exp_lanes(sn_floats value) {
    float lanes[SN_LANES] __attribute__((aligned(sizeof(sn_floats))));
    sn_store(lanes, value);
#pragma omp simd
    for (int lane = 0; lane < SN_LANES; lane++) {
        lanes[lane] = sn_fast_exp(lanes[lane]);
    }
    return sn_load(lanes);
}

/* The sum of exp(input - largest). The terms go to `output`. */
static double sum_exponentials(float *output, const float *input, int64_t count, float largest) {
    double total = 0;
    for (int64_t start = 0; start < count; start += STRETCH) {
        sn_floats totals = sn_splat(0);
        SN_FOR_EACH_VECTOR(SN_MIN(STRETCH, count - start), {
            sn_floats term = exp_lanes(sn_load_part(input + start + at, lanes) - largest);
            totals += padded(SN_REDUCE_SUM, term, lanes);
            sn_store_part(output + start + at, term, lanes);
        });
        total += reduce_lanes(SN_REDUCE_SUM, totals);
    }
    return total;
}

void SN_FOR_ISA(sn_softmax)(float *output, const float *input, int64_t count, float scale,
                            const float *mask) {
    if (scale != 1 || mask != NULL) {
        SN_FOR_ISA(sn_normalize)(output, input, count, 0, scale, 0, NULL, mask);
        input = output;
    }
    float largest = reduce_stretch(SN_REDUCE_MAX, input, count, 0);
    float factor = 1 / (float)sum_exponentials(output, input, count, largest);
    SN_FOR_ISA(sn_normalize)(output, output, count, 0, factor, 0, NULL, NULL);
}

/* The sum of exp(input - largest), less 1. Terms of 1 are counted apart, since they would round
 * small ones off. */
static double sum_other_exponentials(const float *input, int64_t count, float largest) {
    double others = 0;
    double ties = -1;
    for (int64_t start = 0; start < count; start += STRETCH) {
        sn_floats small = sn_splat(0);
        sn_floats ones = sn_splat(0);
        SN_FOR_EACH_VECTOR(SN_MIN(STRETCH, count - start), {
            sn_floats below = sn_load_part(input + start + at, lanes) - largest;
            sn_floats term = padded(SN_REDUCE_SUM, exp_lanes(below), lanes);
            small += sn_select(below == 0, sn_splat(0), term);
            ones += padded(SN_REDUCE_SUM, sn_select(below == 0, sn_splat(1), sn_splat(0)), lanes);
        });
        others += reduce_lanes(SN_REDUCE_SUM, small);
        ties += reduce_lanes(SN_REDUCE_SUM, ones);
    }
    return others + ties;
}

void SN_FOR_ISA(sn_log_softmax)(float *output, const float *input, int64_t count) {
    float largest = reduce_stretch(SN_REDUCE_MAX, input, count, 0);
    float shift = -(float)log1p(sum_other_exponentials(input, count, largest));
    SN_FOR_ISA(sn_normalize)(output, input, count, largest, 1, shift, NULL, NULL);
}

void SN_FOR_ISA(sn_blend)(float *output, const float *first, int64_t step, const float *weights,
                          int64_t rows, int64_t count) {
    SN_FOR_EACH_VECTOR(count, {
        sn_floats sum = sn_splat(-0.0f);
        for (int64_t row = 0; row < rows; row++) {
            if (weights[row] != 0) {
                sum += sn_load_part(first + row * step + at, lanes) * weights[row];
            }
        }
        sn_store_part(output + at, sum, lanes);
    });
}
