/* Decodes JPEG through libjpeg. */
#include "formats/picture.h"

#include <jpeglib.h>
#include <setjmp.h>

#include <jerror.h>

#include "support/failure.h"

#define EXIF_MARKER (JPEG_APP0 + 1)
#define LONGEST_MARKER 0xFFFF
#define INKS 4

/* Encoders write about ten. Each costs a pass over the picture, however few bytes it has. */
#define MAX_SCANS 500

static _Noreturn void leave(j_common_ptr decoder) {
    longjmp(*(jmp_buf *)decoder->client_data, 1);
}

static void stop_at_error(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    record_failure(STATUS_FAILURE, "the JPEG cannot be read: %s",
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
        record_failure(STATUS_FAILURE, "the JPEG has more than %d scans", MAX_SCANS);
        leave(decoder);
    }
}

static int find_orientation(const struct jpeg_decompress_struct *decoder) {
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker != NULL;
         marker = marker->next) {
        if (starts_with(&(file_content){marker->data, marker->data_length}, "Exif")) {
            return read_orientation(marker->data, marker->data_length);
        }
    }
    return 0;
}

/* CMYK is stored as Adobe's programs do, with 255 for no ink. */
static void store_row(const JSAMPLE *row, size_t components, size_t width, uint16_t *samples) {
    for (size_t x = 0; x < width; x++, row += components) {
        int brightness = components == INKS ? row[INKS - 1] : MAXJSAMPLE;
        for (int channel = 0; channel < PICTURE_CHANNELS; channel++) {
            *samples++ = (uint16_t)(row[channel] * SAMPLE_STEP * brightness / MAXJSAMPLE);
        }
    }
}

static bool read_pixels(struct jpeg_decompress_struct *decoder, picture *result) {
    jpeg_save_markers(decoder, EXIF_MARKER, LONGEST_MARKER);
    jpeg_read_header(decoder, TRUE);
    result->orientation = find_orientation(decoder);
    TRY(allocate_picture(result, decoder->image_height, decoder->image_width));
    decoder->out_color_space = decoder->num_components == INKS ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(decoder);
    size_t components = (size_t)decoder->output_components;
    JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                (JDIMENSION)(result->width * components), 1);
    for (size_t y = 0; y < result->height; y++) {
        jpeg_read_scanlines(decoder, row, 1);
        store_row(row[0], components, result->width,
                  result->samples + y * result->width * PICTURE_CHANNELS);
    }
    return true;
}

/* Apart from its caller, whose variables therefore keep their values across the jump. */
static bool guard(struct jpeg_decompress_struct *decoder, struct jpeg_progress_mgr *progress,
                  const file_content *content, picture *result) {
    if (setjmp(*(jmp_buf *)decoder->client_data) != 0) {
        return false;
    }
    jpeg_create_decompress(decoder);
    decoder->progress = progress;
    jpeg_mem_src(decoder, content->bytes, content->size);
    return read_pixels(decoder, result);
}

bool decode_jpeg(const file_content *content, picture *result) {
    jmp_buf escape;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = &escape};
    errors.error_exit = stop_at_error;
    errors.emit_message = stop_at_damage;
    bool decoded = guard(&decoder, &progress, content, result);
    jpeg_destroy_decompress(&decoder);
    return decoded;
}
