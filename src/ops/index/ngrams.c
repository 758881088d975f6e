/* CountGrams: how often each n-gram of a pool occurs in each row of tokens. Only import makes it,
 * and vouches for the table of n-grams. */
#include "ops/elements.h"
#include "ops/expect.h"

enum {
    TOKENS,
    POOL,
    GRAMS,
    WEIGHTS,
};

static snug_status count_grams_dtypes(const sn_infer *infer) {
    snug_dtype dtype = infer->inputs[TOKENS].type.dtype;
    if (dtype != SNUG_INT32 && dtype != SNUG_INT64) {
        return sn_reject("input 0 is %s, expected int32 or int64", snug_dtype_name(dtype));
    }
    infer->outputs[0].dtype = SNUG_FLOAT32;
    return SNUG_OK;
}

static snug_status count_grams_shapes(const sn_infer *infer) {
    const sn_type *tokens = &infer->inputs[TOKENS].type;
    if (tokens->rank != 1 && tokens->rank != 2) {
        return sn_reject("input 0 has rank %d, expected 1 or 2", tokens->rank);
    }
    sn_copy_shape(&infer->outputs[0], tokens);
    infer->outputs[0].dims[tokens->rank - 1] = sn_node_int(infer->node, "columns", 0);
    return SNUG_OK;
}

static sn_tensor as_rows(sn_tensor tensor) {
    if (tensor.rank == 1) {
        tensor.rank = 2;
        tensor.dims[1] = tensor.dims[0];
        tensor.strides[1] = tensor.strides[0];
        tensor.dims[0] = 1;
    }
    return tensor;
}

static snug_status count_grams_run(const sn_call *call) {
    sn_count_grams_args args = {
        .output = as_rows(call->outputs[0]),
        .tokens = as_rows(call->inputs[TOKENS]),
        .pool = call->inputs[POOL],
        .grams = call->inputs[GRAMS],
        .weights = sn_input_or_absent(call, WEIGHTS),
        .once = sn_node_int(call->node, "once", 0) != 0,
        .most_skipped = sn_node_int(call->node, "most_skipped", 0),
    };
    return SN_LAUNCH(call, count_grams, &args, sn_tensor_count(&args.output));
}

const sn_op sn_count_grams_op = {
    .name = "CountGrams",
    .attributes = "columns:i most_skipped:i once:i",
    .min_inputs = 3,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = count_grams_dtypes,
    .infer_shapes = count_grams_shapes,
    .run = count_grams_run,
};
