/* Our own GPU kernels, as the rest of the CUDA back end sees them.
 *
 * The caller makes the device's context current around every call here, the members of the kernel
 * classes included. Launches allocate nothing, wait for nothing, and can be captured. */
#pragma once

#include "ir/strided.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

struct sn_device;
struct sn_kernel;
struct sn_kernel_class;

/* These three are the members of sn_backend with the same names. */
snug_status sn_cuda_launch_elements(struct sn_device *device, snug_stream stream, int element,
                                    const void *arguments, size_t size, int64_t count);
snug_status sn_cuda_copy_tensor(struct sn_device *device, snug_stream stream, const sn_tensor *to,
                                const sn_tensor *from);
snug_status sn_cuda_finish_kernels(struct sn_device *device, struct sn_kernel *const *kernels,
                                   size_t count);

/* data = act(data + bias[channel] + residual), in place on dense rows x channels. */
typedef struct sn_cuda_epilogue_args {
    void *data;
    const void *bias;      /* may be NULL */
    const void *residual;  /* may be NULL; lies as `data` does, in its dtype */
    snug_dtype dtype;      /* float32, float16 or bfloat16 */
    snug_dtype bias_dtype; /* float32, or `dtype` */
    int64_t rows;
    int64_t channels;
    sn_activation activation;
} sn_cuda_epilogue_args;

snug_status sn_cuda_epilogue(snug_stream stream, const sn_cuda_epilogue_args *args);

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

/* Rows of the kernel table. Depthwise convolution goes before the general one. */
/* clang-format off */
#define SN_CUDA_OWN_KERNELS(X)                                                                     \
    X(depthwise)                                                                                   \
    X(stem)                                                                                        \
    X(transposed)                                                                                  \
    X(pool)                                                                                        \
    X(nonzero)                                                                                     \
    X(top_k)                                                                                       \
    X(suppression)                                                                                 \
    X(roi_align)                                                                                   \
    X(reduce)                                                                                      \
    X(layer_norm)                                                                                  \
    X(softmax)                                                                                     \
    X(group_norm)                                                                                  \
    X(resize)                                                                                      \
    X(concat)                                                                                      \
    X(pad)                                                                                         \
    X(gather)                                                                                      \
    X(scatter)                                                                                     \
    X(attention)                                                                                   \
    X(pointwise)
/* clang-format on */

#define SN_CUDA_DECLARE_KERNEL(name) extern const struct sn_kernel_class sn_cuda_##name##_kernel;
SN_CUDA_OWN_KERNELS(SN_CUDA_DECLARE_KERNEL)

#ifdef __cplusplus
}
#endif
