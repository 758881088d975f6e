/* NonZero marks and counts the elements; ListNonZero then writes out where they are. */
#include "ops/elements.h"
#include "ops/select/select.h"

/* ListNonZero takes NonZero's outputs, and then the shape of its input. */
#define SHAPE SN_NONZERO_OUTPUTS

static snug_status nonzero_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_int64(infer));
    infer->outputs[SN_NONZERO_MARKS].dtype = SNUG_UINT32;
    return SNUG_OK;
}

static snug_status nonzero_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_dim length = sn_dim_product(infer->dims, input->dims, input->rank);
    sn_dim tiles = sn_dim_ceil_div(infer->dims, length, SN_TILE_BITS);
    const sn_dim sizes[] = {1, sn_dim_mul(infer->dims, tiles, SN_TILE_WORDS), tiles};
    for (int i = 0; i < SN_NONZERO_OUTPUTS; i++) {
        infer->outputs[i].rank = 1;
        infer->outputs[i].dims[0] = sizes[i];
    }
    return SNUG_OK;
}

static snug_status nonzero_run(const sn_call *call) {
    const sn_tensor *starts = sn_call_output(call, SN_NONZERO_STARTS);
    int64_t length = sn_tensor_count(&call->inputs[0]);
    int64_t tiles = (length + SN_TILE_BITS - 1) / SN_TILE_BITS;
    sn_mark_nonzero_args args = {
        .input = call->inputs[0],
        .length = length,
        .marks = starts != NULL ? call->outputs[SN_NONZERO_MARKS].data : NULL,
        .counts = starts != NULL ? starts->data : call->workspace,
    };
    SN_TRY(SN_LAUNCH(call, mark_nonzero, &args, tiles));
    return sn_launch_total(call, args.counts, tiles);
}

/* Where a model uses only the result's shape, the count is all that is left of it. */
static size_t nonzero_workspace(const sn_call *call) {
    size_t tiles = (size_t)sn_tensor_count(&call->inputs[0]) / SN_TILE_BITS + 1;
    return sn_call_output(call, SN_NONZERO_STARTS) != NULL ? 0 : tiles * sizeof(int64_t);
}

const sn_op sn_nonzero_op = {
    .name = "NonZero",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = SN_NONZERO_OUTPUTS,
    .infer_dtypes = nonzero_dtypes,
    .infer_shapes = nonzero_shapes,
    .run = nonzero_run,
    .workspace = nonzero_workspace,
};

static snug_status list_nonzero_shapes(const sn_infer *infer) {
    sn_list count;
    SN_TRY(sn_infer_list(infer, SN_NONZERO_COUNT, &count));
    sn_type *output = &infer->outputs[0];
    output->rank = 2;
    output->dims[0] = infer->inputs[SHAPE].type.dims[0];
    output->dims[1] = count.count == 1 ? count.items[0] : sn_dim_unknown(infer->dims);
    return SNUG_OK;
}

static snug_status list_nonzero_run(const sn_call *call) {
    const sn_tensor *marks = &call->inputs[SN_NONZERO_MARKS];
    sn_list_nonzero_args args = {
        .output = call->outputs[0],
        .marks = marks->data,
        .starts = call->inputs[SN_NONZERO_STARTS].data,
    };
    sn_list shape = sn_call_list(call, SHAPE);
    memcpy(args.dims, shape.items, sizeof args.dims);
    return SN_LAUNCH(call, list_nonzero, &args, marks->dims[0]);
}

const sn_op sn_list_nonzero_op = {
    .name = "ListNonZero",
    .attributes = "",
    .min_inputs = SHAPE + 1,
    .max_inputs = SHAPE + 1,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .host_inputs = SN_INPUT(SN_NONZERO_COUNT) | SN_INPUT(SHAPE),
    .infer_shapes = list_nonzero_shapes,
    .run = list_nonzero_run,
};
