/* The movement operators. */
#include "ops/registry.h"

extern const sn_op sn_center_crop_pad_op;
extern const sn_op sn_concat_op;
extern const sn_op sn_depth_to_space_op;
extern const sn_op sn_expand_op;
extern const sn_op sn_pad_op;
extern const sn_op sn_reverse_sequence_op;
extern const sn_op sn_slice_op;
extern const sn_op sn_space_to_depth_op;
extern const sn_op sn_split_op;
extern const sn_op sn_tile_op;
extern const sn_op sn_transpose_op;
extern const sn_op sn_trilu_op;

const sn_op *const sn_movement_ops[] = {
    &sn_center_crop_pad_op,
    &sn_concat_op,
    &sn_depth_to_space_op,
    &sn_expand_op,
    &sn_pad_op,
    &sn_reverse_sequence_op,
    &sn_slice_op,
    &sn_space_to_depth_op,
    &sn_split_op,
    &sn_tile_op,
    &sn_transpose_op,
    &sn_trilu_op,
    NULL,
};
