/* Decodes PNG through libpng. */
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "formats/picture.h"
#include "support/failure.h"
#include "support/memory.h"

static void stop_at_error(png_structp decoder, const char *message) {
    record_failure(STATUS_FAILURE, "the PNG cannot be read: %s", message);
    png_longjmp(decoder, 1);
}

/* libpng only warns of what leaves the pixels intact. */
static void ignore_warning(png_structp decoder, const char *message) {
    (void)decoder;
    (void)message;
}

static void supply_bytes(png_structp decoder, png_bytep bytes, size_t size) {
    file_content *rest = png_get_io_ptr(decoder);
    if (size > rest->size) {
        png_error(decoder, "the file is truncated");
    }
    memcpy(bytes, rest->bytes, size);
    rest->bytes += size;
    rest->size -= size;
}

/* PNG leaves out the prefix that the block has in a JPEG. */
static int find_orientation(png_structp decoder, png_infop info) {
    static const char prefix[] = "Exif\0";
    png_uint_32 size = 0;
    png_bytep exif = NULL;
    if (png_get_eXIf_1(decoder, info, &size, &exif) == 0) {
        return 0;
    }
    unsigned char *block = allocate(sizeof prefix + size, 1);
    memcpy(mempcpy(block, prefix, sizeof prefix), exif, size);
    int orientation = read_orientation(block, sizeof prefix + size);
    free(block);
    return orientation;
}

static bool read_pixels(png_structp decoder, png_infop info, picture *result) {
    png_read_info(decoder, info);
    TRY(allocate_picture(result, png_get_image_height(decoder, info),
                         png_get_image_width(decoder, info)));
    png_set_expand_16(decoder);
    png_set_gray_to_rgb(decoder);
    png_set_strip_alpha(decoder);
    png_set_swap(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    size_t row_length = result->width * PICTURE_CHANNELS;
    if (png_get_rowbytes(decoder, info) != row_length * sizeof *result->samples) {
        png_error(decoder, "its pixels do not convert to RGB");
    }
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < result->height; y++) {
            png_read_row(decoder, (png_bytep)(result->samples + y * row_length), NULL);
        }
    }
    png_read_end(decoder, info);
    result->orientation = find_orientation(decoder, info);
    return true;
}

static bool guard(png_structp decoder, png_infop info, picture *result) {
    if (setjmp(png_jmpbuf(decoder)) != 0) {
        return false;
    }
    return read_pixels(decoder, info, result);
}

bool decode_png(const file_content *content, picture *result) {
    png_structp decoder = allocated(
        png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, stop_at_error, ignore_warning));
    png_infop info = allocated(png_create_info_struct(decoder));
    file_content rest = *content;
    png_set_read_fn(decoder, &rest, supply_bytes);
    bool decoded = guard(decoder, info, result);
    png_destroy_read_struct(&decoder, &info, NULL);
    return decoded;
}
