/* The operators that sort and select. */
#include "ops/registry.h"

extern const sn_op sn_list_nonzero_op;
extern const sn_op sn_nonzero_op;
extern const sn_op sn_suppression_op;
extern const sn_op sn_top_k_op;
extern const sn_op sn_unique_op;

const sn_op *const sn_select_ops[] = {
    &sn_list_nonzero_op, &sn_nonzero_op, &sn_suppression_op, &sn_top_k_op, &sn_unique_op, NULL,
};
