/* Translating a formula into calls of vector loops, with slots reused to stay in the cache. */
#include "backend/cpu/kernels/pointwise.h"

#include "ops/elementwise/pointwise.h"
#include "ops/quantize/layer.h"

typedef struct translator {
    const sn_routines *routines;
    const sn_formula *formula;
    sn_pointwise_program *program;
    int slots[SN_FORMULA_MAX_INSTRUCTIONS];      /* by register */
    int last_reads[SN_FORMULA_MAX_INSTRUCTIONS]; /* by register */
    int busy_until[SN_MAX_SLOTS];                /* the last instruction that needs a slot */
    /* By register: bytes that only meet reals, as in quantisation, and so are never widened. */
    bool stays_byte[SN_FORMULA_MAX_INSTRUCTIONS];
    int now;
} translator;

static bool is_held_as_stored(snug_dtype dtype) {
    return dtype == SNUG_FLOAT32 || dtype == SNUG_INT64 || dtype == SNUG_BOOL;
}

static int add_slot(translator *self) {
    self->busy_until[self->program->slot_count] = INT32_MAX;
    return self->program->slot_count++;
}

static int take_slot(translator *self) {
    int slot = 0;
    while (slot < self->program->slot_count && self->busy_until[slot] >= self->now) {
        slot++;
    }
    if (slot == self->program->slot_count) {
        add_slot(self);
    }
    self->busy_until[slot] = self->now;
    return slot;
}

static int add_call(translator *self, sn_vector_loop loop, int a, int b, int c) {
    int result = take_slot(self);
    self->program->calls[self->program->call_count++] =
        (sn_loop_call){loop, (uint8_t)result, {(uint8_t)a, (uint8_t)b, (uint8_t)c}, false};
    return result;
}

static int convert(translator *self, sn_vector_loop loop, int slot) {
    return add_call(self, loop, slot, slot, slot);
}

/* Rounds or wraps to the dtype, by storing in it and loading again. */
static int confine(translator *self, int slot, snug_dtype dtype) {
    if (dtype == SNUG_FLOAT32 || dtype == SNUG_INT64) {
        return slot;
    }
    int stored = convert(self, self->routines->narrower(dtype), slot);
    return dtype == SNUG_BOOL ? stored : convert(self, self->routines->widener(dtype), stored);
}

/* A boolean stays a byte, until it is needed as a number. */
static int as_number(translator *self, int reg) {
    bool is_boolean = sn_formula_dtype(self->formula, reg) == SNUG_BOOL;
    return is_boolean ? convert(self, self->routines->widener(SNUG_BOOL), self->slots[reg])
                      : self->slots[reg];
}

static int input_slot(const sn_pointwise_program *program, int input) {
    int index = 0;
    while (index < program->input_count && program->inputs[index] != input) {
        index++;
    }
    return 1 + index;
}

static int add_constant(translator *self, const sn_instruction *instruction) {
    sn_slot_constant *constant = &self->program->constants[self->program->constant_count++];
    constant->slot = add_slot(self);
    constant->is_real = sn_dtype_is_real(instruction->dtype);
    if (constant->is_real) {
        constant->real = (float)instruction->real;
    } else if (instruction->dtype == SNUG_BOOL) {
        memset(&constant->integer, instruction->integer != 0, sizeof constant->integer);
    } else {
        constant->integer = instruction->integer;
    }
    return constant->slot;
}

/* The next three return the slot of the result, or -1 if there is no loop for it. */

static int add_cast(translator *self, const sn_instruction *instruction) {
    snug_dtype to = instruction->dtype;
    int slot = self->slots[instruction->operands[0]];
    bool from_real = sn_dtype_is_real(sn_formula_dtype(self->formula, instruction->operands[0]));
    if (from_real && to == SNUG_BOOL) {
        return -1;
    }
    const sn_instruction *source = &self->formula->instructions[instruction->operands[0]];
    if (self->stays_byte[self->now] || self->stays_byte[instruction->operands[0]]) {
        return convert(self, self->routines->byte_cast(source->dtype), slot);
    }
    if (source->dtype == SNUG_BOOL && sn_dtype_is_real(to)) {
        /* A caller's true may be any byte but zero. */
        slot = convert(self, self->routines->boolean_loops[SN_CODE_AND], slot);
        return convert(self, self->routines->byte_cast(SNUG_UINT8), slot);
    }
    slot = as_number(self, instruction->operands[0]);
    if (from_real != sn_dtype_is_real(to)) {
        const sn_vector_loop *loops =
            from_real ? self->routines->real_loops : self->routines->integer_loops;
        slot = convert(self, loops[SN_CODE_CAST], slot);
    }
    return confine(self, slot, to);
}

static int add_function(translator *self, const sn_instruction *instruction) {
    sn_code code = instruction->code;
    int arity = sn_code_arity(code);
    const uint8_t *operands = instruction->operands;
    const sn_routines *routines = self->routines;
    bool on_booleans = instruction->dtype == SNUG_BOOL && routines->boolean_loops[code] != NULL;
    for (int k = 0; k < arity; k++) {
        on_booleans &= sn_formula_dtype(self->formula, operands[k]) == SNUG_BOOL;
    }
    bool on_reals = sn_dtype_is_real(sn_formula_dtype(self->formula, operands[arity - 1]));
    sn_vector_loop loop = on_booleans ? routines->boolean_loops[code]
                          : on_reals  ? routines->real_loops[code]
                                      : routines->integer_loops[code];
    if (loop == NULL) {
        return -1;
    }
    int slots[3] = {0};
    for (int k = 0; k < arity; k++) {
        bool stays_boolean = on_booleans || (code == SN_CODE_SELECT && k == 0);
        slots[k] = stays_boolean ? self->slots[operands[k]] : as_number(self, operands[k]);
    }
    int slot = add_call(self, loop, slots[0], slots[arity > 1], slots[arity - 1]);
    self->program->calls[self->program->call_count - 1].divides =
        !on_reals && (code == SN_CODE_DIV || code == SN_CODE_FMOD);
    bool is_confined = on_reals || on_booleans || code >= SN_CODE_EQUAL;
    return is_confined ? slot : confine(self, slot, instruction->dtype);
}

static int add_coding(translator *self, const sn_instruction *instruction) {
    const sn_routines *routines = self->routines;
    const uint8_t *operands = instruction->operands;
    int slot = self->slots[operands[0]];
    int scale = self->slots[operands[1]];
    int zero = self->slots[operands[2]];
    if (instruction->code == SN_CODE_QUANTIZE) {
        slot = add_call(self, routines->coding_loops[instruction->dtype == SNUG_INT8].quantize,
                        slot, scale, zero);
        return self->stays_byte[self->now]
                   ? slot
                   : convert(self, routines->widener(instruction->dtype), slot);
    }
    if (instruction->code != SN_CODE_DEQUANTIZE) {
        bool is_signed = instruction->code == SN_CODE_INT8_ROUND_TRIP;
        return add_call(self, routines->coding_loops[is_signed].round_trip, slot, scale, zero);
    }
    snug_dtype from = sn_formula_dtype(self->formula, operands[0]);
    slot = self->stays_byte[operands[0]] ? slot : convert(self, routines->narrower(from), slot);
    return add_call(self, routines->coding_loops[from == SNUG_INT8].dequantize, slot, scale, zero);
}

static int add_instruction(translator *self, const sn_instruction *instruction) {
    snug_dtype dtype = instruction->dtype;
    if (self->routines->widener(dtype) == NULL) {
        return -1;
    }
    switch (instruction->code) {
    case SN_CODE_INPUT: {
        int slot = input_slot(self->program, instruction->operands[0]);
        return is_held_as_stored(dtype) || self->stays_byte[self->now]
                   ? slot
                   : convert(self, self->routines->widener(dtype), slot);
    }
    case SN_CODE_CONSTANT:
        return add_constant(self, instruction);
    case SN_CODE_CAST:
        return add_cast(self, instruction);
    default:
        return instruction->code >= SN_CODE_QUANTIZE ? add_coding(self, instruction)
                                                     : add_function(self, instruction);
    }
}

static void find_bytes(translator *self) {
    const sn_formula *formula = self->formula;
    for (int index = 0; index < formula->count; index++) {
        const sn_instruction *instruction = &formula->instructions[index];
        bool is_cast = instruction->code == SN_CODE_CAST;
        bool is_source = is_cast
                             ? sn_dtype_is_real(sn_formula_dtype(formula, instruction->operands[0]))
                             : instruction->code == SN_CODE_INPUT && index < formula->count - 1;
        self->stays_byte[index] = (is_source || instruction->code == SN_CODE_QUANTIZE) &&
                                  sn_dtype_is_byte(instruction->dtype);
        for (int k = 0; k < sn_pointwise_arity(instruction->code); k++) {
            self->stays_byte[instruction->operands[k]] &=
                (is_cast || instruction->code == SN_CODE_DEQUANTIZE) &&
                instruction->dtype == SNUG_FLOAT32;
        }
    }
}

/* Finds the inputs, the widest element and each register's last reader. */
static void scan_formula(translator *self) {
    sn_pointwise_program *program = self->program;
    add_slot(self);
    program->widest = sizeof(float);
    for (int index = 0; index < self->formula->count; index++) {
        const sn_instruction *instruction = &self->formula->instructions[index];
        if (instruction->code == SN_CODE_INPUT &&
            input_slot(program, instruction->operands[0]) > program->input_count) {
            program->inputs[program->input_count++] = instruction->operands[0];
            add_slot(self);
        }
        for (int k = 0; k < sn_pointwise_arity(instruction->code); k++) {
            self->last_reads[instruction->operands[k]] = index;
        }
        if (!sn_dtype_is_real(instruction->dtype) && !self->stays_byte[index]) {
            program->widest = sizeof(int64_t);
        }
    }
}

static void write_output(translator *self, int slot, snug_dtype dtype) {
    sn_pointwise_program *program = self->program;
    int last = program->call_count - 1;
    bool is_stored = is_held_as_stored(dtype) || self->stays_byte[self->formula->count - 1];
    if (is_stored && last >= 0 && program->calls[last].result == slot) {
        program->calls[last].result = 0;
        return;
    }
    const sn_routines *routines = self->routines;
    const sn_loop_call *calls = program->calls;
    /* A result that has just been confined was in its dtype one call earlier. */
    if (last > 0 && calls[last].result == slot && calls[last].loop == routines->widener(dtype) &&
        calls[last - 1].loop == routines->narrower(dtype) &&
        calls[last - 1].result == calls[last].operands[0]) {
        program->calls[--program->call_count - 1].result = 0;
        return;
    }
    sn_vector_loop store =
        dtype == SNUG_BOOL ? routines->boolean_loops[SN_CODE_AND] : routines->narrower(dtype);
    program->calls[program->call_count++] =
        (sn_loop_call){store, 0, {(uint8_t)slot, (uint8_t)slot, (uint8_t)slot}, false};
}

bool sn_pointwise_translate(const sn_routines *routines, const sn_node *node,
                            sn_pointwise_program *program) {
    sn_formula formula;
    snug_dtype dtype = node->outputs[0]->type.dtype;
    if (sn_node_formula(node, &formula) != SNUG_OK || routines->narrower(dtype) == NULL) {
        return false;
    }
    sn_pointwise_join_codings(node, &formula);
    *program = (sn_pointwise_program){0};
    translator self = {.routines = routines, .formula = &formula, .program = program};
    find_bytes(&self);
    scan_formula(&self);
    for (; self.now < formula.count; self.now++) {
        int slot = add_instruction(&self, &formula.instructions[self.now]);
        if (slot < 0) {
            return false;
        }
        self.slots[self.now] = slot;
        self.busy_until[slot] = SN_MAX(self.busy_until[slot], self.last_reads[self.now]);
    }
    write_output(&self, self.slots[formula.count - 1], dtype);
    return true;
}
