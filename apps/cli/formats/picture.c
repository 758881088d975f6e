/* What the picture formats share: the limit on size, and orientation. */
#include "formats/picture.h"

#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "support/failure.h"
#include "support/memory.h"

#define MAX_PIXELS ((size_t)1 << 28)

/* By EXIF's code: how to get from a place in the upright picture to the stored one. */
static const struct {
    bool transposes;
    bool reverses_rows;
    bool reverses_columns;
} turns[] = {
    [2] = {false, false, true}, [3] = {false, true, true}, [4] = {false, true, false},
    [5] = {true, false, false}, [6] = {true, true, false}, [7] = {true, true, true},
    [8] = {true, false, true},
};

bool check_picture_size(size_t height, size_t width) {
    return (height > 0 && width > 0 && height <= MAX_PIXELS / width) ||
           fail("a picture of %zux%zu is out of range: expected 1 to %zu pixels", height, width,
                MAX_PIXELS);
}

bool allocate_picture(picture *result, size_t height, size_t width) {
    TRY(check_picture_size(height, width));
    result->height = height;
    result->width = width;
    result->samples = allocate(height * width * PICTURE_CHANNELS, sizeof *result->samples);
    return true;
}

int read_orientation(const unsigned char *exif, size_t size) {
    ExifData *data = allocated(exif_data_new());
    exif_data_load_data(data, exif, (unsigned)size);
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    int orientation = 0;
    if (entry != NULL && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort)) {
        orientation = exif_get_short(entry->data, order);
    } else if (entry != NULL && entry->format == EXIF_FORMAT_LONG &&
               entry->size >= sizeof(ExifLong)) {
        orientation = (int)exif_get_long(entry->data, order);
    }
    exif_data_unref(data);
    return orientation;
}

void turn_upright(picture *image) {
    if (image->orientation < 2 || (size_t)image->orientation >= COUNT_OF(turns)) {
        return;
    }
    bool transposes = turns[image->orientation].transposes;
    picture upright = {
        .height = transposes ? image->width : image->height,
        .width = transposes ? image->height : image->width,
        .samples = allocate(image->height * image->width * PICTURE_CHANNELS, sizeof(uint16_t)),
    };
    uint16_t *next = upright.samples;
    for (size_t y = 0; y < upright.height; y++) {
        for (size_t x = 0; x < upright.width; x++, next += PICTURE_CHANNELS) {
            size_t row = transposes ? x : y;
            size_t column = transposes ? y : x;
            row = turns[image->orientation].reverses_rows ? image->height - 1 - row : row;
            column =
                turns[image->orientation].reverses_columns ? image->width - 1 - column : column;
            memcpy(next, image->samples + (row * image->width + column) * PICTURE_CHANNELS,
                   PICTURE_CHANNELS * sizeof *next);
        }
    }
    free(image->samples);
    *image = upright;
}
