/* Decoded pictures. Alpha is dropped and colour profiles are ignored, as in most training code. */
#pragma once

#include "support/buffer.h"

#define PICTURE_CHANNELS 3

/* A 16-bit sample over this is on the 8-bit scale. */
#define SAMPLE_STEP 257

typedef struct picture {
    size_t height;
    size_t width;
    size_t sample_bytes; /* 1, or 2 where 8 bits would lose precision */
    buffer samples;      /* rows of red, green and blue */
    int orientation;     /* EXIF's code for how the rows are stored, or 0 */
    bool has_planes;     /* the samples are as `decode_to_planes` says */
} picture;

/* Whether a file begins as a JPEG, a PNG or a WebP does. */
bool is_picture(span file);

/* Gives the picture the way that a viewer shows it. Release its samples even after a failure. */
bool decode_picture(span file, picture *result);

/* The same, but leaves the usual kind of JPEG as it is stored: a plane of luma, and two of chroma
 * with half the height and width. That is half the bytes, and leaves the last steps of decoding to
 * a picture engine. Nothing else takes such a picture. */
bool decode_to_planes(span file, picture *result);

/* Planes have room for whole blocks, which have this many pixels a side. */
#define PLANE_BLOCK 16

static inline size_t in_whole_blocks(size_t side) {
    return (side + PLANE_BLOCK - 1) / PLANE_BLOCK * PLANE_BLOCK;
}

uint8_t *plane_row(const picture *image, int plane, size_t row);

/* Fails for a size that is empty, or larger than any photograph. */
bool check_picture_size(size_t height, size_t width);

bool allocate_picture(picture *result, size_t height, size_t width, size_t sample_bytes);

static inline size_t row_bytes(const picture *image) {
    return image->width * PICTURE_CHANNELS * image->sample_bytes;
}

/* ---- For the formats ---- */

bool allocate_planes(picture *result, size_t height, size_t width);

bool decode_jpeg(span file, picture *result);
bool decode_jpeg_to_planes(span file, picture *result);
bool decode_png(span file, picture *result);
bool decode_webp(span file, picture *result);

/* Sets the orientation from an EXIF block, which may lack the "Exif" that a JPEG puts before it. */
bool read_orientation(span exif, picture *result);
