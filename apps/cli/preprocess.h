/* Makes a model's input out of a picture. */
#ifndef SNUG_CLI_PREPROCESS_H
#define SNUG_CLI_PREPROCESS_H

#include "resize.h"
#include "snug/snug.h"

/* In the order of their flags' alternatives. */
enum {
    LAYOUT_NCHW = 1,
    LAYOUT_NHWC,
};
enum {
    CHANNELS_RGB = 1,
    CHANNELS_BGR,
    CHANNELS_GREY,
};

/* One value for all channels, or one for each in the tensor's order. */
typedef struct channel_values {
    int count;
    double values[PICTURE_CHANNELS];
} channel_values;

/* Zero leaves a choice to the input's type and shape. */
typedef struct picture_options {
    extent size;
    int fit;
    int filter;
    int layout;
    int channels;
    double scale;
    channel_values mean;
    channel_values deviation;
} picture_options;

/* Whether any choice was made. */
bool has_picture_options(const picture_options *given);

/* Each element is (pixel * scale - mean) / deviation. The picture is turned and resized in place.
 * The caller frees the tensor's data, after a failure too. */
bool picture_to_tensor(picture *image, const picture_options *given, const snug_port *input,
                       snug_tensor *tensor);

#endif
