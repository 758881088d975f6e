/* Chooses a tensor's range in two steps. Outliers are left out first: what lies far beyond nearly
 * all other numbers, or far beyond what the typical request reaches. For INT8, each end is then put
 * where the squared errors of clipping and of rounding are least together. */
#include "runtime/engine/ranges.h"

#include "ir/type.h"
#include "ops/element.h"

/* An outlier is so many times the size that all but this share of the numbers stay below, or so
 * many times the median request's largest. FP8 keeps its precision over a far wider range. */
#define RARE_SHARE 1e-3
#define BEYOND_RARE 32
#define BEYOND_TYPICAL 4
#define FP8_LENIENCE 64

#define SIZE_BITS 0x7fffffffu
#define INFINITY_BITS 0x7f800000u
#define MANTISSA_BITS 23

bool sn_histogram_add(sn_histogram *histogram, const snug_tensor *tensor) {
    const sn_type type = sn_type_from_shape(tensor->dtype, &tensor->shape);
    const sn_tensor numbers = {.data = tensor->data, .dtype = tensor->dtype};
    uint32_t largest[2] = {0, 0};
    for (int64_t i = 0, count = sn_type_count(&type); i < count; i++) {
        uint32_t bits =
            sn_bits_from_float(tensor->dtype == SNUG_FLOAT32 ? ((const float *)tensor->data)[i]
                                                             : (float)sn_load_real(&numbers, i));
        uint32_t size = bits & SIZE_BITS;
        histogram->bins[bits >> 31][size >> SN_BIN_SHIFT]++;
        largest[0] = SN_MAX(largest[0], bits == size ? size : 0);
        largest[1] = SN_MAX(largest[1], bits == size ? 0 : size);
    }
    for (int sign = 0; sign < 2; sign++) {
        histogram->extremes[sign] =
            fmaxf(histogram->extremes[sign], sn_float_from_bits(largest[sign]));
    }
    uint32_t peak = SN_MAX(largest[0], largest[1]);
    histogram->peaks[peak >> MANTISSA_BITS] += peak > 0;
    return peak < INFINITY_BITS;
}

static double bin_start(int bin) {
    return sn_float_from_bits((uint32_t)bin << SN_BIN_SHIFT);
}

/* Bin 0 holds the zeros, which every coding keeps exact. */
static double count_of_bin(const sn_histogram *histogram, int bin) {
    return bin > 0 ? (double)(histogram->bins[0][bin] + histogram->bins[1][bin]) : 0;
}

static double rare_size(const sn_histogram *histogram, double count) {
    int bin = (int)(INFINITY_BITS >> SN_BIN_SHIFT) - 1;
    for (double above = 0; bin > 0; bin--) {
        above += count_of_bin(histogram, bin);
        if (above > count * RARE_SHARE) {
            break;
        }
    }
    return bin_start(bin + 1);
}

/* The power of two just above the median request's largest size. */
static double typical_peak(const sn_histogram *histogram) {
    uint64_t requests = 0;
    for (size_t exponent = 0; exponent < SN_COUNT_OF(histogram->peaks); exponent++) {
        requests += histogram->peaks[exponent];
    }
    uint32_t exponent = 0;
    for (uint64_t below = histogram->peaks[0]; requests > 0 && 2 * below <= requests;) {
        below += histogram->peaks[++exponent];
    }
    return sn_float_from_bits((exponent + 1) << MANTISSA_BITS);
}

/* The largest size of one sign that is no outlier. */
static double reach(const sn_histogram *histogram, int sign, double fence) {
    if (histogram->extremes[sign] <= fence) {
        return histogram->extremes[sign];
    }
    int bin = (int)(sn_bits_from_float((float)fence) >> SN_BIN_SHIFT) - 1;
    while (bin > 0 && histogram->bins[sign][bin] == 0) {
        bin--;
    }
    return bin > 0 ? bin_start(bin + 1) : 0;
}

/* Moves one end in from `end`. The other end lies `other` beyond zero, and `count` numbers round.
 */
static double best_end(const uint64_t *bins, double end, double other, double count) {
    double best = end;
    double least = count * pow((end + other) / UINT8_MAX, 2) / 12;
    double moments[3] = {0, 0, 0}; /* of the numbers that are clipped */
    for (int bin = (int)(sn_bits_from_float((float)end) >> SN_BIN_SHIFT); bin > 0; bin--) {
        double start = bin_start(bin);
        double middle = (start + fmin(bin_start(bin + 1), end)) / 2;
        moments[0] += (double)bins[bin];
        moments[1] += (double)bins[bin] * middle;
        moments[2] += (double)bins[bin] * middle * middle;
        double clipping = moments[2] - 2 * start * moments[1] + start * start * moments[0];
        double error = clipping + count * pow((start + other) / UINT8_MAX, 2) / 12;
        if (error < least) {
            least = error;
            best = start;
        }
    }
    return best;
}

void sn_histogram_range(const sn_histogram *histogram, snug_precision precision, float *low,
                        float *high) {
    double count = 0;
    for (int bin = 0; bin < SN_BINS_PER_SIGN; bin++) {
        count += count_of_bin(histogram, bin);
    }
    double fence =
        fmin(BEYOND_RARE * rare_size(histogram, count), BEYOND_TYPICAL * typical_peak(histogram));
    fence *= precision == SNUG_PRECISION_FP8 ? FP8_LENIENCE : 1;
    double ends[] = {reach(histogram, 0, fence), reach(histogram, 1, fence)};
    for (int sign = 0; sign < 2 && precision == SNUG_PRECISION_INT8; sign++) {
        ends[sign] = best_end(histogram->bins[sign], ends[sign], ends[1 - sign], count);
    }
    *high = (float)ends[0];
    *low = 0 - (float)ends[1];
}
