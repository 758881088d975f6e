/* Antialiased resizing, with the geometry and filters of Pillow, which most models trained on. */
#ifndef SNUG_CLI_RESIZE_H
#define SNUG_CLI_RESIZE_H

#include "formats/picture.h"

typedef struct extent {
    size_t height;
    size_t width;
} extent;

/* In the order of their flags' alternatives; zero is the first. */
enum {
    FIT_STRETCH = 1,
    FIT_CROP,
};
enum {
    FILTER_BILINEAR = 1,
    FILTER_BICUBIC,
};

bool resize_picture(picture *image, extent size, int fit, int filter);

#endif
