/* A network's first convolution takes in the MaxPool and the quantiser after it, and so never
 * writes its large result. */
#include "ops/conv/stem.h"

#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "ops/quantize/layer.h"
#include "passes/fuse/fuse.h"
#include "passes/quantize/coders.h"

#define LARGEST_POOL 3

/* The stem that makes the node's one input, if nothing else reads that. */
static sn_node *stem_before(const sn_node *node) {
    if (node->input_count != 1 || node->output_count != 1 ||
        sn_value_sole_user(node->inputs[0]) == NULL) {
        return NULL;
    }
    sn_node *producer = node->inputs[0]->producer;
    return sn_node_is(producer, sn_stem_op.name) || sn_is_simple_stem(producer) ? producer : NULL;
}

/* Its windows touch or share one row, and none holds only padding. */
static bool is_small_pool(const sn_node *pool) {
    bool is_small = sn_node_is(pool, "MaxPool");
    for (size_t axis = 0; is_small && axis < 2; axis++) {
        int64_t size = sn_node_int_at(pool, "kernel_shape", axis, 0);
        int64_t shared = size - sn_node_int_at(pool, "strides", axis, 1);
        is_small =
            size <= LARGEST_POOL && (shared == 0 || shared == 1) &&
            sn_node_int_at(pool, "dilations", axis, 1) == 1 &&
            sn_node_int_at(pool, "pads", axis, 0) + sn_node_int_at(pool, "pads", 2 + axis, 0) <
                size;
    }
    return is_small;
}

/* The kernel activates only the maxima. */
static bool keeps_order(sn_activation activation) {
    sn_code code = activation.code;
    bool has_slope = code == SN_CODE_LEAKY_RELU || code == SN_CODE_HARD_SIGMOID;
    return has_slope ? activation.b >= 0
                     : code == SN_CODE_NONE || code == SN_CODE_RELU || code == SN_CODE_CLIP ||
                           code == SN_CODE_SIGMOID || code == SN_CODE_TANH;
}

static snug_status take_pool(sn_node *stem, const sn_node *pool) {
    static const char *const names[] = {
        SN_STEM_POOL_PREFIX "auto_pad",  SN_STEM_POOL_PREFIX "kernel_shape",
        SN_STEM_POOL_PREFIX "pads",      SN_STEM_POOL_PREFIX "strides",
        SN_STEM_POOL_PREFIX "ceil_mode", SN_STEM_POOL_PREFIX "may_overhang"};
    for (size_t i = 0; i < SN_COUNT_OF(names); i++) {
        const sn_attribute *at = sn_node_attribute(pool, names[i] + strlen(SN_STEM_POOL_PREFIX));
        SN_TRY(at != NULL ? sn_node_set_attribute(stem, names[i], at->kind, at->data, at->count)
                          : SNUG_OK);
    }
    return SNUG_OK;
}

/* Skips the conversions to float32, which change no number here. */
static const sn_instruction *operand_of(const sn_formula *formula, const sn_instruction *user,
                                        int which) {
    const sn_instruction *operand = &formula->instructions[user->operands[which]];
    bool widens = operand->code == SN_CODE_CAST && operand->dtype == SNUG_FLOAT32;
    return widens ? operand_of(formula, operand, 0) : operand;
}

/* NaN unless the operand is a constant. */
static double number_in(const sn_formula *formula, const sn_instruction *user, int which) {
    const sn_instruction *operand = operand_of(formula, user, which);
    if (operand->code != SN_CODE_CONSTANT) {
        return NAN;
    }
    return sn_dtype_is_real(operand->dtype) ? operand->real : (double)operand->integer;
}

/* By now a QuantizeLinear is the formula byte(clip(round(x / scale) + zero)). */
static sn_coding formula_coding(const sn_formula *formula) {
    const sn_instruction *at = &formula->instructions[formula->count - 1];
    if (at->code != SN_CODE_CAST || !sn_dtype_is_byte(at->dtype)) {
        return (sn_coding){0};
    }
    sn_code_format format = at->dtype == SNUG_INT8 ? SN_FORMAT_INT8 : SN_FORMAT_UINT8;
    double lowest = sn_lowest_code(format);
    at = operand_of(formula, at, 0);
    if (at->code != SN_CODE_CLIP || number_in(formula, at, 1) != lowest ||
        number_in(formula, at, 2) != lowest + UINT8_MAX) {
        return (sn_coding){0};
    }
    at = operand_of(formula, at, 0);
    double zero = 0;
    if (at->code == SN_CODE_ADD) {
        zero = number_in(formula, at, 1);
        at = operand_of(formula, at, 0);
    }
    if (at->code != SN_CODE_ROUND || zero != rint(zero) || zero < lowest ||
        zero > lowest + UINT8_MAX) {
        return (sn_coding){0};
    }
    at = operand_of(formula, at, 0);
    bool divides = at->code == SN_CODE_DIV && operand_of(formula, at, 0)->code == SN_CODE_INPUT;
    double scale = divides ? number_in(formula, at, 1) : 0;
    return scale >= SN_SMALLEST_SCALE && scale <= SN_LARGEST_SCALE
               ? (sn_coding){format, (float)scale, (int32_t)zero}
               : (sn_coding){0};
}

static snug_status read_coding(const sn_node *node, sn_coding *coding) {
    if (!sn_node_is(node, sn_pointwise_op.name)) {
        *coding = sn_quantizer_coding(node);
        return SNUG_OK;
    }
    sn_formula formula;
    SN_TRY(sn_node_formula(node, &formula));
    *coding = formula_coding(&formula);
    return SNUG_OK;
}

/* A coding keeps the order of numbers, so it does not matter whether the pool comes after it. */
static snug_status join_stem(sn_node *node, void *user) {
    (void)user;
    sn_node *stem = stem_before(node);
    if (stem == NULL) {
        return SNUG_OK;
    }
    sn_coding coding = {0};
    sn_code_format present = sn_stem_coding(stem).format;
    SN_TRY(present == SN_FORMAT_NONE ? read_coding(node, &coding) : SNUG_OK);
    bool pools = is_small_pool(node) && !sn_stem_has_pool(stem) && present != SN_FORMAT_FP8 &&
                 keeps_order(sn_node_activation(stem));
    if (!pools && coding.format == SN_FORMAT_NONE) {
        return SNUG_OK;
    }
    stem->op = &sn_stem_op;
    stem->input_count = SN_MIN(stem->input_count, SN_BIAS_INPUT + 1);
    SN_TRY(pools ? take_pool(stem, node) : sn_node_set_coding(stem, "output", coding));
    return sn_node_supersede(stem, node->outputs[0]);
}

snug_status sn_fuse_stems(sn_model *model, const sn_pass_options *options) {
    return options->saves_launches ? sn_visit_nodes(model, join_stem, NULL) : SNUG_OK;
}
