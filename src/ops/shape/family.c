/* The shape operators. */
#include "ops/registry.h"

extern const sn_op sn_constant_of_shape_op;
extern const sn_op sn_eye_like_op;
extern const sn_op sn_flatten_op;
extern const sn_op sn_identity_op;
extern const sn_op sn_range_op;
extern const sn_op sn_reshape_op;
extern const sn_op sn_shape_op;
extern const sn_op sn_size_op;
extern const sn_op sn_squeeze_op;
extern const sn_op sn_unsqueeze_op;

const sn_op *const sn_shape_ops[] = {
    &sn_constant_of_shape_op,
    &sn_eye_like_op,
    &sn_flatten_op,
    &sn_identity_op,
    &sn_range_op,
    &sn_reshape_op,
    &sn_shape_op,
    &sn_size_op,
    &sn_squeeze_op,
    &sn_unsqueeze_op,
    NULL,
};
