/* The strided tensor that kernels see. In the common subset of C and CUDA. */
#pragma once

#include "snug/snug.h"

#define SN_MAX_RANK SNUG_MAX_RANK

/* Dimensions are always in ONNX's logical order (NCHW); the strides alone say how the elements
 * lie. Strides count elements, and may be zero or negative. An absent tensor has no dtype. */
typedef struct sn_tensor {
    void *data;
    snug_dtype dtype;
    int32_t rank;
    int64_t dims[SN_MAX_RANK];
    int64_t strides[SN_MAX_RANK];
} sn_tensor;

/* Why a kernel could not go on. It writes one to *fault, keeps within bounds, and finishes. */
typedef enum sn_fault {
    SN_FAULT_NONE = 0,
    SN_FAULT_INDEX,
    SN_FAULT_DIVISION,
} sn_fault;
