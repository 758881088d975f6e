/* Finds the runs of instructions that QuantizeLinear and DequantizeLinear emit for bytes, and makes
 * each of them one instruction. */
#include "backend/cpu/kernels/pointwise.h"
#include "ops/elementwise/pointwise.h"
#include "ops/quantize/layer.h"

/* The register of a zero point that was left out. */
#define NO_ZERO_POINT SN_FORMULA_MAX_INSTRUCTIONS

typedef struct joiner {
    const sn_node *node;
    sn_formula formula;
} joiner;

int sn_pointwise_arity(int code) {
    return code >= SN_CODE_QUANTIZE ? 3 : sn_code_arity(code);
}

static const sn_instruction *operand(const sn_formula *formula, const sn_instruction *instruction,
                                     int index) {
    static const sn_instruction zero = {.code = SN_CODE_CONSTANT, .dtype = SNUG_FLOAT32};
    int reg = instruction->operands[index];
    return reg == NO_ZERO_POINT ? &zero : &formula->instructions[reg];
}

static bool is_float(const sn_instruction *instruction, sn_code code) {
    return instruction->code == code && instruction->dtype == SNUG_FLOAT32;
}

static bool is_number(const sn_instruction *instruction, double number) {
    return is_float(instruction, SN_CODE_CONSTANT) && instruction->real == number;
}

static bool is_single_input(const joiner *self, const sn_instruction *instruction) {
    const sn_type *type = instruction->code == SN_CODE_INPUT
                              ? &self->node->inputs[instruction->operands[0]]->type
                              : NULL;
    return type != NULL && sn_type_known(type) && sn_type_count(type) == 1;
}

/* True if the instruction has one scale, and one zero point that `dtype` holds. */
static bool has_one_coding(const joiner *self, const sn_instruction *joined, snug_dtype dtype) {
    const sn_instruction *scale = operand(&self->formula, joined, 1);
    const sn_instruction *zero = operand(&self->formula, joined, 2);
    if (scale->dtype != SNUG_FLOAT32 ||
        (scale->code != SN_CODE_CONSTANT && !is_single_input(self, scale))) {
        return false;
    }
    if (is_float(zero, SN_CODE_CAST)) {
        const sn_instruction *byte = operand(&self->formula, zero, 0);
        return byte->dtype == dtype && is_single_input(self, byte);
    }
    double code = zero->real - (dtype == SNUG_INT8 ? INT8_MIN : 0);
    return is_float(zero, SN_CODE_CONSTANT) && code >= 0 && code <= UINT8_MAX &&
           zero->real == rint(zero->real);
}

/* Steps over the addition or subtraction of a zero point, if there is one, and gives its register.
 */
static uint8_t skip_zero_point(const sn_formula *formula, sn_code code,
                               const sn_instruction **steps) {
    if (!is_float(*steps, code)) {
        return NO_ZERO_POINT;
    }
    uint8_t zero = (*steps)->operands[1];
    *steps = operand(formula, *steps, 0);
    return zero;
}

static void find_quantizer(const joiner *self, sn_instruction *cast) {
    const sn_formula *formula = &self->formula;
    const sn_instruction *clip = operand(formula, cast, 0);
    double lowest = cast->dtype == SNUG_INT8 ? INT8_MIN : 0;
    if (!sn_dtype_is_byte(cast->dtype) || !is_float(clip, SN_CODE_CLIP) ||
        !is_number(operand(formula, clip, 1), lowest) ||
        !is_number(operand(formula, clip, 2), lowest + UINT8_MAX)) {
        return;
    }
    const sn_instruction *steps = operand(formula, clip, 0);
    uint8_t zero = skip_zero_point(formula, SN_CODE_ADD, &steps);
    if (!is_float(steps, SN_CODE_ROUND) || !is_float(operand(formula, steps, 0), SN_CODE_DIV)) {
        return;
    }
    const uint8_t *quotient = operand(formula, steps, 0)->operands;
    const sn_instruction joined = {.code = SN_CODE_QUANTIZE,
                                   .dtype = cast->dtype,
                                   .operands = {quotient[0], quotient[1], zero}};
    *cast = has_one_coding(self, &joined, cast->dtype) ? joined : *cast;
}

static bool have_equal_constant(const sn_formula *formula, const sn_instruction *first,
                                const sn_instruction *second, int index) {
    const sn_instruction *constant = operand(formula, first, index);
    return constant->code == SN_CODE_CONSTANT &&
           is_number(operand(formula, second, index), constant->real);
}

static void find_dequantizer(const joiner *self, sn_instruction *product) {
    const sn_formula *formula = &self->formula;
    const sn_instruction *steps = operand(formula, product, 0);
    uint8_t zero = skip_zero_point(formula, SN_CODE_SUB, &steps);
    const sn_instruction *codes = is_float(steps, SN_CODE_CAST) ? operand(formula, steps, 0) : NULL;
    sn_instruction joined = {.code = SN_CODE_DEQUANTIZE,
                             .dtype = SNUG_FLOAT32,
                             .operands = {steps->operands[0], product->operands[1], zero}};
    if (codes == NULL || !sn_dtype_is_byte(codes->dtype) ||
        !has_one_coding(self, &joined, codes->dtype)) {
        return;
    }
    if (codes->code == SN_CODE_QUANTIZE && have_equal_constant(formula, codes, &joined, 1) &&
        have_equal_constant(formula, codes, &joined, 2)) {
        joined.code =
            codes->dtype == SNUG_INT8 ? SN_CODE_INT8_ROUND_TRIP : SN_CODE_UINT8_ROUND_TRIP;
        joined.operands[0] = codes->operands[0];
    }
    *product = joined;
}

static void fold_cast(const sn_formula *formula, sn_instruction *cast) {
    const sn_instruction *source = operand(formula, cast, 0);
    if (source->code == SN_CODE_CONSTANT && !sn_dtype_is_real(source->dtype) &&
        source->dtype != SNUG_UINT64) {
        *cast = (sn_instruction){
            .code = SN_CODE_CONSTANT, .dtype = SNUG_FLOAT32, .real = (double)source->integer};
    }
}

/* Leaves out what the result does not need. */
static void keep_needed(const sn_formula *from, sn_formula *to) {
    bool is_needed[SN_FORMULA_MAX_INSTRUCTIONS + 1] = {false};
    is_needed[from->count - 1] = true;
    for (int index = from->count - 1; index >= 0; index--) {
        const sn_instruction *instruction = &from->instructions[index];
        for (int k = 0; is_needed[index] && k < sn_pointwise_arity(instruction->code); k++) {
            is_needed[instruction->operands[k]] = true;
        }
    }
    uint8_t places[SN_FORMULA_MAX_INSTRUCTIONS + 1] = {0};
    to->count = 0;
    places[NO_ZERO_POINT] =
        is_needed[NO_ZERO_POINT] ? (uint8_t)sn_formula_real(to, 0, SNUG_FLOAT32) : 0;
    for (int index = 0; index < from->count; index++) {
        sn_instruction instruction = from->instructions[index];
        for (int k = 0; k < sn_pointwise_arity(instruction.code); k++) {
            instruction.operands[k] = places[instruction.operands[k]];
        }
        places[index] = (uint8_t)to->count;
        to->overflowed |= is_needed[index] && to->count == SN_FORMULA_MAX_INSTRUCTIONS;
        if (is_needed[index] && !to->overflowed) {
            to->instructions[to->count++] = instruction;
        }
    }
}

void sn_pointwise_join_codings(const sn_node *node, sn_formula *formula) {
    joiner self = {node, *formula};
    for (int index = 0; index < formula->count; index++) {
        sn_instruction *instruction = &self.formula.instructions[index];
        if (is_float(instruction, SN_CODE_CAST)) {
            fold_cast(&self.formula, instruction);
        } else if (instruction->code == SN_CODE_CAST) {
            find_quantizer(&self, instruction);
        } else if (is_float(instruction, SN_CODE_MUL)) {
            find_dequantizer(&self, instruction);
        }
    }
    sn_formula shorter = {0};
    keep_needed(&self.formula, &shorter);
    *formula = shorter.overflowed ? *formula : shorter;
}
