/* Our own GPU kernels, as the rest of the CUDA back end sees them.
 *
 * The caller makes the device's context current around every call here, the members of the kernel
 * classes included. Launches allocate nothing, wait for nothing, and go through `launch` or
 * sn_cuda_launch. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

struct sn_device;
struct sn_kernel;
struct sn_kernel_class;

/* Runs a reference kernel. */
snug_status sn_cuda_launch_elements(struct sn_device *device, snug_stream stream, int element,
                                    const void *arguments, size_t size, int64_t count);

/* The same, but a tiled picture's bands are measured and rescaled by faster kernels. */
snug_status sn_cuda_launch_band_or_elements(struct sn_device *device, snug_stream stream,
                                            int element, const void *arguments, size_t size,
                                            int64_t count);

/* These two are the members of sn_backend with the same names. */
snug_status sn_cuda_copy_tensor(struct sn_device *device, snug_stream stream, const sn_tensor *to,
                                const sn_tensor *from);
snug_status sn_cuda_finish_kernels(struct sn_device *device, struct sn_kernel *const *kernels,
                                   size_t count);

/* Rows of the kernel table. Depthwise convolution goes before the general one. */
/* clang-format off */
#define SN_CUDA_OWN_KERNELS(X)                                                                     \
    X(byte_layer)                                                                                  \
    X(byte_pool)                                                                                   \
    X(fp8_cast)                                                                                    \
    X(squeeze_excite)                                                                              \
    X(expand_depthwise)                                                                            \
    X(depthwise_norm)                                                                              \
    X(scaled_concat)                                                                               \
    X(add_layer_norm)                                                                              \
    X(depthwise)                                                                                   \
    X(stem)                                                                                        \
    X(strip_stem)                                                                                  \
    X(conv_transpose)                                                                              \
    X(volume_pool)                                                                                 \
    X(pool)                                                                                        \
    X(nonzero)                                                                                     \
    X(top_k)                                                                                       \
    X(unique)                                                                                      \
    X(greedy_nms) \
    X(nms)                                                                                         \
    X(roi_align)                                                                                   \
    X(grid_sample)                                                                                 \
    X(deform_conv)                                                                                 \
    X(arg_max)                                                                                     \
    X(reduce)                                                                                      \
    X(einsum)                                                                                      \
    X(layer_norm)                                                                                  \
    X(soft_arg_max)                                                                                \
    X(softmax)                                                                                     \
    X(group_norm)                                                                                  \
    X(cum_sum)                                                                                     \
    X(resize)                                                                                      \
    X(concat)                                                                                      \
    X(col2im)                                                                                      \
    X(pad)                                                                                         \
    X(gather)                                                                                      \
    X(fft)                                                                                         \
    X(scatter)                                                                                     \
    X(linear_attention)                                                                            \
    X(grouped_matmul)                                                                              \
    X(recurrence)                                                                                  \
    X(attention) \
    X(weighted_sampling)                                                                                   \
    X(pointwise)
/* clang-format on */

#define SN_CUDA_DECLARE_KERNEL(name) extern const struct sn_kernel_class sn_cuda_##name##_kernel;
SN_CUDA_OWN_KERNELS(SN_CUDA_DECLARE_KERNEL)

#ifdef __cplusplus
}
#endif
