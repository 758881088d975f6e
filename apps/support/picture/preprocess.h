/* Makes a model's input out of a picture, on the host. */
#pragma once

#include "support/picture/resize.h"

/* Where a tensor has each of a picture's axes. One of two axes has none for channels. */
typedef struct picture_axes {
    int channel;
    int height;
    int width;
} picture_axes;

/* What an input makes of any picture. */
typedef struct picture_format {
    picture_options options; /* all settled, but a side of the size is 0 if it is the picture's */
    snug_dtype dtype;
    int rank;
    picture_axes axes;
} picture_format;

/* Fills in the options that were left to the input. `shape_text` is its shape, for messages. */
bool settle_picture_format(const picture_options *given, const snug_port *input,
                           const char *shape_text, picture_format *format);

static inline size_t channel_count(const picture_format *format) {
    return format->options.channels == CHANNELS_GREY ? 1 : PICTURE_CHANNELS;
}

/* How much a channel of the tensor takes of red, green and blue. */
void channel_mix(const picture_format *format, size_t channel, double *shares);

/* (sample * scale - mean) / deviation, for a sample on the 8-bit scale. */
double normalise_sample(const picture_format *format, size_t channel, double sample);

/* The sample around a letterboxed picture. */
double padding_sample(const picture_format *format, size_t channel);

/* Gives the type and shape of the picture's tensor, as a batch of one, and how it fits in. */
bool plan_picture(const picture_format *format, const picture *image, snug_tensor *tensor,
                  picture_fit *fit);

/* Resizes the picture in place, and fills a planned tensor that has been given its data. */
bool fill_picture_tensor(const picture_format *format, picture *image, const picture_fit *fit,
                         const snug_tensor *tensor);
