/* The kernel classes of the operators that span layers, as rows of the kernel table. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#define SN_CUDA_FUSED_KERNELS(X) X(excite)

SN_CUDA_FUSED_KERNELS(SN_CUDA_DECLARE_KERNEL)
