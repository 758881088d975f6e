/* The spatial operators. */
#include "ops/registry.h"

extern const sn_op sn_affine_grid_op;
extern const sn_op sn_col2im_op;
extern const sn_op sn_deform_conv_op;

const sn_op *const sn_spatial_ops[] = {
    &sn_affine_grid_op,
    &sn_col2im_op,
    &sn_deform_conv_op,
    NULL,
};
