/* Gives a 16-bit layer the Pointwise that follows it as a chain, if no simpler tail could take it.
 * Beside the layer's result, the formula may read constants for each channel, and one other tensor
 * of the same shape. */
#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "ops/fused/fused.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* Layers of at most this many channels have faster kernels, which cannot run a chain themselves. */
#define NARROW_CHANNELS 32

#define NOWHERE (-1)

/* The translation of a formula, whose every register has a name, into a chain, which has a running
 * value and a few slots. */
typedef struct chaining {
    sn_node *pointwise;
    sn_node *layer;
    sn_formula formula;
    sn_value *residual;
    sn_chain chain;
    int step_count;
    int term_count;
    int terms[SN_FORMULA_MAX_INSTRUCTIONS];      /* the register that each row of terms holds */
    int last_reads[SN_FORMULA_MAX_INSTRUCTIONS]; /* by register: the last instruction to read it */
    int sources[SN_FORMULA_MAX_INSTRUCTIONS];    /* by register: where a step finds it now */
    int running;                                 /* the register that is the running value */
    int kept[SN_CHAIN_SLOTS];                    /* and that in each slot */
} chaining;

static int arity_of(const sn_instruction *instruction) {
    bool is_leaf = instruction->code == SN_CODE_INPUT || instruction->code == SN_CODE_CONSTANT;
    return is_leaf ? 0 : sn_code_arity((sn_code)instruction->code);
}

/* A chain holds reals and booleans alike in float32, so their casts to a real need no step. */
static bool only_rounds(const sn_formula *formula, const sn_instruction *instruction) {
    if (instruction->code != SN_CODE_CAST || !sn_dtype_is_real((snug_dtype)instruction->dtype)) {
        return false;
    }
    snug_dtype from = sn_formula_dtype(formula, instruction->operands[0]);
    return sn_dtype_is_real(from) || from == SNUG_BOOL;
}

static int origin_of(const sn_formula *formula, int reg) {
    while (only_rounds(formula, &formula->instructions[reg])) {
        reg = formula->instructions[reg].operands[0];
    }
    return reg;
}

static bool is_chain_function(const sn_instruction *instruction) {
    static const sn_code functions[] = {SN_CHAIN_FUNCTIONS, SN_CODE_SELECT};
    bool found = false;
    for (size_t i = 0; i < SN_COUNT_OF(functions); i++) {
        found |= instruction->code == functions[i];
    }
    return found ? sn_dtype_is_real((snug_dtype)instruction->dtype)
                 : instruction->code >= SN_CODE_EQUAL && instruction->code <= SN_CODE_LESS_EQUAL;
}

static bool place_input(chaining *self, int reg) {
    const sn_instruction *instruction = &self->formula.instructions[reg];
    const sn_value *result = self->layer->outputs[0];
    sn_value *input = instruction->code == SN_CODE_INPUT
                          ? self->pointwise->inputs[instruction->operands[0]]
                          : NULL;
    if (input == result) {
        bool is_first = self->running == NOWHERE;
        self->sources[reg] = SN_CHAIN_VALUE;
        self->running = reg;
        return is_first;
    }
    if (input == NULL || input->is_constant) {
        int axis = sn_node_is(self->layer, "Conv") ? 1 : result->type.rank - 1;
        self->sources[reg] = SN_CHAIN_FIRST_TERM + self->term_count;
        self->terms[self->term_count++] = reg;
        return input == NULL || sn_varies_only_along(input, &result->type, 1u << axis);
    }
    bool is_first = self->residual == NULL && sn_node_input(self->layer, SN_RESIDUAL_INPUT) == NULL;
    self->sources[reg] = SN_CHAIN_RESIDUAL;
    self->residual = input;
    return is_first && !input->on_host && input->type.dtype == result->type.dtype &&
           sn_type_same_shape(&input->type, &result->type);
}

/* Moves the running value to a slot, if an instruction after this one reads it. */
static bool keep_running_value(chaining *self, int reg, sn_chain_step *step) {
    if (self->last_reads[self->running] <= reg) {
        return true;
    }
    for (int slot = 0; slot < SN_CHAIN_SLOTS; slot++) {
        if (self->kept[slot] == NOWHERE || self->last_reads[self->kept[slot]] < reg) {
            self->kept[slot] = self->running;
            step->keep = (uint32_t)(SN_CHAIN_FIRST_SLOT + slot);
            return true;
        }
    }
    return false;
}

static bool add_step(chaining *self, int reg) {
    const sn_instruction *instruction = &self->formula.instructions[reg];
    if (self->step_count == SN_CHAIN_STEPS || !is_chain_function(instruction)) {
        return false;
    }
    uint32_t sources[3] = {0};
    for (int i = 0; i < arity_of(instruction); i++) {
        sources[i] = (uint32_t)self->sources[origin_of(&self->formula, instruction->operands[i])];
    }
    sn_chain_step *step = &self->chain.steps[self->step_count++];
    *step = (sn_chain_step){instruction->code, sources[0], sources[1], sources[2], SN_CHAIN_VALUE};
    if (!keep_running_value(self, reg, step)) {
        return false;
    }
    self->sources[self->running] = step->keep;
    self->sources[reg] = SN_CHAIN_VALUE;
    self->running = reg;
    return true;
}

static bool translate(chaining *self) {
    const sn_formula *formula = &self->formula;
    bool fits = true;
    for (int reg = 0; fits && reg < formula->count; reg++) {
        const sn_instruction *instruction = &formula->instructions[reg];
        for (int i = 0; i < arity_of(instruction) && !only_rounds(formula, instruction); i++) {
            self->last_reads[origin_of(formula, instruction->operands[i])] = reg;
        }
        bool is_real = sn_dtype_is_real((snug_dtype)instruction->dtype);
        fits = instruction->dtype != SNUG_FLOAT64 &&
               (arity_of(instruction) > 0 || (is_real && place_input(self, reg)));
    }
    fits &= self->running != NOWHERE;
    for (int reg = 0; fits && reg < formula->count; reg++) {
        const sn_instruction *instruction = &formula->instructions[reg];
        fits =
            arity_of(instruction) == 0 || only_rounds(formula, instruction) || add_step(self, reg);
    }
    return fits && self->step_count > 0 && self->running == origin_of(formula, formula->count - 1);
}

static double term_at(const chaining *self, int row, int64_t channel) {
    if (row >= self->term_count) {
        return 0;
    }
    const sn_instruction *instruction = &self->formula.instructions[self->terms[row]];
    if (instruction->code == SN_CODE_CONSTANT) {
        return instruction->real;
    }
    const sn_value *constant = self->pointwise->inputs[instruction->operands[0]];
    const sn_tensor elements = {.data = constant->data->data, .dtype = constant->type.dtype};
    return sn_load_real(&elements, sn_type_count(&constant->type) == 1 ? 0 : channel);
}

/* The layer moves down to the Pointwise, where the residual exists. */
static snug_status take_chain(const chaining *self) {
    sn_node *layer = self->layer;
    int64_t channels = layer->inputs[1]->type.dims[0];
    const sn_type type = {SNUG_FLOAT32, 2, {SN_MAX(self->term_count, 1), channels}};
    sn_value *terms = NULL;
    SN_TRY(sn_graph_copy_constant(layer->graph, "terms", &type, NULL, &terms));
    float *numbers = terms->data->data;
    for (int64_t at = 0; at < sn_type_count(&type); at++) {
        numbers[at] = (float)term_at(self, (int)(at / channels), at % channels);
    }
    sn_node_move_before(layer, self->pointwise);
    SN_TRY(sn_node_set_input(layer, SN_AFFINE_INPUT, terms));
    SN_TRY(sn_node_set_chain(layer, &self->chain));
    if (self->residual != NULL) {
        SN_TRY(sn_node_set_input(layer, SN_RESIDUAL_INPUT, self->residual));
        SN_TRY(sn_node_set_int(layer, "residual_use", SN_RESIDUAL_CHAINED));
    }
    return sn_value_forward(self->pointwise->outputs[0], layer->outputs[0]);
}

static bool can_have_chain(const sn_node *layer) {
    if (layer == NULL || layer->output_count > 1 ||
        !sn_dtype_is_half(layer->outputs[0]->type.dtype)) {
        return false;
    }
    const sn_dim *weights = layer->inputs[1]->type.dims;
    return weights[0] > NARROW_CHANNELS && (weights[0] | weights[1]) % SN_FUSED_MULTIPLE == 0;
}

snug_status sn_fuse_epilogue_chain(sn_node *node) {
    for (int i = 0; sn_node_is(node, "Pointwise") && !node->on_host && i < node->input_count; i++) {
        sn_node *layer = sn_layer_before_pointwise(node, i);
        if (!can_have_chain(layer)) {
            continue;
        }
        chaining self = {node, layer, .running = NOWHERE, .kept = {NOWHERE, NOWHERE}};
        SN_TRY(sn_node_formula(node, &self.formula));
        if (translate(&self)) {
            return take_chain(&self);
        }
    }
    return SNUG_OK;
}
