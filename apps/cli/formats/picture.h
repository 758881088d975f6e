/* Decoded pictures. Alpha is dropped and colour profiles are ignored, as in most training code. */
#ifndef SNUG_CLI_PICTURE_H
#define SNUG_CLI_PICTURE_H

#include <stdint.h>

#include "support/files.h"

#define JPEG_SIGNATURE "\xff\xd8\xff"
#define PNG_SIGNATURE "\x89PNG"

#define PICTURE_CHANNELS 3

/* A 16-bit sample over this is on the 8-bit scale. */
#define SAMPLE_STEP 257

typedef struct picture {
    size_t height;
    size_t width;
    uint16_t *samples; /* rows of red, green and blue; the caller frees them, after a failure too */
    int orientation;   /* EXIF's code for how the rows are stored, or 0 */
} picture;

bool decode_jpeg(const file_content *content, picture *result);
bool decode_png(const file_content *content, picture *result);

/* Fails for a size that is empty, or larger than any photograph. */
bool check_picture_size(size_t height, size_t width);

bool allocate_picture(picture *result, size_t height, size_t width);

/* The orientation in a block that begins "Exif\0\0", or 0 if there is none. */
int read_orientation(const unsigned char *exif, size_t size);

/* Stores the picture the way that a viewer shows it. */
void turn_upright(picture *image);

#endif
