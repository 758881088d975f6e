/* Fuzzes the way from a picture file to a tensor. The input's first line holds the options. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "exercise.h"
#include "libfuzzer.h"
#include "support/host_pool.h"
#include "support/picture/preprocess.h"
#include "support/protocol.h"

#define MEMORY_LIMIT ((size_t)4 << 20)

static void convert(const picture_options *options, picture *image) {
    snug_port input = {.name = "x", .dtype = SNUG_FLOAT32, .shape.rank = -1};
    picture_format format;
    snug_tensor tensor;
    picture_fit fit;
    buffer memory = {0};
    if (settle_picture_format(options, &input, "", &format) &&
        plan_picture(&format, image, &tensor, &fit) && buffer_reserve(&memory, bytes_of(&tensor))) {
        tensor.data = memory.data;
        size_t count = fill_picture_tensor(&format, image, &fit, &tensor)
                           ? bytes_of(&tensor) / sizeof(float)
                           : 0;
        for (size_t i = 0; i < count; i++) {
            require(isfinite(((const float *)tensor.data)[i]), "finite values");
        }
    }
    buffer_release(&memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = memchr(data, '\n', size);
    if (end == NULL) {
        return 0;
    }
    pool_set_limit(MEMORY_LIMIT);
    char *text = strndup((const char *)data, (size_t)(end - data));
    picture_options options;
    picture image = {0};
    span file = {(const char *)end + 1, size - (size_t)(end + 1 - data)};
    if (read_picture_options(text, &options) && decode_picture(file, &image)) {
        convert(&options, &image);
    }
    buffer_release(&image.samples);
    (void)decode_to_planes(file, &image);
    buffer_release(&image.samples);
    free(text);
    require(pool_bytes_in_use() == 0, "all host memory back");
    pool_trim(true);
    return 0;
}
