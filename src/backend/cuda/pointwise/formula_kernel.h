/* The kernel that is generated for a formula, and how it is given its tensors. */
#pragma once

#include "backend/cuda/pointwise/generated.h"
#include "backend/cuda/pointwise/source.h"

typedef struct sn_formula_kernel {
    sn_generated *code; /* its owner releases it; loaded by sn_cuda_finish_kernels */
    sn_pointwise_signature signature;
} sn_formula_kernel;

SNUG_MUST_CHECK snug_status sn_formula_kernel_create(sn_device *device, const sn_formula *formula,
                                                     snug_dtype output, sn_formula_kernel *kernel);

/* `tensors` are the signature's operands, all of the output's shape, and are rewritten. False if
 * the kernel cannot take them. */
bool sn_formula_kernel_describe(const sn_formula_kernel *kernel, sn_tensor *tensors,
                                sn_pointwise_args *args);
