/* Gives pictures their memory, within the limit on size. */
#include "support/picture/picture.h"

#define MAX_PIXELS ((size_t)1 << 28)

bool check_picture_size(size_t height, size_t width) {
    return (height > 0 && width > 0 && height <= MAX_PIXELS / width) ||
           reject("a picture of %zux%zu is out of range: expected 1 to %zu pixels", height, width,
                  MAX_PIXELS);
}

bool allocate_picture(picture *result, size_t height, size_t width, size_t sample_bytes) {
    TRY(check_picture_size(height, width));
    result->height = height;
    result->width = width;
    result->sample_bytes = sample_bytes;
    TRY(buffer_reserve(&result->samples, height * row_bytes(result)));
    result->samples.size = height * row_bytes(result);
    return true;
}

bool allocate_planes(picture *result, size_t height, size_t width) {
    TRY(check_picture_size(height, width));
    result->height = height;
    result->width = width;
    result->sample_bytes = 1;
    result->has_planes = true;
    return buffer_reserve(&result->samples,
                          in_whole_blocks(height) * in_whole_blocks(width) * 3 / 2);
}

uint8_t *plane_row(const picture *image, int plane, size_t row) {
    size_t pitch = in_whole_blocks(image->width);
    size_t luma_bytes = in_whole_blocks(image->height) * pitch;
    uint8_t *luma = (uint8_t *)image->samples.data;
    return plane == 0 ? luma + row * pitch
                      : luma + luma_bytes + (size_t)(plane - 1) * luma_bytes / 4 + row * pitch / 2;
}
