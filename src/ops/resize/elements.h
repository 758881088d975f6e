/* Reference kernels of Resize. */
#pragma once

#include "ops/resize/resize.h"

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_resizing resizing;
    double lowest; /* the range of an integer output */
    double highest;
} sn_resize_args;

typedef sn_resize_args sn_resize_nearest_args;
typedef sn_resize_args sn_interpolate_args;

SN_ELEMENT bool sn_resize_extrapolates(const sn_resize_args *args, const int64_t *at) {
    for (int i = 0; args->resizing.crops && i < args->input.rank; i++) {
        const sn_resize_axis *axis = &args->resizing.axes[i];
        float source = sn_resize_source(axis, at[i]);
        if (!(source >= 0 && source <= (float)(axis->input - 1))) {
            return true;
        }
    }
    return false;
}

/* Integers are rounded, and saturate where a cubic overshoots. */
SN_ELEMENT void sn_resize_store(const sn_resize_args *args, const int64_t *at, double value) {
    if (!sn_holds_reals(&args->output)) {
        value = fmin(fmax(rint(value), args->lowest), args->highest);
    }
    sn_store_real(&args->output, sn_locate(&args->output, at), value);
}

SN_ELEMENT void sn_resize_nearest_element(const sn_resize_nearest_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    if (sn_resize_extrapolates(args, at)) {
        sn_resize_store(args, at, args->resizing.extrapolation);
        return;
    }
    int64_t from = 0;
    for (int i = 0; i < args->input.rank; i++) {
        from += sn_resize_nearest(&args->resizing.axes[i], at[i]) * args->input.strides[i];
    }
    sn_move(&args->output, sn_locate(&args->output, at), &args->input, from);
}

/* A walk along one axis over the taps around a source coordinate, which may pass the edges. */
typedef struct sn_resize_taps {
    int axis;
    float source;
    float shrink; /* below 1, it widens the filter for antialiasing */
    int64_t first;
    int64_t last;
    int64_t tap;
} sn_resize_taps;

SN_ELEMENT sn_resize_taps sn_resize_taps_of(const sn_resizing *resizing, int axis, int64_t index) {
    const sn_resize_axis *along = &resizing->axes[axis];
    sn_resize_taps taps;
    taps.axis = axis;
    taps.source = sn_resize_source(along, index);
    taps.shrink = resizing->antialias ? fminf(along->scale, 1) : 1;
    double support = (resizing->mode == SN_RESIZE_CUBIC ? 2.0 : 1.0) / taps.shrink;
    taps.first = (int64_t)floor(taps.source - support) + 1;
    taps.last = (int64_t)ceil(taps.source + support) - 1;
    taps.tap = taps.first;
    return taps;
}

SN_ELEMENT double sn_resize_weight(const sn_resizing *resizing, const sn_resize_taps *taps) {
    if (resizing->exclude_outside &&
        (taps->tap < 0 || taps->tap >= resizing->axes[taps->axis].input)) {
        return 0;
    }
    double distance = fabs((double)taps->tap - taps->source) * taps->shrink;
    if (resizing->mode == SN_RESIZE_LINEAR) {
        return 1 - distance;
    }
    double a = resizing->cubic_coefficient;
    if (distance <= 1) {
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    }
    return a * (((distance - 5) * distance + 8) * distance - 4);
}

/* False after the last combination of taps. */
SN_ELEMENT bool sn_resize_advance(sn_resize_taps *taps, int count) {
    for (int i = count - 1; i >= 0; i--) {
        if (taps[i].tap < taps[i].last) {
            taps[i].tap++;
            return true;
        }
        taps[i].tap = taps[i].first;
    }
    return false;
}

/* The weighted mean over all combinations of taps. A tap past an edge reads the edge. */
SN_ELEMENT double sn_resize_blend(const sn_resize_args *args, int64_t start, sn_resize_taps *taps,
                                  int count) {
    double sum = 0;
    double total = 0;
    do {
        double weight = 1;
        int64_t from = start;
        for (int i = 0; i < count; i++) {
            int64_t edge = args->input.dims[taps[i].axis] - 1;
            int64_t inside = taps[i].tap < 0 ? 0 : taps[i].tap > edge ? edge : taps[i].tap;
            from += inside * args->input.strides[taps[i].axis];
            weight *= sn_resize_weight(&args->resizing, &taps[i]);
        }
        sum += weight == 0 ? 0 : weight * sn_load_real(&args->input, from);
        total += weight;
    } while (sn_resize_advance(taps, count));
    return sum / total;
}

SN_ELEMENT void sn_interpolate_element(const sn_interpolate_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    if (sn_resize_extrapolates(args, at)) {
        sn_resize_store(args, at, args->resizing.extrapolation);
        return;
    }
    sn_resize_taps taps[SN_MAX_RANK];
    int count = 0;
    int64_t start = 0;
    for (int axis = 0; axis < args->input.rank; axis++) {
        if (args->resizing.axes[axis].resized) {
            taps[count++] = sn_resize_taps_of(&args->resizing, axis, at[axis]);
        } else {
            start += at[axis] * args->input.strides[axis];
        }
    }
    sn_resize_store(args, at, sn_resize_blend(args, start, taps, count));
}

#define SN_RESIZE_ELEMENTS(X) X(resize_nearest) X(interpolate)
