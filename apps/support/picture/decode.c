/* Tells the formats apart, and turns a picture upright. */
#include "support/picture/picture.h"

#include <libexif/exif-data.h>
#include <string.h>

#include "support/memory.h"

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

static bool has_at(span file, size_t offset, const char *mark) {
    return file.size >= offset + strlen(mark) &&
           memcmp(file.start + offset, mark, strlen(mark)) == 0;
}

bool read_orientation(span exif, picture *result) {
    static const char prefix[] = "Exif\0";
    buffer block = {0};
    buffer_add(&block, prefix, has_at(exif, 0, prefix) ? 0 : sizeof prefix);
    buffer_add(&block, exif.start, exif.size);
    ExifData *data = block.failed ? NULL : exif_data_new();
    if (data != NULL) {
        exif_data_load_data(data, (const unsigned char *)block.data, (unsigned)block.size);
    }
    buffer_release(&block);
    TRY(obtained(data));
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    if (entry != NULL && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort)) {
        result->orientation = exif_get_short(entry->data, order);
    } else if (entry != NULL && entry->format == EXIF_FORMAT_LONG &&
               entry->size >= sizeof(ExifLong)) {
        result->orientation = (int)exif_get_long(entry->data, order);
    }
    exif_data_unref(data);
    return true;
}

static bool turn_upright(picture *image) {
    if (image->orientation < 2 || (size_t)image->orientation >= COUNT_OF(turns)) {
        return true;
    }
    bool transposes = turns[image->orientation].transposes;
    picture upright = {0};
    TRY(allocate_picture(&upright, transposes ? image->width : image->height,
                         transposes ? image->height : image->width, image->sample_bytes));
    size_t pixel_bytes = PICTURE_CHANNELS * image->sample_bytes;
    char *next = upright.samples.data;
    for (size_t y = 0; y < upright.height; y++) {
        for (size_t x = 0; x < upright.width; x++, next += pixel_bytes) {
            size_t row = transposes ? x : y;
            size_t column = transposes ? y : x;
            row = turns[image->orientation].reverses_rows ? image->height - 1 - row : row;
            column =
                turns[image->orientation].reverses_columns ? image->width - 1 - column : column;
            memcpy(next, image->samples.data + (row * image->width + column) * pixel_bytes,
                   pixel_bytes);
        }
    }
    buffer_release(&image->samples);
    *image = upright;
    return true;
}

typedef bool (*picture_decoder)(span file, picture *result);

static picture_decoder find_decoder(span file) {
    if (has_at(file, 0, "\xff\xd8\xff")) {
        return decode_jpeg;
    }
    if (has_at(file, 0, "\x89PNG")) {
        return decode_png;
    }
    return has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP") ? decode_webp : NULL;
}

bool is_picture(span file) {
    return find_decoder(file) != NULL;
}

static bool decode_with(picture_decoder decode, span file, picture *result) {
    *result = (picture){0};
    TRY(decode != NULL || reject("%s: expected a JPEG, PNG or WebP file",
                                 file.size > 0 ? "the format is unknown" : "it is empty"));
    return decode(file, result) && turn_upright(result);
}

bool decode_picture(span file, picture *result) {
    return decode_with(find_decoder(file), file, result);
}

bool decode_to_planes(span file, picture *result) {
    picture_decoder decode = find_decoder(file);
    return decode_with(decode == decode_jpeg ? decode_jpeg_to_planes : decode, file, result);
}
