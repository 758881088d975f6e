/* RotaryEmbedding and TensorScatter, which place tokens. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"

enum {
    INPUT,
    COSINES,
    SINES,
    POSITIONS
};

static snug_status rotary_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, POSITIONS, "position_ids"));
    return sn_dtypes_real_but(infer, SN_INPUT(POSITIONS));
}

/* The size of a table's axis, which may be 1 to serve for all. */
static sn_dim all_or_one(const sn_infer *infer, int input, int axis, sn_dim size) {
    const sn_fact *fact = sn_infer_input(infer, input);
    return fact != NULL && fact->type.rank > axis && fact->type.dims[axis] == 1 ? 1 : size;
}

static snug_status check_tables(const sn_infer *infer, sn_dim batch, sn_dim length, sn_dim pairs) {
    const sn_type *cosines = &infer->inputs[COSINES].type;
    if (sn_infer_input(infer, POSITIONS) != NULL) {
        SN_TRY(SN_EXPECT(infer, POSITIONS, "position_ids", all_or_one(infer, POSITIONS, 0, batch),
                         length));
        SN_TRY(SN_EXPECT(infer, COSINES, "cos_cache", cosines->dims[0], pairs));
    } else {
        SN_TRY(SN_EXPECT(infer, COSINES, "cos_cache", all_or_one(infer, COSINES, 0, batch), length,
                         pairs));
    }
    return sn_expect_dims(infer, SINES, "sin_cache", cosines->rank, cosines->dims);
}

static snug_status rotary_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[INPUT].type;
    SN_TRY(sn_expect_rank(infer, INPUT, "X", input->rank == 3 ? 3 : 4));
    sn_dim width = input->dims[input->rank - 1];
    if (input->rank == 3) {
        sn_dim heads = sn_dim_number(sn_node_int(infer->node, "num_heads", 0));
        SN_TRY(sn_divide_evenly(infer, width, heads, "num_heads", &width));
    }
    sn_dim turned = sn_dim_number(sn_node_int(infer->node, "rotary_embedding_dim", 0));
    turned = turned != 0 ? turned : width;
    if (sn_dim_known(turned) &&
        (turned < 0 || turned % 2 != 0 || (sn_dim_known(width) && turned > width))) {
        return sn_reject("cannot rotate %" PRId64 " elements of each head of %s, expected an even "
                         "count that fits",
                         turned, SN_SHAPE_OF(input));
    }
    SN_TRY(check_tables(infer, input->dims[0], input->dims[input->rank - 2],
                        sn_dim_floor_div(infer->dims, turned, 2)));
    return sn_shapes_like_input(infer);
}

static sn_tensor for_every_sample(sn_tensor table) {
    table.strides[0] = table.dims[0] == 1 ? 0 : table.strides[0];
    return table;
}

static snug_status run_rotary(const sn_call *call) {
    int64_t heads = sn_node_int(call->node, "num_heads", 1);
    const sn_tensor *sines = &call->inputs[SINES];
    sn_rotary_args args = {
        .output = sn_tensor_by_heads(&call->outputs[0], heads),
        .input = sn_tensor_by_heads(&call->inputs[INPUT], heads),
        .cosines = for_every_sample(call->inputs[COSINES]),
        .sines = for_every_sample(*sines),
        .positions = for_every_sample(sn_input_or_absent(call, POSITIONS)),
        .fault = call->fault,
        .pairs = sines->dims[sines->rank - 1],
        .interleaved = sn_node_int(call->node, "interleaved", 0) != 0,
    };
    return SN_LAUNCH(call, rotary, &args, sn_tensor_count(&args.output));
}

const sn_op sn_rotary_embedding_op = {
    .name = "RotaryEmbedding",
    .attributes = "interleaved:i num_heads:i rotary_embedding_dim:i",
    .min_inputs = 3,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .infer_dtypes = rotary_dtypes,
    .infer_shapes = rotary_shapes,
    .run = run_rotary,
};

enum {
    CACHE,
    UPDATE,
    STARTS
};

static const char *const modes[] = {"linear", "circular", NULL};

static snug_status cache_dtypes(const sn_infer *infer) {
    int mode = 0;
    SN_TRY(sn_read_word(infer->node, "mode", modes, &mode));
    SN_TRY(sn_check_alike(infer, CACHE, UPDATE));
    SN_TRY(sn_check_integers(infer, STARTS, "write_indices"));
    return sn_dtypes_of_first(infer);
}

static snug_status cache_shapes(const sn_infer *infer) {
    sn_type expected = infer->inputs[CACHE].type;
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", -2), expected.rank, &axis));
    if (axis == 0) {
        return sn_reject("the axis is that of the batch");
    }
    SN_TRY(sn_expect_rank(infer, UPDATE, "update", expected.rank));
    sn_dim length = infer->inputs[UPDATE].type.dims[axis];
    if (!sn_dim_conflict(length, expected.dims[axis]) || length < expected.dims[axis]) {
        expected.dims[axis] = length;
    }
    SN_TRY(sn_expect_dims(infer, UPDATE, "update", expected.rank, expected.dims));
    SN_TRY(SN_EXPECT(infer, STARTS, "write_indices", expected.dims[0]));
    return sn_shapes_like_input(infer);
}

static snug_status run_cache_update(const sn_call *call) {
    sn_cache_update_args args = {
        .output = call->outputs[0],
        .cache = call->inputs[CACHE],
        .update = call->inputs[UPDATE],
        .starts = sn_input_or_absent(call, STARTS),
        .fault = call->fault,
        .axis = sn_node_axis(call->node, -2, call->outputs[0].rank),
        .circular = sn_node_word(call->node, "mode", modes) != 0,
    };
    return SN_LAUNCH(call, cache_update, &args, sn_tensor_count(&args.output));
}

const sn_op sn_tensor_scatter_op = {
    .name = "TensorScatter",
    .attributes = "axis:i mode:s",
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_CAN_FAULT,
    .infer_dtypes = cache_dtypes,
    .infer_shapes = cache_shapes,
    .run = run_cache_update,
};
