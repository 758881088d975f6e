/* Decodes JPEG through libjpeg. */
#include "support/picture/picture.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#define EXIF_MARKER (JPEG_APP0 + 1)
#define LONGEST_MARKER 0xFFFF
#define INKS 4

/* Encoders write about ten. Each costs a pass over the picture, however few bytes it has. */
#define MAX_SCANS 500

/* A smaller picture gains nothing from planes, and libjpeg enlarges the narrowest in another way.
 */
#define LEAST_SIDE_FOR_PLANES 64

static _Noreturn void leave(j_common_ptr decoder) {
    longjmp(*(jmp_buf *)decoder->client_data, 1);
}

static void stop_at_error(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    record_problem(PROBLEM_INVALID, "the JPEG cannot be read: %s",
                   decoder->err->msg_code == JWRN_JPEG_EOF ? "the file is truncated" : message);
    leave(decoder);
}

/* After most warnings libjpeg would go on, and make up the pixels that it lacks. */
static void stop_at_damage(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_NOT_SEQUENTIAL || code == JWRN_ADOBE_XFORM;
    if (level < 0 && !harmless) {
        stop_at_error(decoder);
    }
}

static void limit_scans(j_common_ptr decoder) {
    if (((j_decompress_ptr)decoder)->input_scan_number > MAX_SCANS) {
        record_problem(PROBLEM_INVALID, "the JPEG has more than %d scans", MAX_SCANS);
        leave(decoder);
    }
}

static bool find_orientation(const struct jpeg_decompress_struct *decoder, picture *result) {
    static const char mark[] = "Exif";
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker != NULL;
         marker = marker->next) {
        if (marker->data_length >= strlen(mark) && memcmp(marker->data, mark, strlen(mark)) == 0) {
            return read_orientation((span){(const char *)marker->data, marker->data_length},
                                    result);
        }
    }
    return true;
}

/* CMYK is stored as Adobe's programs do, with 255 for no ink. */
static void read_inks(struct jpeg_decompress_struct *decoder, picture *result) {
    JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                (JDIMENSION)(result->width * INKS), 1);
    uint16_t *next = (uint16_t *)result->samples.data;
    for (size_t y = 0; y < result->height; y++) {
        jpeg_read_scanlines(decoder, row, 1);
        for (const JSAMPLE *inks = *row; inks < *row + result->width * INKS; inks += INKS) {
            for (int channel = 0; channel < PICTURE_CHANNELS; channel++) {
                *next++ = (uint16_t)(inks[channel] * SAMPLE_STEP * inks[INKS - 1] / MAXJSAMPLE);
            }
        }
    }
}

static bool suits_planes(const struct jpeg_decompress_struct *decoder, const picture *result) {
    TRY(decoder->jpeg_color_space == JCS_YCbCr && result->orientation <= 1 &&
        decoder->image_height >= LEAST_SIDE_FOR_PLANES &&
        decoder->image_width >= LEAST_SIDE_FOR_PLANES);
    for (int plane = 0; plane < PICTURE_CHANNELS; plane++) {
        const jpeg_component_info *component = &decoder->comp_info[plane];
        int factor = plane == 0 ? 2 : 1;
        TRY(component->h_samp_factor == factor && component->v_samp_factor == factor);
    }
    return true;
}

static void read_planes(struct jpeg_decompress_struct *decoder, picture *result) {
    JSAMPROW rows[PICTURE_CHANNELS][PLANE_BLOCK];
    for (size_t top = 0; top < result->height; top += PLANE_BLOCK) {
        for (int plane = 0; plane < PICTURE_CHANNELS; plane++) {
            size_t shrinking = plane == 0 ? 1 : 2;
            for (size_t y = 0; y < PLANE_BLOCK / shrinking; y++) {
                rows[plane][y] = plane_row(result, plane, top / shrinking + y);
            }
        }
        jpeg_read_raw_data(decoder, (JSAMPARRAY[]){rows[0], rows[1], rows[2]}, PLANE_BLOCK);
    }
}

/* With several scans, libjpeg holds the whole picture's coefficients. `coefficients` reserves that
 * much and is never touched, so that the server's limit on host memory covers them. */
static bool read_pixels(struct jpeg_decompress_struct *decoder, buffer *coefficients,
                        bool wants_planes, picture *result) {
    jpeg_save_markers(decoder, EXIF_MARKER, LONGEST_MARKER);
    jpeg_read_header(decoder, TRUE);
    bool has_inks = decoder->num_components == INKS;
    TRY(find_orientation(decoder, result));
    decoder->raw_data_out = wants_planes && suits_planes(decoder, result);
    TRY(decoder->raw_data_out ? allocate_planes(result, decoder->image_height, decoder->image_width)
                              : allocate_picture(result, decoder->image_height,
                                                 decoder->image_width, has_inks ? 2 : 1));
    size_t samples = result->height * result->width * (size_t)decoder->num_components;
    TRY(!jpeg_has_multiple_scans(decoder) || buffer_reserve(coefficients, samples * sizeof(JCOEF)));
    decoder->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(decoder);
    if (result->has_planes) {
        read_planes(decoder, result);
        return true;
    }
    if (has_inks) {
        read_inks(decoder, result);
        return true;
    }
    for (size_t y = 0; y < result->height; y++) {
        JSAMPROW row = (JSAMPROW)result->samples.data + y * row_bytes(result);
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return true;
}

/* Apart from its caller, whose variables therefore keep their values across the jump. */
static bool guard(struct jpeg_decompress_struct *decoder, struct jpeg_progress_mgr *progress,
                  span file, buffer *coefficients, bool wants_planes, picture *result) {
    if (setjmp(*(jmp_buf *)decoder->client_data) != 0) {
        return false;
    }
    jpeg_create_decompress(decoder);
    decoder->progress = progress;
    jpeg_mem_src(decoder, (const unsigned char *)file.start, file.size);
    return read_pixels(decoder, coefficients, wants_planes, result);
}

static bool decode(span file, bool wants_planes, picture *result) {
    jmp_buf escape;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = &escape};
    errors.error_exit = stop_at_error;
    errors.emit_message = stop_at_damage;
    buffer coefficients = {0};
    bool decoded = guard(&decoder, &progress, file, &coefficients, wants_planes, result);
    jpeg_destroy_decompress(&decoder);
    buffer_release(&coefficients);
    return decoded;
}

bool decode_jpeg(span file, picture *result) {
    return decode(file, false, result);
}

bool decode_jpeg_to_planes(span file, picture *result) {
    return decode(file, true, result);
}
