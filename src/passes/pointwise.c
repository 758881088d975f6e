/* Makes Pointwise nodes: one for each elementwise node, then one for each chain of them. */
#include <string.h>

#include "ops/element.h"
#include "ops/elementwise/pointwise.h"
#include "passes/pipeline.h"

/* A Pointwise in the making. */
typedef struct draft {
    sn_formula formula;
    sn_value *inputs[SN_FORMULA_MAX_INPUTS];
    int input_count;
} draft;

/* Gives the register of an equal instruction if there is one. */
static int append(draft *self, const sn_instruction *instruction) {
    sn_formula *formula = &self->formula;
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *other = &formula->instructions[i];
        if (other->code == instruction->code && other->dtype == instruction->dtype &&
            other->integer == instruction->integer &&
            memcmp(other->operands, instruction->operands, sizeof other->operands) == 0) {
            return i;
        }
    }
    if (formula->count == SN_FORMULA_MAX_INSTRUCTIONS) {
        formula->overflowed = 1;
        return 0;
    }
    formula->instructions[formula->count] = *instruction;
    return formula->count++;
}

static int read_value(draft *self, sn_value *value) {
    int input = 0;
    while (input < self->input_count && self->inputs[input] != value) {
        input++;
    }
    if (input == SN_FORMULA_MAX_INPUTS) {
        self->formula.overflowed = 1;
        return 0;
    }
    self->inputs[input] = value;
    self->input_count = SN_MAX(self->input_count, input + 1);
    const sn_instruction instruction = {
        .code = SN_CODE_INPUT,
        .dtype = value->type.dtype,
        .operands = {input},
    };
    return append(self, &instruction);
}

static int write_scalar(draft *self, const sn_value *value) {
    const sn_tensor tensor = sn_constant_tensor(value);
    sn_instruction instruction = {.code = SN_CODE_CONSTANT, .dtype = value->type.dtype};
    if (sn_dtype_is_real(value->type.dtype)) {
        instruction.real = sn_load_real(&tensor, 0);
    } else {
        instruction.integer = sn_load_int(&tensor, 0);
    }
    return append(self, &instruction);
}

/* A constant of one element goes into the formula, unless the result owes its rank to it. */
static bool is_literal(const sn_node *node, const sn_value *value) {
    if (!value->is_constant || sn_type_count(&value->type) != 1) {
        return false;
    }
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *other = node->inputs[i];
        if (other != NULL && !other->is_constant &&
            SN_MAX(other->type.rank, 0) >= value->type.rank) {
            return !sn_node_is(node, "CastLike");
        }
    }
    return false;
}

/* Appends a node's formula and gives its result. The value `computed` is in register `at`. */
static snug_status write_node(draft *self, const sn_node *node, const sn_value *computed, int at,
                              int *result) {
    sn_formula formula;
    SN_TRY(sn_node_formula(node, &formula));
    int registers[SN_FORMULA_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < formula.count; i++) {
        sn_instruction instruction = formula.instructions[i];
        if (instruction.code == SN_CODE_INPUT) {
            sn_value *value = node->inputs[instruction.operands[0]];
            registers[i] = value == computed         ? at
                           : is_literal(node, value) ? write_scalar(self, value)
                                                     : read_value(self, value);
            continue;
        }
        for (int k = 0; k < sn_code_arity((sn_code)instruction.code); k++) {
            instruction.operands[k] = (uint8_t)registers[instruction.operands[k]];
        }
        registers[i] = append(self, &instruction);
    }
    *result = registers[formula.count - 1];
    return SNUG_OK;
}

/* Puts the draft in the place of `*node`, and leaves the new node there. */
static snug_status replace_node(sn_node **node, const draft *self) {
    sn_node *old = *node;
    SN_TRY(sn_insert_node(old, sn_pointwise_op.name, self->inputs, self->input_count, node));
    SN_TRY(sn_node_set_formula(*node, &self->formula));
    return sn_node_supersede(*node, old->outputs[0]);
}

/* BatchNormalization. */

enum {
    SCALE = 1,
    BIAS,
};

static bool has_constant_statistics(const sn_node *node) {
    bool constant = sn_node_is(node, "BatchNormalization") && node->outputs[0]->type.rank >= 2 &&
                    sn_dim_known(node->inputs[0]->type.dims[1]);
    for (int i = SCALE; constant && i < node->input_count; i++) {
        constant = node->inputs[i]->is_constant;
    }
    return constant;
}

static snug_status add_factors(const sn_node *node, sn_value **factor, sn_value **shift) {
    const sn_type *input = &node->inputs[0]->type;
    sn_type type = {
        .dtype = input->dtype == SNUG_FLOAT64 ? SNUG_FLOAT64 : SNUG_FLOAT32,
        .rank = input->rank - 1,
    };
    for (int axis = 0; axis < type.rank; axis++) {
        type.dims[axis] = axis == 0 ? input->dims[1] : 1;
    }
    SN_TRY(sn_graph_copy_constant(node->graph, node->inputs[SCALE]->name, &type, NULL, factor));
    SN_TRY(sn_graph_copy_constant(node->graph, node->inputs[BIAS]->name, &type, NULL, shift));
    const sn_tensor factors = sn_constant_tensor(*factor);
    const sn_tensor shifts = sn_constant_tensor(*shift);
    for (int64_t i = 0; i < type.dims[0]; i++) {
        double gain = 0;
        double offset = 0;
        sn_batch_norm_line(node, i, &gain, &offset);
        sn_store_real(&factors, i, gain);
        sn_store_real(&shifts, i, offset);
    }
    return SNUG_OK;
}

static snug_status lower_batch_norm(sn_node *node) {
    sn_value *factor = NULL;
    sn_value *shift = NULL;
    SN_TRY(add_factors(node, &factor, &shift));
    snug_dtype dtype = node->outputs[0]->type.dtype;
    draft self = {0};
    int input = read_value(&self, node->inputs[0]);
    int gain = read_value(&self, factor);
    int offset = read_value(&self, shift);
    int scaled = sn_formula_apply(&self.formula, SN_CODE_MUL, dtype, input, gain, 0);
    sn_formula_apply(&self.formula, SN_CODE_ADD, dtype, scaled, offset, 0);
    return replace_node(&node, &self);
}

static snug_status lower_node(sn_node *node, void *user) {
    (void)user;
    if (node->on_host || sn_node_is(node, sn_pointwise_op.name)) {
        return SNUG_OK;
    }
    if (node->op->emit == NULL) {
        return has_constant_statistics(node) ? lower_batch_norm(node) : SNUG_OK;
    }
    draft self = {0};
    int result = 0;
    SN_TRY(write_node(&self, node, NULL, 0, &result));
    return replace_node(&node, &self);
}

snug_status sn_lower_to_pointwise(sn_model *model) {
    return sn_visit_nodes(model, lower_node, NULL);
}

/* Chains. */

static bool is_device_pointwise(const sn_node *node) {
    return sn_node_is(node, sn_pointwise_op.name) && !node->on_host;
}

/* Whether the reader takes each element several times, and so would compute it several times. */
static bool is_stretched(const sn_type *type, const sn_type *result) {
    for (int axis = 0; axis < result->rank; axis++) {
        int own = axis - (result->rank - type->rank);
        if ((own < 0 || type->dims[own] == 1) && result->dims[axis] != 1) {
            return true;
        }
    }
    return false;
}

static bool can_absorb(const sn_node *node, const sn_value *value) {
    bool possible = is_device_pointwise(value->producer) && value->output_uses == 0 &&
                    !is_stretched(&value->type, &node->outputs[0]->type);
    for (size_t i = 0; possible && i < value->uses.count; i++) {
        possible = value->uses.items[i].node == node;
    }
    return possible;
}

static snug_status try_absorb(sn_node **node, const sn_value *value, bool *absorbed) {
    draft self = {0};
    int at = 0;
    int result = 0;
    SN_TRY(write_node(&self, value->producer, NULL, 0, &at));
    SN_TRY(write_node(&self, *node, value, at, &result));
    *absorbed = !self.formula.overflowed && result == self.formula.count - 1;
    return *absorbed ? replace_node(node, &self) : SNUG_OK;
}

static snug_status merge_node(sn_node *node, void *user) {
    (void)user;
    int input = 0;
    while (is_device_pointwise(node) && input < node->input_count) {
        bool absorbed = false;
        if (can_absorb(node, node->inputs[input])) {
            SN_TRY(try_absorb(&node, node->inputs[input], &absorbed));
        }
        input = absorbed ? 0 : input + 1;
    }
    return SNUG_OK;
}

snug_status sn_merge_pointwise(sn_model *model) {
    return sn_visit_nodes(model, merge_node, NULL);
}
