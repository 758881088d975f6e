/* Elementwise operators run on the interpreter, so there is nothing to compile. */
#include "backend/cuda/kernels/kernels.h"

snug_status sn_cuda_finish_kernels(struct sn_device *device, struct sn_kernel *const *kernels,
                                   size_t count) {
    (void)device;
    (void)kernels;
    (void)count;
    return SNUG_OK;
}
