/* Col2Im, DeformConv and AffineGrid. */
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/registry.h"

/* ---- Col2Im ---- */

enum {
    IMAGE_SHAPE = 1,
    BLOCK_SHAPE
};

/* The blocks are the windows of a convolution of the image, whose kernel is the block. */
static snug_status count_blocks(const sn_infer *infer, const sn_type *image, const sn_type *kernel,
                                sn_dim *count) {
    sn_fact input = {.type = *image};
    sn_type blocks = {0};
    SN_TRY(sn_infer_window(&(sn_infer){infer->node, infer->dims, &input, &blocks}, kernel));
    *count = sn_dim_product(infer->dims, blocks.dims + 2, blocks.rank - 2);
    return SNUG_OK;
}

static sn_type behind_two_axes(const sn_type *sizes) {
    sn_type type = {.dtype = SNUG_UINT8, .rank = sizes->rank + 2, .dims = {1, 1}};
    memcpy(type.dims + 2, sizes->dims, (size_t)sizes->rank * sizeof(sn_dim));
    return type;
}

static snug_status column_shapes(const sn_infer *infer) {
    const sn_dim *input = infer->inputs[0].type.dims;
    sn_type sizes = {.rank = SN_UNKNOWN_RANK};
    sn_type block = {.rank = SN_UNKNOWN_RANK};
    SN_TRY(sn_expect_rank(infer, 0, "input", 3));
    SN_TRY(sn_read_shape(infer, IMAGE_SHAPE, &sizes));
    SN_TRY(sn_read_shape(infer, BLOCK_SHAPE, &block));
    if (sizes.rank == SN_UNKNOWN_RANK || block.rank == SN_UNKNOWN_RANK) {
        return SNUG_OK;
    }
    SN_TRY(sn_check_count(infer, BLOCK_SHAPE, sizes.rank, "block_shape"));
    SN_TRY(sn_check_result_rank(sizes.rank + 2));
    sn_type image = behind_two_axes(&sizes);
    sn_type kernel = behind_two_axes(&block);
    sn_dim blocks = 0;
    SN_TRY(count_blocks(infer, &image, &kernel, &blocks));
    SN_TRY(SN_EXPECT(infer, 0, "input", input[0], input[1], blocks));
    image.dims[0] = input[0];
    SN_TRY(sn_divide_evenly(infer, input[1], sn_dim_product(infer->dims, block.dims, block.rank),
                            "the size of a block", &image.dims[1]));
    sn_copy_shape(&infer->outputs[0], &image);
    return SNUG_OK;
}

static snug_status run_columns(const sn_call *call) {
    sn_column_args args = {.output = call->outputs[0], .input = call->inputs[0]};
    sn_list block = sn_call_list(call, BLOCK_SHAPE);
    sn_tensor kernel = {.rank = args.output.rank, .dims = {1, 1}};
    memcpy(kernel.dims + 2, block.items, (size_t)block.count * sizeof(int64_t));
    args.window = sn_node_window(call->node, &args.output, &kernel);
    const sn_window *window = &args.window;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t padded =
            args.output.dims[axis + 2] + window->pads_begin[axis] + window->pads_end[axis];
        int64_t extent = (window->kernel[axis] - 1) * window->dilations[axis] + 1;
        args.blocks[axis] = (padded - extent) / window->strides[axis] + 1;
    }
    return SN_LAUNCH(call, column, &args, sn_tensor_count(&args.output));
}

static const sn_op column_to_image = {
    .name = "Col2Im",
    .attributes = "dilations:I pads:I strides:I",
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(IMAGE_SHAPE) | SN_INPUT(BLOCK_SHAPE),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = column_shapes,
    .run = run_columns,
};

/* ---- DeformConv ---- */

enum {
    WEIGHTS = 1,
    OFFSETS,
    BIAS,
    MASK
};

static snug_status deform_shapes(const sn_infer *infer) {
    const sn_type *weights = &infer->inputs[WEIGHTS].type;
    SN_TRY(sn_infer_window(infer, weights));
    sn_type expected = infer->inputs[0].type;
    sn_dim groups = sn_node_int(infer->node, "group", 1);
    sn_dim offset_groups = sn_dim_number(sn_node_int(infer->node, "offset_group", 1));
    sn_dim share = 0;
    expected.dims[1] = sn_dim_mul(infer->dims, weights->dims[1], groups);
    SN_TRY(sn_expect_dims(infer, 0, "X", expected.rank, expected.dims));
    SN_TRY(sn_divide_evenly(infer, weights->dims[0], groups, "group", &share));
    SN_TRY(sn_divide_evenly(infer, expected.dims[1], offset_groups, "offset_group", &share));
    SN_TRY(SN_EXPECT(infer, BIAS, "B", weights->dims[0]));
    infer->outputs[0].dims[1] = weights->dims[0];

    int spatial = weights->rank - 2;
    expected = infer->outputs[0];
    sn_dim taps = sn_dim_product(infer->dims, weights->dims + 2, spatial);
    expected.dims[1] = sn_dim_mul(infer->dims, offset_groups, taps);
    SN_TRY(sn_expect_dims(infer, MASK, "mask", expected.rank, expected.dims));
    expected.dims[1] = sn_dim_mul(infer->dims, expected.dims[1], spatial);
    return sn_expect_dims(infer, OFFSETS, "offset", expected.rank, expected.dims);
}

static snug_status run_deform(const sn_call *call) {
    sn_deform_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .weights = call->inputs[WEIGHTS],
        .offsets = call->inputs[OFFSETS],
        .bias = sn_input_or_absent(call, BIAS),
        .mask = sn_input_or_absent(call, MASK),
        .window = sn_node_window(call->node, &call->inputs[0], &call->inputs[WEIGHTS]),
        .offset_groups = sn_node_int(call->node, "offset_group", 1),
    };
    return SN_LAUNCH(call, deform, &args, sn_tensor_count(&args.output));
}

static const sn_op deformable_convolution = {
    .name = "DeformConv",
    .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
    .min_inputs = 3,
    .max_inputs = 5,
    .max_outputs = 1,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = deform_shapes,
    .run = run_deform,
};

/* ---- AffineGrid ---- */

static snug_status affine_grid_shapes(const sn_infer *infer) {
    sn_type size = {.rank = SN_UNKNOWN_RANK};
    SN_TRY(sn_read_shape(infer, 1, &size));
    if (size.rank == SN_UNKNOWN_RANK) {
        return SNUG_OK;
    }
    if (size.rank != 4 && size.rank != 5) {
        return sn_reject("'size' has %d entries, expected 4 or 5", size.rank);
    }
    int spatial = size.rank - 2;
    SN_TRY(SN_EXPECT(infer, 0, "theta", size.dims[0], spatial, spatial + 1));
    memmove(size.dims + 1, size.dims + 2, (size_t)spatial * sizeof(sn_dim));
    size.dims[0] = infer->inputs[0].type.dims[0];
    size.dims[spatial + 1] = spatial;
    sn_copy_shape(&infer->outputs[0], &size);
    return SNUG_OK;
}

static snug_status run_affine_grid(const sn_call *call) {
    sn_affine_grid_args args = {call->outputs[0], call->inputs[0],
                                sn_node_int(call->node, "align_corners", 0) != 0};
    return SN_LAUNCH(call, affine_grid, &args, sn_tensor_count(&args.output));
}

static const sn_op affine_grid = {
    .name = "AffineGrid",
    .attributes = "align_corners:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = affine_grid_shapes,
    .run = run_affine_grid,
};

const sn_op *const sn_spatial_ops[] = {&affine_grid, &column_to_image, &deformable_convolution,
                                       NULL};
