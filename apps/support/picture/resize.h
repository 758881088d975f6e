/* Antialiased resizing, with the geometry and filters of Pillow, which most models trained on. */
#pragma once

#include "support/picture/options.h"

/* How one axis of a picture lands in the tensor. */
typedef struct axis_fit {
    size_t source; /* the picture's pixels */
    double taken;  /* how many of those are used, around the centre */
    size_t length; /* the pixels that they become */
    size_t before; /* the padding that precedes those, in a letterbox */
    size_t total;  /* the tensor's pixels */
} axis_fit;

typedef struct picture_fit {
    axis_fit rows;
    axis_fit columns;
} picture_fit;

picture_fit fit_picture(extent source, extent size, int fit);

/* A place in the tensor is the place in the picture times the scale, plus the offset. */
double fit_scale(const axis_fit *axis);
double fit_offset(const axis_fit *axis);

/* Pixel i of the result is the sum, over j below `width`, of weights[i * width + j] times pixel
 * first[i] + j of the source. */
typedef struct filter_taps {
    size_t width;
    size_t *first;
    float *weights;
} filter_taps;

/* Release the taps even after a failure. */
bool make_taps(const axis_fit *axis, int filter, filter_taps *taps);
void release_taps(filter_taps *taps);

/* The picture between the two passes must not outgrow both the source and the result. */
static inline bool resizes_height_first(const picture_fit *fit) {
    return fit->columns.length > fit->columns.source && fit->rows.length < fit->rows.source;
}

/* Gives the picture the lengths of the fit, without any padding. */
bool resize_picture(picture *image, const picture_fit *fit, int filter);
