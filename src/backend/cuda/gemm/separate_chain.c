/* Turns a chain back into a formula, and launches that on a layer's output. */
#include "backend/cuda/gemm/separate_chain.h"

#include "backend/cuda/common/kernels.h"
#include "ops/conv/epilogue.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"

#define UNREAD (-1)

static bool is_uniform(const float *terms, int64_t channels) {
    bool same = true;
    for (int64_t channel = 1; channel < channels; channel++) {
        same &= terms[channel] == terms[0];
    }
    return same;
}

/* The register of an operand that is neither the running value nor in a slot. */
static int read_source(sn_separate_chain *self, const sn_node *node, int source) {
    snug_dtype dtype = node->outputs[0]->type.dtype;
    if (source >= SN_CHAIN_FIRST_TERM) {
        const sn_value *terms = node->inputs[SN_AFFINE_INPUT];
        int64_t channels = terms->type.dims[1];
        const float *row =
            (const float *)terms->data->data + (source - SN_CHAIN_FIRST_TERM) * channels;
        if (is_uniform(row, channels)) {
            return sn_formula_real(&self->formula, row[0], SNUG_FLOAT32);
        }
        dtype = SNUG_FLOAT32;
    }
    if (self->input_count == SN_FORMULA_MAX_INPUTS) {
        self->formula.overflowed = true;
        return 0;
    }
    self->sources[self->input_count] = source;
    return sn_formula_input(&self->formula, self->input_count++, dtype);
}

static void add_step(sn_separate_chain *self, const sn_node *node, sn_chain_step step,
                     int *registers) {
    const int sources[] = {step.a, step.b, step.c};
    int operands[3] = {0};
    registers[step.keep] = registers[SN_CHAIN_VALUE];
    for (int i = 0; i < sn_code_arity(step.code); i++) {
        int *reg = &registers[sources[i]];
        *reg = *reg == UNREAD ? read_source(self, node, sources[i]) : *reg;
        bool wants_bool = step.code == SN_CODE_SELECT && i == 0;
        bool is_bool = sn_formula_dtype(&self->formula, *reg) == SNUG_BOOL;
        operands[i] =
            is_bool == wants_bool
                ? *reg
                : sn_formula_cast(&self->formula, *reg, wants_bool ? SNUG_BOOL : SNUG_FLOAT32);
    }
    snug_dtype dtype = step.code >= SN_CODE_EQUAL ? SNUG_BOOL : SNUG_FLOAT32;
    registers[SN_CHAIN_VALUE] =
        sn_formula_apply(&self->formula, step.code, dtype, operands[0], operands[1], operands[2]);
}

snug_status sn_separate_chain_create(const sn_kernel *kernel, sn_separate_chain **chain) {
    const sn_node *node = kernel->node;
    const sn_chain steps = sn_node_chain(node);
    if (sn_chain_is_empty(&steps)) {
        *chain = NULL;
        return SNUG_OK;
    }
    sn_separate_chain *self = *chain = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    int registers[SN_CHAIN_SOURCES];
    for (int source = 0; source < SN_CHAIN_SOURCES; source++) {
        registers[source] = UNREAD;
    }
    registers[SN_CHAIN_VALUE] = read_source(self, node, SN_CHAIN_VALUE);
    for (int i = 0; i < SN_CHAIN_STEPS && steps.steps[i].code != SN_CODE_NONE; i++) {
        add_step(self, node, steps.steps[i], registers);
    }
    snug_dtype dtype = node->outputs[0]->type.dtype;
    sn_formula_cast(&self->formula, registers[SN_CHAIN_VALUE], dtype);
    if (self->formula.overflowed) {
        return sn_fail(SNUG_INTERNAL_ERROR, "the chain of \"%s\" is too long", node->name);
    }
    return sn_formula_kernel_create(kernel->device, &self->formula, dtype, &self->kernel);
}

void sn_separate_chain_release(sn_separate_chain *chain) {
    if (chain != NULL) {
        sn_generated_release(chain->kernel.code);
    }
    sn_free(chain);
}

/* An operand, as a matrix of the output's shape. */
static sn_tensor matrix_of(const sn_problem *problem, const sn_addresses *addresses, int source) {
    int64_t rows = sn_problem_rows(problem);
    int64_t columns = sn_problem_columns(problem);
    if (source >= SN_CHAIN_FIRST_TERM) {
        float *terms = (float *)addresses->affine + (source - SN_CHAIN_FIRST_TERM) * columns;
        return (sn_tensor){terms, SNUG_FLOAT32, 2, {rows, columns}, {0, 1}};
    }
    sn_role role = source == SN_CHAIN_RESIDUAL ? SN_ROLE_RESIDUAL : SN_ROLE_OUTPUT;
    return (sn_tensor){addresses->of[role],
                       problem->dtype,
                       2,
                       {rows, columns},
                       {columns + problem->gaps[role], 1}};
}

snug_status sn_separate_chain_launch(sn_device *device, const sn_problem *problem,
                                     const sn_addresses *addresses, snug_stream stream) {
    const sn_separate_chain *self = addresses->chain;
    const sn_pointwise_signature *signature = &self->kernel.signature;
    const sn_tensor output = matrix_of(problem, addresses, SN_CHAIN_VALUE);
    sn_tensor tensors[SN_POINTWISE_OPERANDS] = {output};
    for (int i = 1; i < signature->count; i++) {
        tensors[i] = matrix_of(problem, addresses, self->sources[signature->inputs[i]]);
    }
    sn_pointwise_args args;
    if (sn_generated_is_loaded(self->kernel.code) &&
        sn_formula_kernel_describe(&self->kernel, tensors, &args)) {
        return sn_generated_launch(self->kernel.code, stream, args.items, &args);
    }
    sn_formula_args reference = {.output = output, .formula = self->formula};
    for (int i = 0; i < self->input_count; i++) {
        reference.inputs[i] = matrix_of(problem, addresses, self->sources[i]);
    }
    return sn_cuda_launch_elements(device, stream, SN_ELEMENT_formula, &reference, sizeof reference,
                                   sn_tensor_count(&output));
}
