/* The algebra operators. */
#include "ops/registry.h"

extern const sn_op sn_cumprod_op;
extern const sn_op sn_det_op;
extern const sn_op sn_einsum_op;
extern const sn_op sn_grouped_matmul_op;
extern const sn_op sn_inverse_op;
extern const sn_op sn_log_cumsum_exp_op;

const sn_op *const sn_algebra_ops[] = {
    &sn_inverse_op,        &sn_cumprod_op,        &sn_det_op, &sn_einsum_op,
    &sn_grouped_matmul_op, &sn_log_cumsum_exp_op, NULL,
};
