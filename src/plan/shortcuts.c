/* Shortcuts for shape arithmetic. A loop's body may have dozens of host nodes that each pick, join
 * or add a few integers, and running an operator's own rules and reference kernel on them costs ten
 * times what the arithmetic does. Where such a node's shapes are fixed, the planner works out once
 * which elements each result comes from. */
#include "plan/shortcuts.h"

#include "ops/elementwise/pointwise.h"
#include "ops/evaluate.h"
#include "ops/reduce/reduce.h"

#define MOST_ELEMENTS 8
#define MOST_INPUTS 8

typedef struct source_element {
    uint8_t input;
    uint8_t index;
} source_element;

/* Each result is its `terms` sources, folded by the code. */
struct sn_shortcut {
    sn_tensor result;
    int count;
    int terms;
    sn_code code;
    source_element sources[2 * MOST_ELEMENTS];
};

static bool holds_few_integers(const sn_value *value) {
    return value->kind == SN_VALUE_TENSOR && value->type.dtype == SNUG_INT64 &&
           sn_type_known(&value->type) && sn_type_count(&value->type) > 0 &&
           sn_type_count(&value->type) <= MOST_ELEMENTS;
}

/* True if the inputs from `first` on are known already. */
static bool are_constant(const sn_node *node, int first) {
    for (int i = first; i < node->input_count; i++) {
        if (node->inputs[i] != NULL && node->inputs[i]->data == NULL) {
            return false;
        }
    }
    return true;
}

/* Runs the operator on tags that name their own places. */
static bool describe_move(const sn_node *node, sn_shortcut *shortcut) {
    int moved = sn_node_is(node, "Concat") ? node->input_count : 1;
    bool moves = moved > 1 || node->op->view != NULL || (node->op->flags & SN_OP_RESHAPES) ||
                 sn_node_is(node, "Gather");
    if (!moves || !are_constant(node, moved)) {
        return false;
    }
    int64_t tags[MOST_INPUTS * MOST_ELEMENTS];
    for (size_t i = 0; i < SN_COUNT_OF(tags); i++) {
        tags[i] = (int64_t)i;
    }
    sn_fact facts[MOST_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            facts[i].type = node->inputs[i]->type;
            facts[i].data =
                i < moved ? &tags[(size_t)i * MOST_ELEMENTS] : node->inputs[i]->data->data;
        }
    }
    int64_t picked[MOST_ELEMENTS] = {0};
    if (sn_evaluate(node, facts, &node->outputs[0]->type, (void *[]){picked}) != SNUG_OK) {
        return false;
    }
    for (int i = 0; i < shortcut->count; i++) {
        shortcut->sources[i] = (source_element){(uint8_t)(picked[i] / MOST_ELEMENTS),
                                                (uint8_t)(picked[i] % MOST_ELEMENTS)};
    }
    shortcut->terms = 1;
    return true;
}

static bool describe_arithmetic(const sn_node *node, sn_shortcut *shortcut) {
    sn_formula formula;
    if (node->op->emit == NULL || sn_node_formula(node, &formula) != SNUG_OK ||
        formula.count != 3) {
        return false;
    }
    const sn_instruction *last = &formula.instructions[2];
    sn_code code = shortcut->code = (sn_code)last->code;
    if (code != SN_CODE_ADD && code != SN_CODE_SUB && code != SN_CODE_MUL && code != SN_CODE_MIN &&
        code != SN_CODE_MAX) {
        return false;
    }
    shortcut->terms = 2;
    for (int term = 0; term < 2; term++) {
        const sn_instruction *load = &formula.instructions[last->operands[term]];
        if (load->code != SN_CODE_INPUT) {
            return false;
        }
        int64_t count = sn_type_count(&node->inputs[load->operands[0]]->type);
        if (count != 1 && count != shortcut->count) {
            return false;
        }
        for (int i = 0; i < shortcut->count; i++) {
            shortcut->sources[2 * i + term] =
                (source_element){load->operands[0], (uint8_t)(i % count)};
        }
    }
    return true;
}

static bool describe_extreme(const sn_node *node, sn_shortcut *shortcut) {
    sn_reduce_kind kind = sn_node_reduce_kind(node);
    shortcut->code = kind == SN_REDUCE_MAX ? SN_CODE_MAX : SN_CODE_MIN;
    shortcut->terms = (int)sn_type_count(&node->inputs[0]->type);
    for (int i = 0; i < shortcut->terms; i++) {
        shortcut->sources[i] = (source_element){0, (uint8_t)i};
    }
    return (kind == SN_REDUCE_MAX || kind == SN_REDUCE_MIN) && shortcut->count == 1 &&
           are_constant(node, 1);
}

snug_status sn_find_shortcut(const sn_node *node, sn_arena *arena, const sn_shortcut **found) {
    bool suits = node->on_host && node->output_count == 1 && node->input_count > 0 &&
                 node->input_count <= MOST_INPUTS && node->inputs[0] != NULL &&
                 holds_few_integers(node->outputs[0]);
    for (int i = 0; suits && i < node->input_count; i++) {
        suits = node->inputs[i] == NULL || holds_few_integers(node->inputs[i]);
    }
    if (!suits) {
        return SNUG_OK;
    }
    const sn_type *type = &node->outputs[0]->type;
    sn_shortcut shortcut = {.result = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL),
                            .count = (int)sn_type_count(type)};
    if (!describe_move(node, &shortcut) && !describe_arithmetic(node, &shortcut) &&
        !describe_extreme(node, &shortcut)) {
        return SNUG_OK;
    }
    *found = sn_arena_copy(arena, &shortcut, 1, sizeof shortcut);
    return *found != NULL ? SNUG_OK : sn_fail_host_memory();
}

/* Wraps on overflow, as the kernels do. */
static int64_t fold(sn_code code, int64_t a, int64_t b) {
    switch (code) {
    case SN_CODE_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case SN_CODE_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case SN_CODE_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case SN_CODE_MIN:
        return SN_MIN(a, b);
    default:
        return SN_MAX(a, b);
    }
}

snug_status sn_shortcut_rule(sn_rule_call *call) {
    const sn_shortcut *shortcut = call->evaluation->planner->nodes[call->node->id].shortcut;
    int64_t *results =
        sn_arena_alloc(&call->evaluation->arena, (size_t)shortcut->count, sizeof *results);
    if (results == NULL) {
        return sn_fail_host_memory();
    }
    const source_element *source = shortcut->sources;
    for (int i = 0; i < shortcut->count; i++) {
        for (int term = 0; term < shortcut->terms; term++, source++) {
            const sn_meta *input = call->inputs[source->input];
            if (source->index >= input->bytes / sizeof(int64_t)) {
                return sn_fail(SNUG_INTERNAL_ERROR, "\"%s\" is smaller than it was compiled to be",
                               call->node->inputs[source->input]->name);
            }
            int64_t number = ((const int64_t *)input->tensor.data)[source->index];
            results[i] = term > 0 ? fold(shortcut->code, results[i], number) : number;
        }
    }
    call->outputs[0].tensor = shortcut->result;
    call->outputs[0].tensor.data = results;
    return SNUG_OK;
}
