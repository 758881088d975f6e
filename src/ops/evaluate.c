/* The reference: any operator, on the host, by its reference kernels. */
#include "ops/evaluate.h"

#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/traits.h"

#define DEFINE_LOOP(name)                                                                          \
    static void loop_##name(const void *arguments, int64_t begin, int64_t end) {                   \
        for (int64_t index = begin; index < end; index++) {                                        \
            sn_##name##_element(arguments, index);                                                 \
        }                                                                                          \
    }
SN_ELEMENTS(DEFINE_LOOP)

#define LIST_LOOP(name) loop_##name,
static void (*const loops[])(const void *, int64_t, int64_t) = {SN_ELEMENTS(LIST_LOOP)};

void sn_element_run(int element, const void *arguments, int64_t begin, int64_t end) {
    loops[element](arguments, begin, end);
}

snug_status sn_call_execute(const sn_call *call) {
    if (call->node->op->run != NULL) {
        return call->node->op->run(call);
    }
    sn_formula formula;
    SN_TRY(sn_node_formula(call->node, &formula));
    return sn_formula_run(call, &formula);
}

/* A message lists no more of the nodes that may have raised a fault. */
#define MOST_SUSPECTS 3

/* The kernels share one fault word, so this names the nodes that can raise that kind of fault. */
static void append_suspects(const sn_model *model, bool divides, sn_text *text) {
    size_t count = 0;
    for (size_t i = 0; model != NULL && i < model->nodes.count; i++) {
        const sn_node *node = model->nodes.items[i];
        if (node->removed || node->on_host || (node->op->emit != NULL) != divides ||
            !sn_node_can_fault(node)) {
            continue;
        }
        if (count++ < MOST_SUSPECTS) {
            sn_text_append(text, " %s %s node \"%.100s\"", count == 1 ? "in" : "or", node->op->name,
                           node->name);
        }
    }
    if (count > MOST_SUSPECTS) {
        sn_text_append(text, " or %zu more", count - MOST_SUSPECTS);
    }
}

snug_status sn_fault_status(int32_t fault, const sn_model *model) {
    if (fault == SN_FAULT_NONE) {
        return SNUG_OK;
    }
    if (fault != SN_FAULT_INDEX && fault != SN_FAULT_DIVISION) {
        return sn_fail(SNUG_INTERNAL_ERROR, "a kernel reported the unknown fault %d", fault);
    }
    bool divides = fault == SN_FAULT_DIVISION;
    sn_text suspects = {0};
    append_suspects(model, divides, &suspects);
    sn_set_message("%s%s", divides ? "an integer was divided by zero" : "an index is out of range",
                   sn_text_peek(&suspects));
    sn_text_release(&suspects);
    return SNUG_INVALID_ARGUMENT;
}

static snug_status launch_on_host(const sn_call *call, int element, const void *arguments,
                                  size_t size, int64_t count) {
    (void)call;
    (void)size;
    sn_element_run(element, arguments, 0, count);
    return SNUG_OK;
}

static void copy_views(const sn_call *call) {
    const sn_tensor *source = &call->inputs[0];
    for (int i = 0; i < call->node->output_count; i++) {
        if (sn_tensor_count(&call->outputs[i]) == 0) {
            continue;
        }
        sn_tensor view = call->outputs[i];
        int64_t offset = 0;
        if (call->node->op->view != NULL) {
            call->node->op->view(call, i, &view, &offset);
        }
        view.data = (char *)source->data + offset * (int64_t)snug_dtype_size(source->dtype);
        sn_host_copy(&call->outputs[i], &view);
    }
}

static snug_status execute(sn_call *call) {
    const sn_op *op = call->node->op;
    if (op->view != NULL || (op->flags & SN_OP_RESHAPES)) {
        copy_views(call);
        return SNUG_OK;
    }
    if (op->run == NULL && op->emit == NULL) {
        return sn_fail(SNUG_INTERNAL_ERROR, "only the planner can evaluate it");
    }
    size_t workspace_size = op->workspace != NULL ? op->workspace(call) : 0;
    call->workspace = workspace_size > 0 ? sn_alloc_bytes(workspace_size) : NULL;
    if (workspace_size > 0 && call->workspace == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = sn_call_execute(call);
    sn_free(call->workspace);
    return status != SNUG_OK ? status : sn_fault_status(*call->fault, NULL);
}

snug_status sn_evaluate(const sn_node *node, const sn_fact *inputs, const sn_type *outputs,
                        void *const *results) {
    sn_tensor *tensors = sn_alloc((size_t)node->input_count + node->output_count, sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        if (inputs[i].type.dtype != SNUG_DTYPE_NONE) {
            tensors[i] = sn_tensor_dense(&inputs[i].type, SN_LAYOUT_ANY, (void *)inputs[i].data);
        }
    }
    bool has_elements = false;
    for (int i = 0; i < node->output_count; i++) {
        tensors[node->input_count + i] = sn_tensor_dense(&outputs[i], SN_LAYOUT_ANY, results[i]);
        has_elements |= sn_type_count(&outputs[i]) > 0;
    }
    int32_t fault = SN_FAULT_NONE;
    sn_call call = {
        .node = node,
        .inputs = tensors,
        .outputs = tensors + node->input_count,
        .fault = &fault,
        .launch = launch_on_host,
    };
    snug_status status = has_elements ? execute(&call) : SNUG_OK;
    sn_free(tensors);
    SN_TRY_IN(status, "%s node \"%s\"", node->op->name, node->name);
    return SNUG_OK;
}
