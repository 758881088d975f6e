/* Random operators, as a hash of a seed and each element's position. That is elementwise
 * arithmetic, so every device gives the same numbers, and gives them again in every run. */
#include <math.h>

#include "onnx/compose.h"
#include "onnx/tensor.h"

/* The bits of a hash that make one fraction. With the half that is added, float32 holds it. */
#define FRACTION_BITS 23

/* Words are signed, since the CPU has no vector loops for uint64. They wrap all the same. */
static sn_value *word(sn_onnx_draft *draft, uint64_t bits) {
    return sn_draft_constant(draft, SNUG_INT64, 0, &bits, 1);
}

static sn_value *shifted_down(sn_onnx_draft *draft, sn_value *words, uint64_t count) {
    words = SN_APPLY(draft, "BitShift", words, word(draft, count));
    sn_draft_with_string(draft, words, "direction", "RIGHT");
    return SN_APPLY(draft, "BitwiseAnd", words, word(draft, UINT64_MAX >> count));
}

static sn_value *stirred(sn_onnx_draft *draft, sn_value *words, uint64_t shift, uint64_t factor) {
    words = SN_APPLY(draft, "BitwiseXor", words, shifted_down(draft, words, shift));
    return SN_APPLY(draft, "Mul", words, word(draft, factor));
}

/* SplitMix64. Without a seed, each node has a stream of its own. */
static sn_value *hashes(sn_onnx_draft *draft, sn_value *shape) {
    uint32_t seed = draft->node->id;
    bool is_seeded = sn_node_attribute(draft->node, "seed") != NULL;
    if (is_seeded) {
        float given = sn_draft_take_float(draft, "seed", 0);
        memcpy(&seed, &given, sizeof seed);
    }
    sn_value *positions = sn_draft_range(draft, SN_APPLY(draft, "ReduceProd", shape));
    sn_value *words = sn_draft_reshape(draft, positions, shape);
    words = SN_APPLY(draft, "Add", words,
                     word(draft, ((uint64_t)seed << 32) + ((uint64_t)is_seeded << 31) + 1));
    words = SN_APPLY(draft, "Mul", words, word(draft, 0x9e3779b97f4a7c15));
    return stirred(
        draft,
        stirred(draft, stirred(draft, words, 30, 0xbf58476d1ce4e5b9), 27, 0x94d049bb133111eb), 31,
        1);
}

/* Strictly between 0 and 1. Each `index` takes other bits. */
static sn_value *fractions(sn_onnx_draft *draft, sn_value *words, uint64_t index) {
    words = SN_APPLY(draft, "BitwiseAnd", shifted_down(draft, words, 32 * index),
                     word(draft, (1u << FRACTION_BITS) - 1));
    sn_value *steps = SN_APPLY(draft, "Add", sn_draft_cast(draft, words, SNUG_FLOAT32),
                               sn_draft_float(draft, 0.5f));
    return sn_draft_scaled(draft, steps, 1.0f / (1u << FRACTION_BITS));
}

/* The shape is an attribute, or for the operators named Like, the input's. */
static snug_status start(sn_onnx_draft *draft, sn_value **words) {
    const sn_attribute *listed = sn_draft_take(draft, "shape", SN_ATTRIBUTE_INTS);
    SN_TRY(draft->status);
    SN_TRY(sn_draft_expect_inputs(draft, listed == NULL, listed == NULL));
    *words = hashes(draft, listed != NULL ? sn_draft_ints(draft, listed->data, listed->count)
                                          : SN_APPLY(draft, "Shape", draft->node->inputs[0]));
    return draft->status;
}

static snug_status finish(sn_onnx_draft *draft, sn_value *standard, float scale, float shift) {
    sn_value *result = SN_APPLY(draft, "Add", sn_draft_scaled(draft, standard, scale),
                                sn_draft_float(draft, shift));
    if (sn_node_attribute(draft->node, "dtype") == NULL && draft->node->input_count > 0) {
        return SN_FINISH(draft, SN_APPLY(draft, "CastLike", result, draft->node->inputs[0]));
    }
    snug_dtype dtype;
    SN_TRY(sn_onnx_dtype((uint64_t)sn_draft_take_int(draft, "dtype", SNUG_FLOAT32), &dtype));
    return SN_FINISH(draft, sn_draft_cast(draft, result, dtype));
}

snug_status sn_lower_random_uniform(sn_onnx_draft *draft) {
    sn_value *words = NULL;
    SN_TRY(start(draft, &words));
    float low = sn_draft_take_float(draft, "low", 0);
    float high = sn_draft_take_float(draft, "high", 1);
    return finish(draft, fractions(draft, words, 0), high - low, low);
}

/* The Box-Muller transform. */
snug_status sn_lower_random_normal(sn_onnx_draft *draft) {
    sn_value *words = NULL;
    SN_TRY(start(draft, &words));
    sn_value *logarithm = SN_APPLY(draft, "Log", fractions(draft, words, 0));
    sn_value *radius = SN_APPLY(draft, "Sqrt", sn_draft_scaled(draft, logarithm, -2));
    sn_value *angle = sn_draft_scaled(draft, fractions(draft, words, 1), 2 * (float)M_PI);
    sn_value *standard = SN_APPLY(draft, "Mul", radius, SN_APPLY(draft, "Cos", angle));
    float scale = sn_draft_take_float(draft, "scale", 1);
    return finish(draft, standard, scale, sn_draft_take_float(draft, "mean", 0));
}
