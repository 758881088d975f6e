/* Follows shape arithmetic while compiling: the elements of small integer tensors, as dimensions.
 *
 * An operator that only moves elements runs on the reference evaluator, with the symbols standing
 * in as int64 elements. An elementwise one has its formula worked out on dimensions. An element
 * that cannot be followed is a fresh unknown, which still shows where it is used twice. */
#include <string.h>

#include "ops/elementwise/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/evaluate.h"
#include "passes/infer.h"

/* Dimensions saturate where int64 would wrap, so larger numbers take no part in sums. */
#define LARGEST_TERM ((int64_t)1 << 48)

static bool holds_symbols(const sn_type *type) {
    bool fits = type->dtype == SNUG_INT64 || type->dtype == SNUG_INT32 || type->dtype == SNUG_BOOL;
    return fits && sn_type_known(type) && sn_type_count(type) <= SN_MAX_SYMBOLS;
}

static sn_dim element_of(sn_dims *dims, const sn_value *value, int64_t index) {
    if (value->data != NULL) {
        const sn_tensor tensor = sn_constant_tensor(value);
        int64_t number = sn_load_int(&tensor, index);
        return sn_dim_known(number) ? number : sn_dim_unknown(dims);
    }
    return value->symbols != NULL ? value->symbols[index] : sn_dim_unknown(dims);
}

/* Elementwise operators. */

static bool is_moderate(sn_dim dim) {
    return !sn_dim_known(dim) || (dim >= -LARGEST_TERM && dim <= LARGEST_TERM);
}

/* 1 if the value is above zero, else 0. */
static sn_dim positive(sn_dims *dims, sn_dim value) {
    if (sn_dim_nonnegative(dims, sn_dim_sub(dims, 0, value))) {
        return 0;
    }
    if (sn_dim_nonnegative(dims, sn_dim_sub(dims, value, 1))) {
        return 1;
    }
    return sn_dim_min(dims, sn_dim_max(dims, value, 0), 1);
}

static sn_dim nonzero(sn_dims *dims, sn_dim value) {
    sn_dim above = positive(dims, value);
    sn_dim below = positive(dims, sn_dim_sub(dims, 0, value));
    return above == 1 || below == 1 ? 1 : sn_dim_add(dims, above, below);
}

/* Rounds towards zero, as Div does. A divisor that may be zero is left to fail when it runs. */
static sn_dim quotient(sn_dims *dims, sn_dim a, sn_dim b) {
    if (b == 0 || !sn_dim_nonnegative(dims, b)) {
        return sn_dim_unknown(dims);
    }
    sn_dim floored = sn_dim_floor_div(dims, a, b);
    if (sn_dim_nonnegative(dims, a) || sn_dim_mul(dims, floored, b) == a) {
        return floored;
    }
    sn_dim above = sn_dim_floor_div(dims, sn_dim_max(dims, a, 0), b);
    sn_dim below = sn_dim_floor_div(dims, sn_dim_max(dims, sn_dim_sub(dims, 0, a), 0), b);
    return sn_dim_sub(dims, above, below);
}

static sn_dim product(sn_dims *dims, sn_dim a, sn_dim b) {
    sn_dim result = sn_dim_mul(dims, a, b);
    return is_moderate(result) ? result : sn_dim_unknown(dims);
}

static sn_dim arithmetic(sn_dims *dims, const sn_instruction *instruction, sn_dim a, sn_dim b,
                         sn_dim c) {
    bool logical = instruction->dtype == SNUG_BOOL;
    switch (instruction->code) {
    case SN_CODE_ADD:
        return sn_dim_add(dims, a, b);
    case SN_CODE_SUB:
        return sn_dim_sub(dims, a, b);
    case SN_CODE_MUL:
        return product(dims, a, b);
    case SN_CODE_DIV:
        return quotient(dims, a, b);
    case SN_CODE_FMOD:
        return sn_dim_sub(dims, a, sn_dim_mul(dims, quotient(dims, a, b), b));
    case SN_CODE_NEG:
        return sn_dim_sub(dims, 0, a);
    case SN_CODE_ABS:
        return sn_dim_max(dims, a, sn_dim_sub(dims, 0, a));
    case SN_CODE_LESS:
        return positive(dims, sn_dim_sub(dims, b, a));
    case SN_CODE_LESS_EQUAL:
        return sn_dim_sub(dims, 1, positive(dims, sn_dim_sub(dims, a, b)));
    case SN_CODE_EQUAL:
        return sn_dim_sub(dims, 1, nonzero(dims, sn_dim_sub(dims, a, b)));
    case SN_CODE_SELECT:
        return sn_dim_add(dims, c, sn_dim_mul(dims, a, sn_dim_sub(dims, b, c)));
    case SN_CODE_AND:
        return logical ? sn_dim_min(dims, a, b) : sn_dim_unknown(dims);
    case SN_CODE_OR:
        return logical ? sn_dim_max(dims, a, b) : sn_dim_unknown(dims);
    case SN_CODE_XOR:
        return logical ? nonzero(dims, sn_dim_sub(dims, a, b)) : sn_dim_unknown(dims);
    case SN_CODE_CAST:
        return logical ? nonzero(dims, a) : a;
    default:
        return sn_dim_unknown(dims);
    }
}

static sn_dim apply(sn_dims *dims, const sn_instruction *instruction, const sn_dim *registers) {
    sn_dim operands[3] = {0};
    bool moderate = true;
    for (int i = 0; i < sn_code_arity((sn_code)instruction->code); i++) {
        operands[i] = registers[instruction->operands[i]];
        moderate &= is_moderate(operands[i]);
    }
    if (instruction->code == SN_CODE_MIN) {
        return sn_dim_min(dims, operands[0], operands[1]);
    }
    if (instruction->code == SN_CODE_MAX) {
        return sn_dim_max(dims, operands[0], operands[1]);
    }
    if (instruction->code == SN_CODE_SELECT && sn_dim_known(operands[0])) {
        return operands[operands[0] != 0 ? 1 : 2];
    }
    if (!moderate) {
        return sn_dim_unknown(dims);
    }
    sn_dim result = arithmetic(dims, instruction, operands[0], operands[1], operands[2]);
    return sn_dim_known(result) ? sn_wrap_integer(result, (snug_dtype)instruction->dtype) : result;
}

static sn_dim stretched_element(const sn_node *node, int input, int64_t index) {
    const sn_value *value = node->inputs[input];
    const sn_tensor output = sn_tensor_dense(&node->outputs[0]->type, SN_LAYOUT_ROW_MAJOR, NULL);
    const sn_tensor own = sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, NULL);
    const sn_tensor stretched = sn_tensor_broadcast(&own, &output);
    return element_of(node->graph->model->dims, value, sn_locate_index(&stretched, index));
}

static sn_dim run_formula(const sn_node *node, const sn_formula *formula, int64_t index) {
    sn_dim registers[SN_FORMULA_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *instruction = &formula->instructions[i];
        if (instruction->code == SN_CODE_INPUT) {
            registers[i] = stretched_element(node, instruction->operands[0], index);
        } else if (instruction->code == SN_CODE_CONSTANT) {
            registers[i] = sn_dim_number(instruction->integer);
        } else {
            registers[i] = apply(node->graph->model->dims, instruction, registers);
        }
    }
    return registers[formula->count - 1];
}

/* Mod's own formula goes through signs; with a divisor of no sign it is much simpler. */
static sn_dim floored_remainder(const sn_node *node, int64_t index) {
    sn_dims *dims = node->graph->model->dims;
    sn_dim a = stretched_element(node, 0, index);
    sn_dim b = stretched_element(node, 1, index);
    if (b == 0 || !sn_dim_nonnegative(dims, b) || !is_moderate(a) || !is_moderate(b)) {
        return sn_dim_unknown(dims);
    }
    sn_dim rest = sn_dim_sub(dims, a, sn_dim_mul(dims, sn_dim_floor_div(dims, a, b), b));
    if (sn_dim_known(b)) {
        sn_dim_assume_size(dims, rest);
    }
    return rest;
}

static snug_status follow_formula(const sn_node *node, sn_dim *symbols, bool *followed) {
    sn_formula formula;
    SN_TRY(sn_node_formula(node, &formula));
    *followed = true;
    for (int i = 0; i < formula.count; i++) {
        const sn_instruction *instruction = &formula.instructions[i];
        const sn_type scalar = {.dtype = (snug_dtype)instruction->dtype};
        bool reads = instruction->code == SN_CODE_INPUT;
        *followed &= holds_symbols(reads ? &node->inputs[instruction->operands[0]]->type : &scalar);
    }
    bool floors = sn_node_is(node, "Mod") && sn_node_int(node, "fmod", 0) == 0;
    for (int64_t i = 0; *followed && i < sn_type_count(&node->outputs[0]->type); i++) {
        symbols[i] = floors ? floored_remainder(node, i) : run_formula(node, &formula, i);
    }
    return SNUG_OK;
}

/* Operators that move elements. */

/* Whether the operator copies this input's elements, rather than being steered by them. */
static bool is_moved(const sn_node *node, int input) {
    int first = sn_op_reads_on_host(node->op, 0) ? 1 : 0;
    return input == first || node->op->max_inputs == SN_VARIADIC;
}

static bool only_moves(const sn_node *node) {
    bool moves = (node->op->flags & SN_OP_MOVES_DIMS) != 0;
    for (int i = 0; moves && i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        moves = input == NULL ||
                (is_moved(node, i) ? holds_symbols(&input->type) : input->data != NULL);
    }
    return moves;
}

static snug_status move_symbols(const sn_node *node, sn_fact *facts, sn_arena *scratch) {
    sn_type *types = sn_arena_alloc(scratch, (size_t)node->output_count, sizeof *types);
    void **results = sn_arena_alloc(scratch, (size_t)node->output_count, sizeof *results);
    if (types == NULL || results == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NULL || !is_moved(node, i)) {
            continue;
        }
        int64_t count = sn_type_count(&facts[i].type);
        sn_dim *items = sn_arena_alloc(scratch, (size_t)count, sizeof *items);
        if (items == NULL) {
            return sn_fail_host_memory();
        }
        for (int64_t k = 0; k < count; k++) {
            items[k] = element_of(node->graph->model->dims, node->inputs[i], k);
        }
        facts[i].type.dtype = SNUG_INT64;
        facts[i].data = items;
    }
    for (int i = 0; i < node->output_count; i++) {
        types[i] = node->outputs[i]->type;
        types[i].dtype = SNUG_INT64;
        results[i] = (sn_dim *)node->outputs[i]->symbols;
    }
    return sn_evaluate(node, facts, types, results);
}

/* An index out of range is reported if the node ever runs. */
static snug_status follow_moves(const sn_node *node, bool *followed) {
    sn_arena scratch = {0};
    sn_fact *facts = sn_node_facts(node);
    snug_status status = facts ? move_symbols(node, facts, &scratch) : sn_fail_host_memory();
    sn_free(facts);
    sn_arena_release(&scratch);
    *followed = status == SNUG_OK;
    return status == SNUG_INVALID_ARGUMENT ? SNUG_OK : status;
}

/* Operators that measure, and the rest. */

static bool follow_measure(const sn_node *node, sn_dim *symbols) {
    const sn_type *input = &node->inputs[0]->type;
    if (input->rank == SN_UNKNOWN_RANK) {
        return false;
    }
    if (sn_node_is(node, "Size")) {
        symbols[0] = sn_dim_product(node->graph->model->dims, input->dims, input->rank);
        return true;
    }
    int64_t start = sn_node_int(node, "start", 0);
    start = start < 0 ? SN_MAX(start + input->rank, 0) : SN_MIN(start, input->rank);
    for (int64_t i = 0; i < node->outputs[0]->type.dims[0]; i++) {
        symbols[i] = input->dims[start + i];
    }
    return true;
}

static bool follow_whole_input(const sn_node *node, sn_dim *symbols) {
    sn_dims *dims = node->graph->model->dims;
    const sn_value *input = node->inputs[0];
    if (!holds_symbols(&input->type)) {
        return false;
    }
    int64_t count = sn_type_count(&input->type);
    int64_t output_count = sn_type_count(&node->outputs[0]->type);
    if (sn_node_is(node, "ReduceProd") && output_count == 1) {
        symbols[0] = 1;
        for (int64_t i = 0; i < count; i++) {
            symbols[0] = product(dims, symbols[0], element_of(dims, input, i));
        }
        return true;
    }
    for (int64_t i = 0; count == output_count && i < count; i++) {
        symbols[i] = element_of(dims, input, i);
    }
    return count == output_count;
}

static snug_status follow(const sn_node *node, sn_dim *symbols, bool *followed) {
    if (sn_node_is(node, "Dimensions")) {
        size_t count = 0;
        const sn_dim *values = sn_node_ints(node, "values", &count);
        memcpy(symbols, values, count * sizeof *values);
        *followed = true;
    } else if (node->op->flags & SN_OP_SHAPE_ONLY) {
        *followed = follow_measure(node, symbols);
    } else if ((node->op->flags & SN_OP_RESHAPES) || sn_node_is(node, "ReduceProd")) {
        *followed = follow_whole_input(node, symbols);
    } else if (node->op->emit != NULL) {
        return follow_formula(node, symbols, followed);
    } else if (only_moves(node)) {
        return follow_moves(node, followed);
    }
    return SNUG_OK;
}

snug_status sn_infer_symbols(sn_node *node) {
    sn_model *model = node->graph->model;
    for (int i = 0; i < node->output_count; i++) {
        if (!holds_symbols(&node->outputs[i]->type)) {
            return SNUG_OK;
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        sn_value *output = node->outputs[i];
        size_t count = (size_t)sn_type_count(&output->type);
        output->symbols = sn_arena_alloc(&model->arena, count, sizeof(sn_dim));
        SN_TRY(output->symbols != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    bool followed = false;
    SN_TRY(follow(node, (sn_dim *)node->outputs[0]->symbols, &followed));
    for (int i = 0; !followed && i < node->output_count; i++) {
        for (int64_t k = 0; k < sn_type_count(&node->outputs[i]->type); k++) {
            ((sn_dim *)node->outputs[i]->symbols)[k] = sn_dim_unknown(model->dims);
        }
    }
    return SNUG_OK;
}
