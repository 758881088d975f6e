/* Constant folding: one walk that infers each node, and replaces it if its result is known. */
#include "ops/evaluate.h"
#include "passes/branches.h"
#include "passes/infer.h"
#include "passes/pipeline.h"

/* A result with more elements than its inputs, such as a fill, is stored only up to this size. */
#define LARGEST_GROWN_BYTES ((size_t)1 << 20)

/* All results together take at most this, and some multiple of the model's own constants. */
#define BASE_ALLOWANCE 0x1p26
#define ALLOWANCE_PER_BYTE 8

/* Input times output elements: bounds the time of a GEMM or a window on the evaluator. */
#define LARGEST_WORK 0x1p34

/* The same for all nodes together. What is not folded runs on the device. */
#define BASE_WORK 0x1p26
#define WORK_PER_BYTE 1024

/* A loop may run over an empty tensor's other axes, so they count. */
static double extent(const sn_type *type) {
    double count = 1;
    for (int axis = 0; axis < type->rank; axis++) {
        count *= (double)SN_MAX(type->dims[axis], 1);
    }
    return count;
}

/* Whether every input is a constant and the results are worth storing. Gives their cost. */
static bool can_evaluate(const sn_node *node, size_t *bytes, double *work) {
    double inputs = 0;
    double outputs = 0;
    double reach = 0;
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        if (input != NULL && !input->is_constant) {
            return false;
        }
        inputs += input != NULL ? (double)sn_type_count(&input->type) : 0;
        reach += input != NULL ? extent(&input->type) : 0;
    }
    for (int i = 0; i < node->output_count; i++) {
        const sn_type *type = &node->outputs[i]->type;
        if (!sn_type_known(type)) {
            return false;
        }
        outputs += (double)sn_type_count(type);
        if (!sn_add_size(*bytes, (size_t)sn_type_count(type) * snug_dtype_size(type->dtype),
                         bytes)) {
            return false;
        }
    }
    bool linear = node->op->run == NULL || (node->op->flags & SN_OP_MOVES);
    double rereads = node->op->rereads != NULL ? node->op->rereads(node) : 1;
    *work = linear || outputs == 0 ? 0 : reach * outputs * rereads;
    return (outputs <= inputs || *bytes <= LARGEST_GROWN_BYTES) && *work <= LARGEST_WORK;
}

static snug_status add_result(const sn_node *node, const sn_value *output, sn_value **result) {
    if (node->op->flags & SN_OP_RESHAPES) {
        return sn_graph_add_constant(node->graph, output->name, &output->type,
                                     node->inputs[0]->data, result);
    }
    return sn_graph_copy_constant(node->graph, output->name, &output->type, NULL, result);
}

static snug_status evaluate(sn_node *node, const sn_fact *facts, sn_arena *scratch) {
    size_t count = (size_t)node->output_count;
    sn_type *types = sn_arena_alloc(scratch, count, sizeof *types);
    sn_value **results = sn_arena_alloc(scratch, count, sizeof(sn_value *));
    void **elements = sn_arena_alloc(scratch, count, sizeof *elements);
    if (facts == NULL || types == NULL || results == NULL || elements == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY(add_result(node, node->outputs[i], &results[i]));
        types[i] = results[i]->type;
        elements[i] = results[i]->data->data;
    }
    if (!(node->op->flags & SN_OP_RESHAPES)) {
        SN_TRY(sn_evaluate(node, facts, types, elements));
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_value_replace(node->outputs[i], results[i]));
    }
    sn_remove_if_dead(node);
    return SNUG_OK;
}

/* In a branch, a node that fails stays, to fail if the branch is ever taken. */
static snug_status fold_constants(sn_node *node) {
    sn_arena scratch = {0};
    sn_fact *facts = sn_node_facts(node);
    snug_status status = evaluate(node, facts, &scratch);
    sn_free(facts);
    sn_arena_release(&scratch);
    if (status != SNUG_INVALID_ARGUMENT) {
        return status;
    }
    return node->graph == node->graph->model->main ? SNUG_INVALID_MODEL : SNUG_OK;
}

static snug_status fold_symbols(sn_node *node) {
    for (int i = 0; i < node->output_count && !node->removed; i++) {
        sn_value *output = node->outputs[i];
        if (output->symbols == NULL || !sn_value_used(output) ||
            !sn_dims_computable(node->graph->model, output->symbols,
                                sn_type_count(&output->type))) {
            continue;
        }
        sn_value *folded = NULL;
        SN_TRY(sn_insert_dimensions(node, &output->type, output->symbols, &folded));
        folded->name = output->name;
        SN_TRY(sn_value_forward(output, folded));
    }
    return SNUG_OK;
}

static snug_status fold_graph(sn_graph *graph);

static snug_status fold_bodies(sn_node *node) {
    double condition = 0;
    if (node->op == &sn_if_op && node->inputs[0]->type.dtype == SNUG_BOOL &&
        sn_value_scalar(node->inputs[0], &condition)) {
        return sn_inline_branch(node, condition != 0 ? 0 : 1);
    }
    SN_TRY(sn_enter_bodies(node));
    for (int index = 0; index < sn_body_count(node); index++) {
        SN_TRY(fold_graph(sn_body(node, index)));
    }
    SN_TRY(sn_prune_captures(node));
    return sn_node_infer(node);
}

static snug_status fold_node(sn_node *node) {
    if (sn_body_count(node) > 0) {
        return fold_bodies(node);
    }
    SN_TRY(sn_node_infer(node));
    if (node->held || sn_node_is(node, "Dimensions") || (node->op->flags & SN_OP_CONTROL)) {
        return SNUG_OK;
    }
    size_t bytes = 0;
    double work = 0;
    sn_model *model = node->graph->model;
    if (can_evaluate(node, &bytes, &work) && (double)bytes <= model->fold_bytes_left &&
        work <= model->fold_work_left) {
        model->fold_bytes_left -= node->op->flags & SN_OP_RESHAPES ? 0 : (double)bytes;
        model->fold_work_left -= work;
        return fold_constants(node);
    }
    return fold_symbols(node);
}

static snug_status fold_graph(sn_graph *graph) {
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY(fold_node(node));
    }
    return SNUG_OK;
}

snug_status sn_grant_folding(sn_model *model) {
    double bytes = 0;
    for (size_t i = 0; i < model->values.count; i++) {
        const sn_blob *data = model->values.items[i]->data;
        bytes += data != NULL ? (double)data->size : 0;
    }
    for (size_t i = 0; i < model->nodes.count; i++) {
        const sn_node *node = model->nodes.items[i];
        model->has_layers |= !node->removed && sn_op_is_layer(node->op);
    }
    model->fold_bytes_left = BASE_ALLOWANCE + ALLOWANCE_PER_BYTE * bytes;
    model->fold_work_left = BASE_WORK + WORK_PER_BYTE * bytes;
    return SNUG_OK;
}

snug_status sn_fold_constants(sn_model *model) {
    sn_remove_dead(model);
    SN_TRY(fold_graph(model->main));
    sn_remove_dead(model);
    for (size_t i = 0; i < model->main->outputs.count; i++) {
        if (model->main->outputs.items[i]->kind != SN_VALUE_TENSOR) {
            return sn_fail(SNUG_UNSUPPORTED,
                           "output '%s' is a sequence: only tensors are supported",
                           model->main->output_names.items[i]);
        }
    }
    return SNUG_OK;
}
