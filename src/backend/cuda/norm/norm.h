/* What the norms share: their scale and bias, and working in place. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

struct sn_frame;
struct sn_kernel;
struct sn_step;
struct sn_weights;

/* Dense, in float32 or in the dtype of the data. `data` may be NULL. */
typedef struct sn_cuda_parameter {
    const void *data;
    bool is_float;
} sn_cuda_parameter;

/* False unless the input is omitted, or is `length` elements in a row, in a dtype that suits. */
bool sn_cuda_find_parameter(const struct sn_step *step, const struct sn_frame *frame, int index,
                            int64_t length, sn_cuda_parameter *parameter);

/* A `prepare` that lets the output take the place of the input. */
snug_status sn_cuda_norm_prepare(struct sn_kernel *kernel, struct sn_weights *weights);

#ifdef __cplusplus
}
#endif
