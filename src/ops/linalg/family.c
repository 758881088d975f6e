/* The matrix multiplications. */
#include "ops/registry.h"

extern const sn_op sn_linear_op;
extern const sn_op sn_matmul_op;
extern const sn_op sn_scaled_attention_op;

const sn_op *const sn_linalg_ops[] = {
    &sn_linear_op,
    &sn_matmul_op,
    &sn_scaled_attention_op,
    NULL,
};
