/* Mixed precision: decides which nodes may give 16-bit results under fp16 and bf16.
 *
 * The gain lies in the layers (convolutions and GEMMs) and in the activations between
 * them. What comes before the first layer or after the last keeps its type, and so does the
 * arithmetic on pixels, boxes and probabilities there. Between the layers, two kinds of result
 * keep theirs too: those that become positions or sizes, and those that may pass the range of
 * float16, such as the squares and sums of a normalisation that is written out.
 *
 * A GEMM of two activations is such a sum too, since no trained weights keep it in range. It stays
 * in float32 if it runs over many terms, or if its result is divided or multiplied again, as in
 * linear attention. A Softmax's weights cannot make it grow, so ordinary attention is narrowed. */
#include <math.h>

#include "ops/element.h"
#include "ops/elementwise/pointwise.h"
#include "ops/quantize/layer.h"
#include "passes/edit.h"
#include "passes/mixed_precision.h"

#define LARGEST_FLOAT16 65504.0

/* From this many terms on, a sum of ordinary activations may pass that. */
#define LONG_SUM 1024

/* What is known of a value. */
enum {
    AFTER_LAYER = 1 << 0,  /* or taken from a table of weights */
    BEFORE_LAYER = 1 << 1, /* it leads to one */
    LARGE = 1 << 2,        /* it may not fit float16 */
    EXACT = 1 << 3,        /* it leads to a position or a size */
    SUMMED = 1 << 4,       /* it is a sum that has no bound, and nothing has scaled it back yet */
    UNIT = 1 << 5,         /* its rows have a length of at most 1 */
    COMPOUNDED = 1 << 6,   /* it leads to a quotient, or a GEMM, of two activations */
};

typedef uint8_t findings;

static bool is_layer(const sn_node *node) {
    return sn_op_is_layer(node->op);
}

static bool is_normalisation(const sn_node *node) {
    return node->op->precision == SN_PRECISION_NORM || node->op->precision == SN_PRECISION_UNIT;
}

static bool is_sum(const sn_node *node) {
    return node->op->precision == SN_PRECISION_SUM;
}

static bool exceeds(double number, double limit) {
    return fabs(number) > limit && isfinite(number);
}

static bool constant_exceeds(const sn_value *value, double limit) {
    const sn_tensor tensor = sn_constant_tensor(value);
    int64_t count = sn_type_count(&value->type);
    const float *floats = tensor.data;
    for (int64_t i = 0; i < count; i++) {
        if (exceeds(tensor.dtype == SNUG_FLOAT32 ? floats[i] : sn_load_real(&tensor, i), limit)) {
            return true;
        }
    }
    return false;
}

static bool is_large(const sn_value *value, const findings *known) {
    if (value->data == NULL || !sn_dtype_is_real(value->type.dtype)) {
        return (known[value->id] & LARGE) != 0;
    }
    return constant_exceeds(value, LARGEST_FLOAT16);
}

static bool gives_large(const sn_formula *formula, int at, const bool *large) {
    const sn_instruction *instruction = &formula->instructions[at];
    const uint8_t *operands = instruction->operands;
    switch (instruction->code) {
    case SN_CODE_CONSTANT:
        return sn_dtype_is_real((snug_dtype)instruction->dtype) &&
               exceeds(instruction->real, LARGEST_FLOAT16);
    case SN_CODE_EXP:
    case SN_CODE_EXPM1:
    case SN_CODE_POW:
    case SN_CODE_SINH:
    case SN_CODE_COSH:
        return true;
    case SN_CODE_MUL:
        return operands[0] == operands[1] || large[operands[0]] || large[operands[1]];
    case SN_CODE_DIV:
        return large[operands[0]] || formula->instructions[operands[0]].code == SN_CODE_CONSTANT;
    case SN_CODE_CAST:
        return large[operands[0]] || snug_dtype_size(sn_formula_dtype(formula, operands[0])) > 4;
    case SN_CODE_CLIP:
    case SN_CODE_SELECT:
        return large[operands[1]] || large[operands[2]];
    case SN_CODE_SIGMOID:
    case SN_CODE_HARD_SIGMOID:
    case SN_CODE_TANH:
    case SN_CODE_ERF:
    case SN_CODE_LOG:
    case SN_CODE_LOG1P:
    case SN_CODE_SIN:
    case SN_CODE_COS:
        return false;
    default:
        return large[operands[0]] ||
               (sn_code_arity((sn_code)instruction->code) > 1 && large[operands[1]]);
    }
}

static bool formula_is_large(const sn_node *node, const sn_formula *formula,
                             const findings *known) {
    bool large[SN_FORMULA_MAX_INSTRUCTIONS] = {false};
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *instruction = &formula->instructions[i];
        large[i] = instruction->code == SN_CODE_INPUT
                       ? is_large(node->inputs[instruction->operands[0]], known)
                       : gives_large(formula, i, large);
    }
    return large[formula->count - 1];
}

/* Whether the formula rounds its inputs or takes them as angles, which small errors upset.
 * One that gives bytes is a quantiser, whose own rounding is far coarser than that of 16 bits. */
static bool formula_is_exacting(const sn_formula *formula) {
    if (sn_dtype_is_byte(sn_formula_dtype(formula, formula->count - 1))) {
        return false;
    }
    for (int i = 0; i < formula->count; i++) {
        sn_code code = (sn_code)formula->instructions[i].code;
        bool truncates = code == SN_CODE_CAST && sn_dtype_is_integer(sn_formula_dtype(formula, i));
        if (truncates || code == SN_CODE_FLOOR || code == SN_CODE_CEIL || code == SN_CODE_ROUND ||
            code == SN_CODE_FMOD || code == SN_CODE_SIN || code == SN_CODE_COS) {
            return true;
        }
    }
    return false;
}

static bool reads_elements(const sn_node *node, int input) {
    return node->inputs[input] != NULL && !(node->op->flags & SN_OP_SHAPE_ONLY);
}

static bool reads_positions(const sn_node *node, int input) {
    return sn_inputs_include(node->op->position_inputs, input);
}

/* False for coordinates and indices, whose sizes say nothing of the result's. */
static bool reads_numbers(const sn_node *node, int input) {
    bool steers = node->op->emit == NULL && !sn_dtype_is_real(node->inputs[input]->type.dtype);
    return !steers && !reads_positions(node, input);
}

static bool is_activation(const sn_value *value) {
    return !value->is_constant && !value->on_host;
}

static bool multiplies_activations(const sn_node *node) {
    return node->op->precision == SN_PRECISION_GEMM && is_activation(node->inputs[0]) &&
           is_activation(node->inputs[1]);
}

static bool is_long(sn_dim terms) {
    return !sn_dim_known(terms) || terms >= LONG_SUM;
}

/* For a reduction or a running sum. */
static bool sums_many(const sn_node *node) {
    const sn_type *input = &node->inputs[0]->type;
    const sn_type *output = &node->outputs[0]->type;
    if (input->rank == SN_UNKNOWN_RANK || output->rank == SN_UNKNOWN_RANK) {
        return true;
    }
    sn_dims *dims = node->graph->model->dims;
    return is_long(sn_dim_floor_div(dims, sn_dim_product(dims, input->dims, input->rank),
                                    sn_dim_product(dims, output->dims, output->rank)));
}

static bool is_unbounded_gemm(const sn_node *node, const findings *known) {
    if (!multiplies_activations(node)) {
        return false;
    }
    const sn_type *left = &node->inputs[0]->type;
    findings factors = known[node->inputs[0]->id] | known[node->inputs[1]->id];
    bool grows = (known[node->outputs[0]->id] & COMPOUNDED) ||
                 (left->rank > 0 && is_long(left->dims[left->rank - 1]));
    return (factors & SUMMED) || (grows && !(factors & UNIT));
}

static findings findings_from_inputs(const sn_node *node, const findings *known) {
    bool table = (node->op->flags & SN_OP_MOVES) && node->inputs[0]->is_constant &&
                 sn_dtype_is_real(node->inputs[0]->type.dtype);
    bool keeps_rows = (node->op->flags & SN_OP_MOVES) || node->op->emit != NULL;
    findings found = table ? AFTER_LAYER : 0;
    for (int i = 0; i < node->input_count; i++) {
        if (reads_elements(node, i) && !sn_op_reads_on_host(node->op, i)) {
            findings own = known[node->inputs[i]->id];
            found |= own & (AFTER_LAYER | (keeps_rows ? UNIT : 0));
            found |= reads_numbers(node, i) ? own & SUMMED : 0;
            bool inherits = node->op->emit == NULL && reads_numbers(node, i);
            found |= inherits && is_large(node->inputs[i], known) ? LARGE : 0;
        }
    }
    if (is_normalisation(node)) {
        return (found & AFTER_LAYER) | (node->op->precision == SN_PRECISION_UNIT ? UNIT : 0);
    }
    return is_sum(node) ? found | LARGE | (sums_many(node) ? SUMMED : 0) : found;
}

static findings findings_of_layer(const sn_node *node, const findings *known) {
    if (is_unbounded_gemm(node, known)) {
        return AFTER_LAYER | LARGE | SUMMED;
    }
    return AFTER_LAYER | (known[node->inputs[0]->id] & SUMMED ? LARGE : 0);
}

static bool formula_has(const sn_formula *formula, sn_code code) {
    for (int i = 0; i < formula->count; i++) {
        if (formula->instructions[i].code == code) {
            return true;
        }
    }
    return false;
}

static snug_status look_forwards(const sn_node *node, findings *known) {
    findings found =
        is_layer(node) ? findings_of_layer(node, known) : findings_from_inputs(node, known);
    if (node->op->emit != NULL) {
        sn_formula formula;
        SN_TRY(sn_node_formula(node, &formula));
        bool large = formula_is_large(node, &formula, known);
        bool scales_back = formula_has(&formula, SN_CODE_DIV) || formula_has(&formula, SN_CODE_POW);
        found |= large ? LARGE : 0;
        found &= large && !scales_back ? ~0 : ~SUMMED;
    }
    for (int i = 0; i < node->output_count; i++) {
        known[node->outputs[i]->id] = found;
    }
    return SNUG_OK;
}

/* Whether the formula divides by something that it computes from an activation. */
static bool divides_by_activation(const sn_node *node, const sn_formula *formula) {
    bool varies[SN_FORMULA_MAX_INSTRUCTIONS] = {false};
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *instruction = &formula->instructions[i];
        const uint8_t *operands = instruction->operands;
        if (instruction->code == SN_CODE_DIV && varies[operands[1]]) {
            return true;
        }
        varies[i] = instruction->code == SN_CODE_INPUT && is_activation(node->inputs[operands[0]]);
        for (int k = 0; k < sn_code_arity((sn_code)instruction->code); k++) {
            varies[i] |= varies[operands[k]];
        }
    }
    return false;
}

/* Goes backwards before the two main walks, and leaves its finding for look_forwards to read. */
static snug_status find_compounded(const sn_node *node, findings *known) {
    bool compounded = multiplies_activations(node);
    for (int i = 0; !is_layer(node) && !is_normalisation(node) && i < node->output_count; i++) {
        compounded |= (known[node->outputs[i]->id] & COMPOUNDED) != 0;
    }
    if (node->op->emit != NULL) {
        sn_formula formula;
        SN_TRY(sn_node_formula(node, &formula));
        compounded |= divides_by_activation(node, &formula);
    }
    for (int i = 0; compounded && i < node->input_count; i++) {
        if (reads_elements(node, i)) {
            known[node->inputs[i]->id] |= COMPOUNDED;
        }
    }
    return SNUG_OK;
}

/* A GEMM with a side this short is geometry, such as a transform of points, not a layer. */
#define LONGEST_GEOMETRIC_SIDE 4

static bool is_geometry(const sn_node *node) {
    const sn_type *input = &node->inputs[0]->type;
    if (node->op->precision != SN_PRECISION_GEMM || input->rank < 1) {
        return false;
    }
    sn_dim depth = input->dims[input->rank - 1];
    return sn_dim_known(depth) && depth <= LONGEST_GEOMETRIC_SIDE;
}

/* A layer converts its weights, and a normalisation its input, though its result is small. */
static bool would_overflow(const sn_node *node, const findings *known) {
    if (is_normalisation(node)) {
        return is_large(node->inputs[0], known);
    }
    bool large = is_layer(node) && (known[node->outputs[0]->id] & LARGE);
    for (int i = 0; is_layer(node) && i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        bool converted = input != NULL && !sn_inputs_include(node->op->mask_inputs, i);
        large |= converted && input->is_constant && is_large(input, known);
    }
    return large;
}

/* A layer's bias is taken for anchors, in pixels, from this size on. */
#define SMALLEST_ANCHOR 16.0
#define FIRST_ADDEND 2

/* A layer may give offsets in 16 bits, but not coordinates that a fused addition makes of them. */
static bool adds_anchors(const sn_node *node, findings own) {
    bool adds = false;
    for (int i = FIRST_ADDEND; (own & EXACT) && i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        adds |= input != NULL && (input->data == NULL || constant_exceeds(input, SMALLEST_ANCHOR));
    }
    return adds && node->op->precision != SN_PRECISION_ATTENTION;
}

/* Attention and the normalisations compute in float32 within, which is all that a cast just before
 * one of them asks for. */
static bool is_fp32_in_file(const sn_node *node) {
    bool widens_itself = is_normalisation(node) || node->op->precision == SN_PRECISION_ATTENTION;
    return node->output_count > 0 && node->outputs[0]->fp32_in_file &&
           (!widens_itself || node->inputs[0]->fp32_in_file);
}

static snug_status look_backwards(sn_node *node, findings *known) {
    findings own = 0;
    for (int i = 0; i < node->output_count; i++) {
        own |= known[node->outputs[i]->id] & (AFTER_LAYER | BEFORE_LAYER | LARGE | EXACT);
    }
    bool weighs = is_layer(node) && !is_geometry(node);
    bool layer = weighs && !adds_anchors(node, own);
    findings wanted = AFTER_LAYER | BEFORE_LAYER;
    node->full_precision = node->fp32_required || node->on_host ||
                           (node->op->flags & SN_OP_CONTROL) ||
                           (!layer && (own != wanted || is_layer(node))) ||
                           would_overflow(node, known) || is_fp32_in_file(node);
    findings passed = layer ? BEFORE_LAYER : own & (BEFORE_LAYER | EXACT);
    if (node->op->emit != NULL) {
        sn_formula formula;
        SN_TRY(sn_node_formula(node, &formula));
        passed |= formula_is_exacting(&formula) ? EXACT : 0;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (reads_elements(node, i)) {
            bool exact = sn_op_reads_on_host(node->op, i) || reads_positions(node, i);
            findings own_share = weighs && i < FIRST_ADDEND ? BEFORE_LAYER : passed;
            known[node->inputs[i]->id] |= exact ? EXACT : own_share;
        }
    }
    return SNUG_OK;
}

static snug_status choose_in_graph(sn_graph *graph, void *known) {
    for (const sn_node *node = graph->last; node != NULL; node = node->previous) {
        SN_TRY(find_compounded(node, known));
    }
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY(look_forwards(node, known));
    }
    for (sn_node *node = graph->last; node != NULL; node = node->previous) {
        SN_TRY(look_backwards(node, known));
    }
    return SNUG_OK;
}

snug_status sn_choose_full_precision(sn_model *model) {
    findings *known = sn_alloc(model->values.count, sizeof *known);
    if (known == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = sn_visit_graphs(model, choose_in_graph, known);
    sn_free(known);
    return status;
}
