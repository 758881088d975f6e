/* Col2Im. */
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/expect.h"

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

const sn_op sn_col2im_op = {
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
