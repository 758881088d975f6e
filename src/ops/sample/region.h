/* Where RoiAlign samples a picture, as every device must see it. */
#pragma once

#include "ops/element.h"

typedef struct sn_regions {
    sn_tensor corners; /* [region, 4] */
    sn_tensor batches; /* [region] */
    int64_t batch_count;
    int64_t sizes[2]; /* the picture's height and width */
    int64_t bins[2];  /* the result's */
    float scale;
    int32_t samples; /* in a bin along each axis; 0 for about one to a pixel */
    bool half_pixel;
    bool takes_max;
    int32_t *fault;
} sn_regions;

/* The samples of one bin along one axis. Those outside [first, end) miss the picture. */
typedef struct sn_bin {
    float start;
    float length;
    int32_t samples;
    int32_t first;
    int32_t end;
} sn_bin;

/* Zero for NaN. */
SN_ELEMENT int32_t sn_clamp_count(float count, int32_t most) {
    if (count >= (float)most) {
        return most;
    }
    return count > 0 ? (int32_t)count : 0;
}

/* Rounded by itself, never fused with a sum, so that devices agree on the number of samples. */
SN_ELEMENT float sn_scale_corner(const sn_regions *regions, int64_t at) {
    float corner = (float)sn_load_real(&regions->corners, at);
#ifdef __CUDACC__
    corner = __fmul_rn(corner, regions->scale);
#else
    corner *= regions->scale;
#endif
    return regions->half_pixel ? corner - 0.5f : corner;
}

/* Axis 0 is the height. However large the region, the work is bounded by the picture's size. */
SN_ELEMENT sn_bin sn_region_bin(const sn_regions *regions, int64_t region, int axis,
                                int64_t index) {
    const int32_t most_samples = 1 << 30;
    const int64_t *strides = regions->corners.strides;
    int64_t at = region * strides[0] + (1 - axis) * strides[1];
    float start = sn_scale_corner(regions, at);
    float extent = sn_scale_corner(regions, at + 2 * strides[1]) - start;
    extent = !regions->half_pixel && extent < 1 ? 1 : extent;
    sn_bin bin;
    bin.length = extent / (float)regions->bins[axis];
    bin.start = start + (float)index * bin.length;
    bin.samples =
        regions->samples > 0 ? regions->samples : sn_clamp_count(ceilf(bin.length), most_samples);
    bin.first = 0;
    bin.end = bin.samples;
    /* Samples of our own choosing lie more than half a pixel apart. */
    int64_t reach = 2 * regions->sizes[axis] + 8;
    if (regions->samples == 0 && bin.samples > reach) {
        float missed = (-1 - bin.start) / bin.length * (float)bin.samples - 2;
        bin.first = sn_clamp_count(missed, bin.samples);
        bin.end = bin.first + reach < bin.samples ? (int32_t)(bin.first + reach) : bin.samples;
    }
    return bin;
}

/* The two pixels on either side of a sample along one axis. */
typedef struct sn_straddle {
    int32_t low;
    int32_t high;
    float high_weight;
    bool inside;
} sn_straddle;

SN_ELEMENT sn_straddle sn_bin_sample(const sn_bin *bin, int32_t sample, int64_t size) {
    float place = bin->start + ((float)sample + 0.5f) * bin->length / (float)bin->samples;
    sn_straddle pixels;
    pixels.inside = size > 0 && place >= -1 && place <= (float)size;
    pixels.low = sn_clamp_count(place, (int32_t)size - 1);
    pixels.high = pixels.low + (pixels.low < size - 1);
    pixels.high_weight = pixels.high > pixels.low && place > 0 ? place - (float)pixels.low : 0;
    return pixels;
}

/* False, with a fault raised, if there is no such picture. */
SN_ELEMENT bool sn_region_batch(const sn_regions *regions, int64_t region, int64_t *batch) {
    *batch = sn_load_int(&regions->batches, region * regions->batches.strides[0]);
    if (*batch < 0 || *batch >= regions->batch_count) {
        *regions->fault = SN_FAULT_INDEX;
        return false;
    }
    return true;
}

/* What a bin's result starts from. A sample that misses the picture counts as zero. */
SN_ELEMENT float sn_bin_initial(const sn_regions *regions, const sn_bin *rows,
                                const sn_bin *columns) {
    bool visits_all = rows->end - rows->first == rows->samples && rows->samples > 0 &&
                      columns->end - columns->first == columns->samples && columns->samples > 0;
    return regions->takes_max && visits_all ? -INFINITY : 0;
}

/* What it is multiplied by at the end. */
SN_ELEMENT float sn_bin_factor(const sn_regions *regions, const sn_bin *rows,
                               const sn_bin *columns) {
    float count = (float)rows->samples * (float)columns->samples;
    return regions->takes_max || count == 0 ? 1 : 1 / count;
}
