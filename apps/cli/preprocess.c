/* Settles the layout, channels and size that an input takes, and fills its tensor. */
#include "preprocess.h"

#include "shapes.h"
#include "support/failure.h"
#include "support/tensor.h"

#define PLAIN_RANK 2
#define BATCHED_RANK 4

/* Where a tensor has each of a picture's axes. One of two axes has none for channels. */
typedef struct picture_axes {
    int channel;
    int height;
    int width;
} picture_axes;

bool has_picture_options(const picture_options *given) {
    return given->size.height != 0 || given->fit != 0 || given->filter != 0 || given->layout != 0 ||
           given->channels != 0 || given->scale != 0 || given->mean.count != 0 ||
           given->deviation.count != 0;
}

static bool counts_channels(int64_t size) {
    return size == 1 || size == PICTURE_CHANNELS;
}

static picture_axes find_axes(const snug_shape *shape, int layout) {
    int last = shape->rank - 1;
    if (shape->rank == PLAIN_RANK) {
        return (picture_axes){.channel = -1, .height = 0, .width = 1};
    }
    bool looks_last = counts_channels(shape->dims[last]) && !counts_channels(shape->dims[last - 2]);
    if (layout == LAYOUT_NHWC || (layout == 0 && looks_last)) {
        return (picture_axes){.channel = last, .height = last - 2, .width = last - 1};
    }
    return (picture_axes){.channel = last - 2, .height = last - 1, .width = last};
}

static size_t choose_size(size_t given, int64_t fixed, size_t own) {
    if (given > 0) {
        return given;
    }
    return fixed >= 0 ? (size_t)fixed : own;
}

static double value_for(const channel_values *given, size_t channel, double otherwise) {
    return given->count == 0 ? otherwise : given->values[given->count == 1 ? 0 : channel];
}

/* On the 8-bit scale. Grey is ITU-R 601 luma. */
static double sample_of(const uint16_t *pixel, int channels, size_t channel) {
    if (channels == CHANNELS_GREY) {
        return (299.0 * pixel[0] + 587.0 * pixel[1] + 114.0 * pixel[2]) / (1000.0 * SAMPLE_STEP);
    }
    return pixel[channels == CHANNELS_BGR ? PICTURE_CHANNELS - 1 - channel : channel] /
           (double)SAMPLE_STEP;
}

static size_t channel_count(const picture_options *chosen) {
    return chosen->channels == CHANNELS_GREY ? 1 : PICTURE_CHANNELS;
}

static bool fill(const picture *image, const picture_options *chosen, const snug_tensor *tensor) {
    size_t pixels = image->height * image->width;
    size_t channels = channel_count(chosen);
    for (size_t channel = 0; channel < channels; channel++) {
        double mean = value_for(&chosen->mean, channel, 0);
        double deviation = value_for(&chosen->deviation, channel, 1);
        for (size_t i = 0; i < pixels; i++) {
            double sample =
                sample_of(image->samples + i * PICTURE_CHANNELS, chosen->channels, channel);
            double value = (sample * chosen->scale - mean) / deviation;
            size_t index =
                chosen->layout == LAYOUT_NHWC ? i * channels + channel : channel * pixels + i;
            TRY(set_element(tensor, index, value) ||
                fail("a pixel comes to %g, which %s cannot hold: check --scale, --mean and --std",
                     value, snug_dtype_name(tensor->dtype)));
        }
    }
    return true;
}

/* Fills in the options that were left to the input, except for the size. */
static bool settle(const snug_port *input, const snug_shape *shape, picture_axes axes,
                   picture_options *chosen) {
    int64_t channels = axes.channel < 0 ? 1 : shape->dims[axes.channel];
    chosen->layout = axes.channel > axes.width ? LAYOUT_NHWC : LAYOUT_NCHW;
    if (chosen->channels == 0) {
        chosen->channels = channels == 1 ? CHANNELS_GREY : CHANNELS_RGB;
    }
    if (chosen->scale == 0) {
        chosen->scale = is_real(input->dtype) ? 1.0 / UINT8_MAX : 1;
    }
    if (channels >= 0 && (size_t)channels != channel_count(chosen)) {
        return fail("input '%s' is %s, which as %s has %zu channels, not the picture's %zu",
                    input->name, port_shape_text(input),
                    chosen->layout == LAYOUT_NHWC ? "nhwc" : "nchw", (size_t)channels,
                    channel_count(chosen));
    }
    return channel_count(chosen) > 1 || (chosen->mean.count <= 1 && chosen->deviation.count <= 1) ||
           fail("input '%s' is grey: expected one number for --mean and --std", input->name);
}

bool picture_to_tensor(picture *image, const picture_options *given, const snug_port *input,
                       snug_tensor *tensor) {
    snug_shape shape =
        input->shape.rank < 0 ? (snug_shape){BATCHED_RANK, {-1, -1, -1, -1}} : input->shape;
    TRY((shape.rank >= PLAIN_RANK && shape.rank <= BATCHED_RANK) ||
        fail("input '%s' is %s: a picture needs 2, 3 or 4 axes", input->name,
             port_shape_text(input)));
    picture_axes axes = find_axes(&shape, given->layout);
    picture_options chosen = *given;
    TRY(settle(input, &shape, axes, &chosen));

    turn_upright(image);
    extent size = {choose_size(given->size.height, shape.dims[axes.height], image->height),
                   choose_size(given->size.width, shape.dims[axes.width], image->width)};
    TRY(resize_picture(image, size, chosen.fit, chosen.filter));

    shape.dims[0] = 1;
    shape.dims[axes.height] = (int64_t)size.height;
    shape.dims[axes.width] = (int64_t)size.width;
    if (axes.channel >= 0) {
        shape.dims[axes.channel] = (int64_t)channel_count(&chosen);
    }
    *tensor = (snug_tensor){.dtype = input->dtype, .shape = shape};
    return allocate_tensor(tensor) && fill(image, &chosen, tensor);
}
