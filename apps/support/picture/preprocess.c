/* Settles the layout, channels and size that an input takes, and fills its tensor. */
#include "support/picture/preprocess.h"

#include <float.h>
#include <math.h>

#include "support/tensor.h"

#define PLAIN_RANK 2
#define BATCHED_RANK 4

/* The grey that YOLO's family is trained with. */
#define DEFAULT_PADDING 114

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

bool settle_picture_format(const picture_options *given, const snug_port *input,
                           const char *shape_text, picture_format *format) {
    snug_shape shape =
        input->shape.rank < 0 ? (snug_shape){BATCHED_RANK, {-1, -1, -1, -1}} : input->shape;
    TRY((shape.rank >= PLAIN_RANK && shape.rank <= BATCHED_RANK) ||
        reject("input '%s' is %s: a picture needs 2, 3 or 4 axes", input->name, shape_text));
    picture_axes axes = find_axes(&shape, given->layout);
    *format = (picture_format){*given, input->dtype, shape.rank, axes};
    picture_options *chosen = &format->options;
    int64_t channels = axes.channel < 0 ? 1 : shape.dims[axes.channel];
    chosen->layout = axes.channel > axes.width ? LAYOUT_NHWC : LAYOUT_NCHW;
    if (chosen->channels == 0) {
        chosen->channels = channels == 1 ? CHANNELS_GREY : CHANNELS_RGB;
    }
    if (chosen->scale == 0) {
        chosen->scale = is_real(input->dtype) ? 1.0 / UINT8_MAX : 1;
    }
    if (chosen->size.height == 0) {
        chosen->size = (extent){shape.dims[axes.height] > 0 ? (size_t)shape.dims[axes.height] : 0,
                                shape.dims[axes.width] > 0 ? (size_t)shape.dims[axes.width] : 0};
    }
    TRY(channels < 0 || (size_t)channels == channel_count(format) ||
        reject("input '%s' is %s, which as %s has %zu channels, not the picture's %zu", input->name,
               shape_text, chosen->layout == LAYOUT_NHWC ? "nhwc" : "nchw", (size_t)channels,
               channel_count(format)));
    return channel_count(format) > 1 ||
           (chosen->mean.count <= 1 && chosen->deviation.count <= 1 &&
            chosen->padding.count <= 1) ||
           reject("input '%s' is grey: expected one number for --mean and --std, and for --pad",
                  input->name);
}

/* Grey is ITU-R 601 luma. */
void channel_mix(const picture_format *format, size_t channel, double *shares) {
    static const double luma[] = {0.299, 0.587, 0.114};
    int order = format->options.channels;
    size_t source = order == CHANNELS_BGR ? PICTURE_CHANNELS - 1 - channel : channel;
    for (size_t i = 0; i < PICTURE_CHANNELS; i++) {
        shares[i] = order == CHANNELS_GREY ? luma[i] : i == source;
    }
}

double normalise_sample(const picture_format *format, size_t channel, double sample) {
    const picture_options *chosen = &format->options;
    return (sample * chosen->scale - value_for(&chosen->mean, channel, 0)) /
           value_for(&chosen->deviation, channel, 1);
}

double padding_sample(const picture_format *format, size_t channel) {
    return value_for(&format->options.padding, channel, DEFAULT_PADDING);
}

bool plan_picture(const picture_format *format, const picture *image, snug_tensor *tensor,
                  picture_fit *fit) {
    extent size = format->options.size;
    size.height = size.height > 0 ? size.height : image->height;
    size.width = size.width > 0 ? size.width : image->width;
    TRY(check_picture_size(size.height, size.width));
    *fit = fit_picture((extent){image->height, image->width}, size, format->options.fit);
    *tensor = (snug_tensor){.dtype = format->dtype, .shape = {format->rank, {1}}};
    tensor->shape.dims[format->axes.height] = (int64_t)size.height;
    tensor->shape.dims[format->axes.width] = (int64_t)size.width;
    if (format->axes.channel >= 0) {
        tensor->shape.dims[format->axes.channel] = (int64_t)channel_count(format);
    }
    return true;
}

/* On the 8-bit scale. */
static double mix_pixel(const picture *image, size_t pixel, const double *shares) {
    double sum = 0;
    for (size_t i = 0; i < PICTURE_CHANNELS; i++) {
        size_t index = pixel * PICTURE_CHANNELS + i;
        sum +=
            shares[i] * (image->sample_bytes == 1 ? ((const uint8_t *)image->samples.data)[index]
                                                  : ((const uint16_t *)image->samples.data)[index]);
    }
    return image->sample_bytes == 1 ? sum : sum / SAMPLE_STEP;
}

static bool store(const snug_tensor *tensor, size_t index, double value) {
    if (tensor->dtype == SNUG_FLOAT32 && fabs(value) <= FLT_MAX) {
        ((float *)tensor->data)[index] = (float)value;
        return true;
    }
    return set_element(tensor, index, value) ||
           reject("a pixel comes to %g, which %s cannot hold: check --scale, --mean and --std",
                  value, snug_dtype_name(tensor->dtype));
}

static bool fill_channel(const picture_format *format, const picture *image, const picture_fit *fit,
                         size_t channel, const snug_tensor *tensor) {
    double shares[PICTURE_CHANNELS];
    channel_mix(format, channel, shares);
    bool is_last = format->options.layout == LAYOUT_NHWC;
    size_t index = is_last ? channel : channel * fit->rows.total * fit->columns.total;
    for (size_t y = 0; y < fit->rows.total; y++) {
        for (size_t x = 0; x < fit->columns.total; x++) {
            size_t row = y - fit->rows.before; /* before the picture, these wrap far past it */
            size_t column = x - fit->columns.before;
            double sample = row < image->height && column < image->width
                                ? mix_pixel(image, row * image->width + column, shares)
                                : padding_sample(format, channel);
            TRY(store(tensor, index, normalise_sample(format, channel, sample)));
            index += is_last ? channel_count(format) : 1;
        }
    }
    return true;
}

bool fill_picture_tensor(const picture_format *format, picture *image, const picture_fit *fit,
                         const snug_tensor *tensor) {
    TRY(resize_picture(image, fit, format->options.filter));
    for (size_t channel = 0; channel < channel_count(format); channel++) {
        TRY(fill_channel(format, image, fit, channel, tensor));
    }
    return true;
}
