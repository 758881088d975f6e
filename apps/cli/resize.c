/* Resamples one axis and then the other, with a filter that widens as the picture shrinks. */
#include "resize.h"

#include <math.h>
#include <stdlib.h>

#include "support/failure.h"
#include "support/memory.h"

/* A picture seen as [outer][length][inner] samples, and the part of the middle axis to take. */
typedef struct axis_view {
    size_t outer;
    size_t length;
    size_t inner;
    double span; /* centred */
} axis_view;

typedef struct taps {
    size_t first;
    size_t count;
    double *weights;
} taps;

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

static void place_taps(taps *window, int filter, double centre, double step, size_t length) {
    double widening = fmax(step, 1);
    double reach = (filter == FILTER_BICUBIC ? 2 : 1) * widening;
    window->first = (size_t)fmax(round(centre - reach), 0);
    window->count = (size_t)fmin(round(centre + reach), (double)length) - window->first;
    double total = 0;
    for (size_t i = 0; i < window->count; i++) {
        window->weights[i] = weigh(filter, ((double)(window->first + i) + 0.5 - centre) / widening);
        total += window->weights[i];
    }
    for (size_t i = 0; i < window->count; i++) {
        window->weights[i] /= total;
    }
}

static void blend(const taps *window, const uint16_t *source, size_t inner, uint16_t *target) {
    for (size_t sample = 0; sample < inner; sample++) {
        double sum = 0;
        for (size_t i = 0; i < window->count; i++) {
            sum += window->weights[i] * source[(window->first + i) * inner + sample];
        }
        target[sample] = (uint16_t)fmin(fmax(round(sum), 0), UINT16_MAX);
    }
}

static void resample(picture *image, axis_view view, size_t length, int filter) {
    if (length == view.length && view.span == (double)length) {
        return;
    }
    uint16_t *result = allocate(view.outer * length * view.inner, sizeof *result);
    taps window = {.weights = allocate(view.length, sizeof(double))};
    double start = ((double)view.length - view.span) / 2;
    double step = view.span / (double)length;
    for (size_t place = 0; place < length; place++) {
        place_taps(&window, filter, start + ((double)place + 0.5) * step, step, view.length);
        for (size_t outer = 0; outer < view.outer; outer++) {
            blend(&window, image->samples + outer * view.length * view.inner, view.inner,
                  result + (outer * length + place) * view.inner);
        }
    }
    free(window.weights);
    free(image->samples);
    image->samples = result;
}

static void resize_width(picture *image, double span, size_t width, int filter) {
    resample(image, (axis_view){image->height, image->width, PICTURE_CHANNELS, span}, width,
             filter);
    image->width = width;
}

static void resize_height(picture *image, double span, size_t height, int filter) {
    resample(image, (axis_view){1, image->height, image->width * PICTURE_CHANNELS, span}, height,
             filter);
    image->height = height;
}

bool resize_picture(picture *image, extent size, int fit, int filter) {
    TRY(check_picture_size(size.height, size.width));
    double rows = (double)image->height;
    double columns = (double)image->width;
    if (fit == FIT_CROP) {
        double step = fmin(rows / (double)size.height, columns / (double)size.width);
        rows = step * (double)size.height;
        columns = step * (double)size.width;
    }
    /* The picture between the passes must not outgrow both the source and the result. */
    if (size.width > image->width && size.height < image->height) {
        resize_height(image, rows, size.height, filter);
        resize_width(image, columns, size.width, filter);
    } else {
        resize_width(image, columns, size.width, filter);
        resize_height(image, rows, size.height, filter);
    }
    return true;
}
