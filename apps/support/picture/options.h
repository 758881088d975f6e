/* How a picture becomes a tensor: the picture flags of `snug run`, which are also the words of a
 * config's `picture:` parameter. */
#pragma once

#include "support/picture/picture.h"

#define PICTURE_FITS "stretch|crop|letterbox"
#define PICTURE_FILTERS "bilinear|bicubic"
#define PICTURE_LAYOUTS "nchw|nhwc"
#define PICTURE_CHANNEL_ORDERS "rgb|bgr|grey"

/* Each in the order of its alternatives above. */
enum {
    FIT_STRETCH = 1,
    FIT_CROP,
    FIT_LETTERBOX,
};
enum {
    FILTER_BILINEAR = 1,
    FILTER_BICUBIC,
};
enum {
    LAYOUT_NCHW = 1,
    LAYOUT_NHWC,
};
enum {
    CHANNELS_RGB = 1,
    CHANNELS_BGR,
    CHANNELS_GREY,
};

typedef struct extent {
    size_t height;
    size_t width;
} extent;

/* One value for all channels, or one for each in the tensor's order. */
typedef struct channel_values {
    int count;
    double values[PICTURE_CHANNELS];
} channel_values;

/* Zero leaves a choice to the input's type and shape. */
typedef struct picture_options {
    bool is_given; /* any choice was made */
    extent size;
    int fit;
    int filter;
    int layout;
    int channels;
    double scale;
    channel_values mean;
    channel_values deviation;
    channel_values padding; /* of a letterbox, from 0 to 255 */
} picture_options;

/* `name` is a flag's without its dashes, such as "size". */
bool set_picture_option(picture_options *options, const char *name, const char *text);

/* Reads several, as in "size=224x224 fit=crop", or as a command line writes them. */
bool read_picture_options(const char *text, picture_options *options);

static inline double value_for(const channel_values *given, size_t channel, double otherwise) {
    return given->count == 0 ? otherwise : given->values[given->count == 1 ? 0 : channel];
}
