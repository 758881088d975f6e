/* The Pointwise operator, and the formulas and activations that nodes carry. */
#include "ops/elementwise/pointwise.h"

#include "ops/elementwise/elements.h"
#include "ops/elementwise/operators.h"
#include "ops/rules.h"

static bool instruction_is_sound(const sn_node *node, const sn_instruction *instruction, int at) {
    if (instruction->code == SN_CODE_NONE || instruction->code >= SN_CODE_COUNT ||
        snug_dtype_size((snug_dtype)instruction->dtype) == 0) {
        return false;
    }
    if (instruction->code == SN_CODE_INPUT) {
        return instruction->operands[0] < SN_FORMULA_MAX_INPUTS &&
               sn_node_input(node, instruction->operands[0]) != NULL;
    }
    int arity = sn_code_arity((sn_code)instruction->code);
    for (int i = 0; i < 3; i++) {
        if (instruction->operands[i] >= (i < arity ? at : 1)) {
            return false;
        }
    }
    return true;
}

/* The attribute may come from an engine file, so it is checked. */
static snug_status stored_formula(const sn_node *node, sn_formula *formula) {
    const sn_attribute *stored = sn_node_attribute(node, "formula");
    if (stored == NULL || stored->count == 0 || stored->count > sizeof formula->instructions ||
        stored->count % sizeof(sn_instruction) != 0) {
        return sn_reject("the formula is missing or has a wrong size");
    }
    *formula = (sn_formula){.count = (int32_t)(stored->count / sizeof(sn_instruction))};
    memcpy(formula->instructions, stored->data, stored->count);
    for (int i = 0; i < formula->count; i++) {
        if (!instruction_is_sound(node, &formula->instructions[i], i)) {
            return sn_reject("instruction %d of the formula is malformed", i);
        }
    }
    return SNUG_OK;
}

static snug_status pointwise_dtypes(const sn_infer *infer) {
    sn_formula formula;
    SN_TRY(stored_formula(infer->node, &formula));
    for (int i = 0; i < formula.count; i++) {
        const sn_instruction *instruction = &formula.instructions[i];
        if (instruction->code != SN_CODE_INPUT) {
            continue;
        }
        snug_dtype given = infer->inputs[instruction->operands[0]].type.dtype;
        if (sn_holding_of(given) != sn_holding_of(instruction->dtype)) {
            return sn_reject("input %d is %s, but the formula reads %s", instruction->operands[0],
                             snug_dtype_name(given), snug_dtype_name(instruction->dtype));
        }
    }
    infer->outputs[0].dtype = sn_formula_dtype(&formula, formula.count - 1);
    return SNUG_OK;
}

/* Appends a copy of an instruction whose operands now lie in `registers`. */
static int append_moved(sn_formula *formula, const sn_instruction *instruction,
                        const int *registers) {
    sn_code code = (sn_code)instruction->code;
    snug_dtype dtype = (snug_dtype)instruction->dtype;
    if (code == SN_CODE_INPUT) {
        return sn_formula_input(formula, instruction->operands[0], dtype);
    }
    if (code == SN_CODE_CONSTANT) {
        return sn_dtype_is_real(dtype) ? sn_formula_real(formula, instruction->real, dtype)
                                       : sn_formula_integer(formula, instruction->integer, dtype);
    }
    int operands[3] = {0};
    for (int i = 0; i < sn_code_arity(code); i++) {
        operands[i] = registers[instruction->operands[i]];
    }
    return sn_formula_apply(formula, code, dtype, operands[0], operands[1], operands[2]);
}

static snug_status pointwise_emit(const sn_node *node, sn_formula *formula, const int *inputs,
                                  int *result) {
    sn_formula stored;
    SN_TRY(stored_formula(node, &stored));
    int registers[SN_FORMULA_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < stored.count; i++) {
        const sn_instruction *instruction = &stored.instructions[i];
        registers[i] = instruction->code == SN_CODE_INPUT
                           ? inputs[instruction->operands[0]]
                           : append_moved(formula, instruction, registers);
    }
    *result = registers[stored.count - 1];
    return SNUG_OK;
}

const sn_op sn_pointwise_op = {
    .name = "Pointwise",
    .attributes = "formula:b",
    .min_inputs = 0,
    .max_inputs = SN_FORMULA_MAX_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = sn_rows_broadcast,
    .infer_dtypes = pointwise_dtypes,
    .infer_shapes = sn_shapes_broadcast_all,
    .emit = pointwise_emit,
};

/* Keeps only what `result` needs, which leaves it in the last register. */
static void prune(const sn_formula *draft, int result, sn_formula *formula) {
    bool needed[SN_FORMULA_MAX_INSTRUCTIONS] = {false};
    needed[result] = true;
    for (int i = result; i >= 0; i--) {
        const sn_instruction *instruction = &draft->instructions[i];
        for (int k = 0; needed[i] && k < sn_code_arity((sn_code)instruction->code); k++) {
            needed[instruction->operands[k]] = true;
        }
    }
    int registers[SN_FORMULA_MAX_INSTRUCTIONS] = {0};
    *formula = (sn_formula){0};
    for (int i = 0; i <= result; i++) {
        if (needed[i]) {
            registers[i] = append_moved(formula, &draft->instructions[i], registers);
        }
    }
}

static snug_status formula_of_pointwise(const sn_node *node, sn_formula *formula) {
    SN_TRY(stored_formula(node, formula));
    for (int i = 0; i < formula->count; i++) {
        sn_instruction *instruction = &formula->instructions[i];
        if (instruction->code == SN_CODE_INPUT) {
            instruction->dtype = (uint8_t)node->inputs[instruction->operands[0]]->type.dtype;
        }
    }
    return SNUG_OK;
}

snug_status sn_node_formula(const sn_node *node, sn_formula *formula) {
    if (sn_node_is(node, sn_pointwise_op.name)) {
        return formula_of_pointwise(node, formula);
    }
    sn_formula draft = {0};
    int inputs[SN_FORMULA_MAX_INPUTS];
    for (int i = 0; i < SN_FORMULA_MAX_INPUTS; i++) {
        const sn_value *input = sn_node_input(node, i);
        inputs[i] = input == NULL ? -1 : sn_formula_input(&draft, i, input->type.dtype);
    }
    int result = 0;
    SN_TRY(node->op->emit(node, &draft, inputs, &result));
    if (draft.overflowed) {
        return sn_fail(SNUG_INTERNAL_ERROR, "%s does not fit in a formula", node->op->name);
    }
    prune(&draft, result, formula);
    return SNUG_OK;
}

snug_status sn_node_set_formula(sn_node *node, const sn_formula *formula) {
    if (formula->overflowed || formula->count == 0) {
        return sn_fail(SNUG_INTERNAL_ERROR, "node '%s' was given a void formula", node->name);
    }
    return sn_node_set_attribute(node, "formula", SN_ATTRIBUTE_BYTES, formula->instructions,
                                 (size_t)formula->count * sizeof(sn_instruction));
}

sn_activation sn_node_activation(const sn_node *node) {
    int64_t code = sn_node_int(node, "activation", SN_CODE_NONE);
    return (sn_activation){
        .code = code > SN_CODE_NONE && code < SN_CODE_COUNT ? (sn_code)code : SN_CODE_NONE,
        .b = sn_node_float(node, "activation_b", 0),
        .c = sn_node_float(node, "activation_c", 0),
    };
}

snug_status sn_node_set_activation(sn_node *node, sn_activation activation) {
    SN_TRY(sn_node_set_int(node, "activation", activation.code));
    SN_TRY(sn_node_set_float(node, "activation_b", activation.b));
    return sn_node_set_float(node, "activation_c", activation.c);
}
