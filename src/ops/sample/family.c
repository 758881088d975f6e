/* The operators that read a picture between its pixels. */
#include "ops/registry.h"

extern const sn_op sn_deformable_attention_op;
extern const sn_op sn_grid_sample_op;
extern const sn_op sn_max_roi_pool_op;
extern const sn_op sn_roi_align_op;
extern const sn_op sn_weighted_sampling_op;

const sn_op *const sn_sample_ops[] = {
    &sn_deformable_attention_op, &sn_max_roi_pool_op,
    &sn_grid_sample_op,          &sn_roi_align_op,
    &sn_weighted_sampling_op,    NULL,
};
