/* The kernel that prepares a picture for a packed stem. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes an image as dense [N, height, width, channels] in `dtype`, for a stem convolution.
 *
 * Channel (block * i + j) * C + c of pixel (y, x) holds channel c of the input's pixel
 * (block * y + i - top, block * x + j - left).
 * Pixels outside the input, and channels past block * block * C, are zero. */
typedef struct sn_cuda_pack_image_args {
    sn_tensor input;  /* [N, C, H, W] with any strides; float32, float16 or bfloat16 */
    void *output;     /* aligned to 16 bytes */
    snug_dtype dtype; /* the input's, or any of the three for a float32 input */
    int64_t height;
    int64_t width;
    int64_t channels; /* fastest when a pixel is a multiple of 16 bytes, or is 8 */
    int64_t top;
    int64_t left;
    int block;
} sn_cuda_pack_image_args;

snug_status sn_cuda_pack_image(snug_stream stream, const sn_cuda_pack_image_args *args);

#ifdef __cplusplus
}
#endif
