/* GroupedMatMul. */
#pragma once

#include "ops/algebra/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The input and the weights have the output's dtype. */
snug_status sn_cuda_grouped_matmul(snug_stream stream, const sn_grouped_product_args *args);

#ifdef __cplusplus
}
#endif
