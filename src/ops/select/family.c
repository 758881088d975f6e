/* The operators that sort and select. */
#include "ops/registry.h"

extern const sn_op sn_greedy_nms_op;
extern const sn_op sn_list_nonzero_op;
extern const sn_op sn_nms_op;
extern const sn_op sn_nonzero_op;
extern const sn_op sn_rotated_nms_op;
extern const sn_op sn_topk_op;
extern const sn_op sn_unique_op;

const sn_op *const sn_select_ops[] = {
    &sn_greedy_nms_op,  &sn_list_nonzero_op, &sn_nonzero_op, &sn_nms_op,
    &sn_rotated_nms_op, &sn_topk_op,         &sn_unique_op,  NULL,
};
