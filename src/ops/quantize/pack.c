/* Pack, Unpack and BitCast. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/walk.h"

#define CODE_ATTRIBUTES "axis:i bits:i group_size:i radix:i"

static snug_status read_code(const sn_node *node, snug_dtype words, sn_pack_args *args) {
    int64_t bits = sn_node_int(node, "bits", 0);
    int64_t radix = sn_node_int(node, "radix", 0);
    args->group = sn_node_int(node, "group_size", 0);
    if (bits >= 1 && bits <= 8 && radix == 0 && args->group == 0) {
        radix = (int64_t)1 << bits;
        args->group = 1;
    } else if (bits != 0 || radix < 2 || radix > 256 || args->group < 1) {
        return sn_reject("expected either bits from 1 to 8, or a radix from 2 to 256 and a "
                         "positive group_size");
    }
    int64_t numbers = 1;
    for (int64_t digit = 0; digit < args->group; digit++) {
        if (__builtin_mul_overflow(numbers, radix, &numbers)) {
            return sn_reject("a group of %" PRId64 " codes does not fit in 63 bits", args->group);
        }
    }
    if (words != SNUG_UINT8 && words != SNUG_UINT32) {
        return sn_reject("the words are %s, expected uint8 or uint32", snug_dtype_name(words));
    }
    args->radix = (uint64_t)radix;
    args->width = 64 - __builtin_clzll((uint64_t)numbers - 1);
    args->word_bits = 8 * (int)snug_dtype_size(words);
    return SNUG_OK;
}

/* Gives output 0 the shape of input 0, and counts the words that hold `count` codes. */
static snug_status count_words(const sn_infer *infer, snug_dtype dtype, sn_dim count,
                               sn_dim *words) {
    sn_pack_args code;
    SN_TRY(read_code(infer->node, dtype, &code));
    sn_dim groups = sn_dim_ceil_div(infer->dims, count, code.group);
    *words =
        sn_dim_ceil_div(infer->dims, sn_dim_mul(infer->dims, groups, code.width), code.word_bits);
    return sn_shapes_like_input(infer);
}

static snug_status read_axis(const sn_infer *infer, int *axis) {
    return sn_resolve_axis(sn_node_int(infer->node, "axis", -1), infer->inputs[0].type.rank, axis);
}

static snug_status pack_dtypes(const sn_infer *infer) {
    if (infer->inputs[0].type.dtype != SNUG_UINT8) {
        return sn_reject("the codes are %s, expected uint8",
                         snug_dtype_name(infer->inputs[0].type.dtype));
    }
    return sn_read_dtype(infer->node, "output_type", SNUG_UINT8, &infer->outputs[0].dtype);
}

static snug_status pack_shapes(const sn_infer *infer) {
    int axis = 0;
    sn_dim words = 0;
    SN_TRY(read_axis(infer, &axis));
    SN_TRY(count_words(infer, infer->outputs[0].dtype, infer->inputs[0].type.dims[axis], &words));
    infer->outputs[0].dims[axis] = words;
    return SNUG_OK;
}

static snug_status unpack_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = SNUG_UINT8;
    return SNUG_OK;
}

static snug_status unpack_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis = 0;
    sn_dim count = 0;
    sn_dim words = 0;
    SN_TRY(read_axis(infer, &axis));
    SN_TRY(sn_read_size(infer, 1, "count", 0, &count));
    SN_TRY(count_words(infer, input->dtype, count, &words));
    if (sn_dim_conflict(input->dims[axis], words)) {
        return sn_reject("%" PRId64 " codes take %" PRId64 " words, but the input is %s", count,
                         words, SN_SHAPE_OF(input));
    }
    infer->outputs[0].dims[axis] = count;
    return SNUG_OK;
}

static snug_status run_packing(const sn_call *call) {
    bool packs = sn_node_is(call->node, "Pack");
    const sn_tensor *output = &call->outputs[0];
    sn_pack_args args = {.codes = packs ? call->inputs[0] : *output,
                         .words = packs ? *output : call->inputs[0],
                         .axis = sn_node_axis(call->node, -1, output->rank)};
    SN_TRY(read_code(call->node, args.words.dtype, &args));
    return packs ? SN_LAUNCH(call, pack, &args, sn_tensor_count(output))
                 : SN_LAUNCH(call, unpack, &args, sn_tensor_count(output));
}

static snug_status bit_cast_dtypes(const sn_infer *infer) {
    snug_dtype from = infer->inputs[0].type.dtype;
    snug_dtype *to = &infer->outputs[0].dtype;
    SN_TRY(sn_read_dtype(infer->node, "to", SNUG_DTYPE_NONE, to));
    if (snug_dtype_size(from) != snug_dtype_size(*to)) {
        return sn_reject("%s and %s differ in width", snug_dtype_name(from), snug_dtype_name(*to));
    }
    return SNUG_OK;
}

static snug_status run_bit_cast(const sn_call *call) {
    static const snug_dtype by_size[] = {
        [1] = SNUG_UINT8, [2] = SNUG_UINT16, [4] = SNUG_UINT32, [8] = SNUG_UINT64};
    sn_tensor to = call->outputs[0];
    sn_tensor from = call->inputs[0];
    to.dtype = from.dtype = by_size[snug_dtype_size(to.dtype)];
    return sn_launch_copy(call, &to, &from);
}

const sn_op sn_pack_op = {
    .name = "Pack",
    .attributes = CODE_ATTRIBUTES " output_type:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .infer_dtypes = pack_dtypes,
    .infer_shapes = pack_shapes,
    .run = run_packing,
};

const sn_op sn_unpack_op = {
    .name = "Unpack",
    .attributes = CODE_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = unpack_dtypes,
    .infer_shapes = unpack_shapes,
    .run = run_packing,
};

const sn_op sn_bit_cast_op = {
    .name = "BitCast",
    .attributes = "to:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .precision = SN_PRECISION_BITS,
    .infer_dtypes = bit_cast_dtypes,
    .infer_shapes = sn_shapes_like_input,
    .run = run_bit_cast,
};
