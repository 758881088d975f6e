/* DepthToSpace and SpaceToDepth. Both are a copy between a deep and a wide picture, each seen
 * with the six axes (batch, channel, row, row in block, column, column in block). */
#include <inttypes.h>
#include <string.h>

#include "ops/operands.h"
#include "ops/region.h"
#include "ops/walk.h"

/* Its square is SN_MAX_BYTES. */
#define LARGEST_BLOCK ((int64_t)1 << 23)

static snug_status read_block(const sn_infer *infer, int64_t *block) {
    const sn_type *input = &infer->inputs[0].type;
    if (input->rank != 4) {
        return sn_reject("the input has shape %s, expected rank 4", SN_SHAPE_OF(input));
    }
    const char *mode = sn_node_string(infer->node, "mode", "DCR");
    if (strcmp(mode, "DCR") != 0 && strcmp(mode, "CRD") != 0) {
        return sn_reject("mode is '%s', expected 'DCR' or 'CRD'", mode);
    }
    *block = sn_node_int(infer->node, "blocksize", 0);
    if (*block < 1 || *block > LARGEST_BLOCK) {
        return sn_reject("blocksize is %" PRId64 ", expected 1 to %" PRId64, *block, LARGEST_BLOCK);
    }
    return SNUG_OK;
}

static snug_status shrink_axis(const sn_infer *infer, int axis, int64_t factor) {
    sn_dim size = infer->inputs[0].type.dims[axis];
    if (sn_dim_known(size) && size % factor != 0) {
        return sn_reject("axis %d has size %" PRId64 ", expected a multiple of %" PRId64, axis,
                         size, factor);
    }
    infer->outputs[0].dims[axis] = sn_dim_floor_div(infer->dims, size, factor);
    return SNUG_OK;
}

static void grow_axis(const sn_infer *infer, int axis, int64_t factor) {
    infer->outputs[0].dims[axis] =
        sn_dim_mul(infer->dims, infer->inputs[0].type.dims[axis], factor);
}

static snug_status depth_to_space_shapes(const sn_infer *infer) {
    int64_t block = 1;
    SN_TRY(read_block(infer, &block));
    sn_copy_shape(&infer->outputs[0], &infer->inputs[0].type);
    grow_axis(infer, 2, block);
    grow_axis(infer, 3, block);
    return shrink_axis(infer, 1, block * block);
}

static snug_status space_to_depth_shapes(const sn_infer *infer) {
    int64_t block = 1;
    SN_TRY(read_block(infer, &block));
    sn_copy_shape(&infer->outputs[0], &infer->inputs[0].type);
    grow_axis(infer, 1, block * block);
    SN_TRY(shrink_axis(infer, 2, block));
    return shrink_axis(infer, 3, block);
}

static sn_tensor wide_blocks(const sn_node *node, const sn_tensor *wide) {
    int64_t block = sn_node_int(node, "blocksize", 1);
    const int64_t *dims = wide->dims;
    const int64_t *strides = wide->strides;
    return (sn_tensor){
        .data = wide->data,
        .dtype = wide->dtype,
        .rank = 6,
        .dims = {dims[0], dims[1], dims[2] / block, block, dims[3] / block, block},
        .strides = {strides[0], strides[1], strides[2] * block, strides[2], strides[3] * block,
                    strides[3]},
    };
}

static sn_tensor deep_blocks(const sn_node *node, const sn_tensor *deep) {
    int64_t block = sn_node_int(node, "blocksize", 1);
    int64_t channels = deep->dims[1] / (block * block);
    bool channel_first = strcmp(sn_node_string(node, "mode", "DCR"), "CRD") == 0;
    const int64_t *strides = deep->strides;
    int64_t per_channel = strides[1] * (channel_first ? block * block : 1);
    int64_t per_column = strides[1] * (channel_first ? 1 : channels);
    return (sn_tensor){
        .data = deep->data,
        .dtype = deep->dtype,
        .rank = 6,
        .dims = {deep->dims[0], channels, deep->dims[2], block, deep->dims[3], block},
        .strides = {strides[0], per_channel, strides[2], per_column * block, strides[3],
                    per_column},
    };
}

static snug_status depth_to_space_run(const sn_call *call) {
    sn_tensor to = wide_blocks(call->node, &call->outputs[0]);
    sn_tensor from = deep_blocks(call->node, &call->inputs[0]);
    return sn_launch_copy(call, &to, &from);
}

static snug_status space_to_depth_run(const sn_call *call) {
    sn_tensor to = deep_blocks(call->node, &call->outputs[0]);
    sn_tensor from = wide_blocks(call->node, &call->inputs[0]);
    return sn_launch_copy(call, &to, &from);
}

static bool map_depth_to_space(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    (void)inputs;
    *map = (sn_row_map){.input_step = 1, .output_step = sn_node_int(node, "blocksize", 1)};
    return true;
}

static bool map_space_to_depth(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    (void)inputs;
    *map = (sn_row_map){.input_step = sn_node_int(node, "blocksize", 1), .output_step = 1};
    return true;
}

const sn_op sn_depth_to_space_op = {
    .name = "DepthToSpace",
    .attributes = "blocksize:i mode:s",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .rows = sn_rows_per_sample,
    .region = &(const sn_region_rule){.map_rows = map_depth_to_space},
    .infer_shapes = depth_to_space_shapes,
    .run = depth_to_space_run,
};

const sn_op sn_space_to_depth_op = {
    .name = "SpaceToDepth",
    .attributes = "blocksize:i mode:s",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .rows = sn_rows_per_sample,
    .region = &(const sn_region_rule){.map_rows = map_space_to_depth},
    .infer_shapes = space_to_depth_shapes,
    .run = space_to_depth_run,
};
