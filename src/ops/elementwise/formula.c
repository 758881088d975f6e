/* Building formulas, and running them on the reference interpreter. */
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"

_Static_assert(sizeof(sn_formula_args) <= SN_MAX_ARGUMENT_BYTES, "a formula fits in a launch");

static int append(sn_formula *formula, sn_instruction instruction) {
    if (formula->count == SN_FORMULA_MAX_INSTRUCTIONS) {
        formula->overflowed = 1;
        return 0;
    }
    formula->instructions[formula->count] = instruction;
    return formula->count++;
}

int sn_formula_input(sn_formula *formula, int input, snug_dtype dtype) {
    if (input >= SN_FORMULA_MAX_INPUTS) {
        formula->overflowed = 1;
        input = 0;
    }
    return sn_formula_apply(formula, SN_CODE_INPUT, dtype, input, 0, 0);
}

int sn_formula_real(sn_formula *formula, double value, snug_dtype dtype) {
    if (!sn_dtype_is_real(dtype)) {
        return sn_formula_integer(formula, sn_int_from_real(value), dtype);
    }
    return append(formula,
                  (sn_instruction){.code = SN_CODE_CONSTANT, .dtype = dtype, .real = value});
}

int sn_formula_integer(sn_formula *formula, int64_t value, snug_dtype dtype) {
    sn_instruction constant = {.code = SN_CODE_CONSTANT, .dtype = dtype};
    if (sn_dtype_is_real(dtype)) {
        constant.real = (double)value;
    } else {
        constant.integer = sn_wrap_integer(value, dtype);
    }
    return append(formula, constant);
}

int sn_formula_apply(sn_formula *formula, sn_code code, snug_dtype dtype, int a, int b, int c) {
    return append(formula, (sn_instruction){.code = code, .dtype = dtype, .operands = {a, b, c}});
}

snug_dtype sn_formula_dtype(const sn_formula *formula, int reg) {
    return (snug_dtype)formula->instructions[reg].dtype;
}

int sn_formula_cast(sn_formula *formula, int reg, snug_dtype dtype) {
    if (sn_formula_dtype(formula, reg) == dtype) {
        return reg;
    }
    return sn_formula_apply(formula, SN_CODE_CAST, dtype, reg, 0, 0);
}

#define ARITY(code, arity, expression) [SN_CODE_##code] = arity,

int sn_code_arity(sn_code code) {
    static const uint8_t arities[SN_CODE_COUNT] = {
        [SN_CODE_CAST] = 1,
        [SN_CODE_SELECT] = 3,
        SN_REAL_FUNCTIONS(ARITY) SN_BITWISE_FUNCTIONS(ARITY) SN_COMPARISONS(ARITY)};
    return arities[code];
}

snug_status sn_formula_run(const sn_call *call, const sn_formula *formula) {
    /* An input that the formula does not read need not stretch to the output, so stays out. */
    sn_tensor tensors[1 + SN_FORMULA_MAX_INPUTS] = {call->outputs[0]};
    int slots[SN_FORMULA_MAX_INPUTS] = {0};
    size_t count = 1;
    sn_formula_args args = {.formula = *formula, .fault = call->fault};
    for (int i = 0; i < formula->count; i++) {
        sn_instruction *instruction = &args.formula.instructions[i];
        if (instruction->code != SN_CODE_INPUT) {
            continue;
        }
        int input = instruction->operands[0];
        if (slots[input] == 0) {
            slots[input] = (int)count;
            tensors[count++] = sn_tensor_broadcast(&call->inputs[input], &call->outputs[0]);
        }
        instruction->operands[0] = (uint8_t)(slots[input] - 1);
    }
    sn_tensors_collapse(tensors, count);
    args.output = tensors[0];
    memcpy(args.inputs, &tensors[1], sizeof args.inputs);
    return SN_LAUNCH(call, formula, &args, sn_tensor_count(&args.output));
}
