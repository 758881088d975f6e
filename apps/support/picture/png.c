/* Decodes PNG through libpng. */
#include <png.h>
#include <string.h>

#include "support/picture/picture.h"

static void stop_at_error(png_structp decoder, const char *message) {
    record_problem(PROBLEM_INVALID, "the PNG cannot be read: %s", message);
    png_longjmp(decoder, 1);
}

/* libpng only warns of what leaves the pixels intact. */
static void ignore_warning(png_structp decoder, const char *message) {
    (void)decoder;
    (void)message;
}

static void supply_bytes(png_structp decoder, png_bytep bytes, size_t size) {
    span *rest = png_get_io_ptr(decoder);
    if (size > rest->size) {
        png_error(decoder, "the file is truncated");
    }
    memcpy(bytes, rest->start, size);
    rest->start += size;
    rest->size -= size;
}

static bool read_pixels(png_structp decoder, png_infop info, picture *result) {
    png_read_info(decoder, info);
    TRY(allocate_picture(result, png_get_image_height(decoder, info),
                         png_get_image_width(decoder, info),
                         png_get_bit_depth(decoder, info) > 8 ? 2 : 1));
    png_set_expand(decoder);
    png_set_gray_to_rgb(decoder);
    png_set_strip_alpha(decoder);
    png_set_swap(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    if (png_get_rowbytes(decoder, info) != row_bytes(result)) {
        png_error(decoder, "its pixels do not convert to RGB");
    }
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < result->height; y++) {
            png_read_row(decoder, (png_bytep)result->samples.data + y * row_bytes(result), NULL);
        }
    }
    png_read_end(decoder, info);
    png_uint_32 size = 0;
    png_bytep exif = NULL;
    return png_get_eXIf_1(decoder, info, &size, &exif) == 0 ||
           read_orientation((span){(const char *)exif, size}, result);
}

static bool guard(png_structp decoder, png_infop info, picture *result) {
    if (setjmp(png_jmpbuf(decoder)) != 0) {
        return false;
    }
    return read_pixels(decoder, info, result);
}

bool decode_png(span file, picture *result) {
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, stop_at_error, ignore_warning);
    TRY(obtained(decoder));
    png_infop info = png_create_info_struct(decoder);
    png_set_read_fn(decoder, &file, supply_bytes);
    bool decoded = obtained(info) && guard(decoder, info, result);
    png_destroy_read_struct(&decoder, &info, NULL);
    return decoded;
}
