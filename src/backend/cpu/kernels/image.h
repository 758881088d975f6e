/* Tensors and windows with one or two spatial axes, all seen as two-dimensional. */
#pragma once

#include "ops/conv/window.h"

/* A tensor with one spatial axis is a single row. The channels are contiguous. */
typedef struct sn_image_view {
    int64_t count, height, width, channels;
    int64_t image, row, pixel; /* strides */
} sn_image_view;

static inline sn_image_view sn_view_image(const sn_tensor *tensor) {
    int last = tensor->rank - 1;
    return (sn_image_view){
        .count = tensor->dims[0],
        .height = last == 3 ? tensor->dims[2] : 1,
        .width = tensor->dims[last],
        .channels = tensor->dims[1],
        .image = tensor->strides[0],
        .row = last == 3 ? tensor->strides[2] : 0,
        .pixel = tensor->strides[last],
    };
}

static inline int64_t sn_pixel_offset(const sn_image_view *view, int64_t image, int64_t y,
                                      int64_t x) {
    return image * view->image + y * view->row + x * view->pixel;
}

static inline bool sn_pixel_inside(const sn_image_view *view, int64_t y, int64_t x) {
    return y >= 0 && y < view->height && x >= 0 && x < view->width;
}

typedef struct sn_window_axis {
    int64_t kernel, stride, dilation, pad_begin, pad_end;
} sn_window_axis;

static inline sn_window_axis sn_window_along(const sn_window *window, int axis) {
    return (sn_window_axis){window->kernel[axis], window->strides[axis], window->dilations[axis],
                            window->pads_begin[axis], window->pads_end[axis]};
}
