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
