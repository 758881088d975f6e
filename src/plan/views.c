/* Nodes that need no step, because new strides over their input's buffer give their result. */
#include "ops/element.h"
#include "ops/rules.h"
#include "plan/tracer.h"

static void set_view(sn_meta *view, const sn_meta *source, int64_t elements_on) {
    view->tensor.data = NULL;
    view->offset =
        source->offset + (size_t)(elements_on * (int64_t)snug_dtype_size(view->tensor.dtype));
}

static snug_status bind_view(sn_tracer *tracer, const sn_value *value, const sn_slot *source,
                             const sn_meta *view) {
    const sn_slot model = {
        .meta = sn_unify(tracer->recorder, value, view),
        .buffer = source->buffer,
        .base = source->base,
        .name = value->name,
    };
    sn_slot *slot = NULL;
    SN_TRY(sn_add_slot(tracer, &model, &slot));
    return sn_bind_value(tracer, value, slot);
}

/* Inputs: the source and the new shape. Decides whether there is a view. */
static snug_status reshape_view_rule(sn_rule_call *call) {
    const sn_type type = sn_tensor_type(&call->inputs[1]->tensor);
    call->decision = sn_tensor_reshape(&call->inputs[0]->tensor, &type, &call->outputs[0].tensor);
    set_view(call->outputs, call->inputs[0], 0);
    return SNUG_OK;
}

/* Where a reshape must copy, a picture whose channels are innermost keeps them there. */
static sn_layout layout_after_reshape(sn_layout wanted, const sn_tensor *source, int rank) {
    if (wanted != SN_LAYOUT_ANY) {
        return wanted;
    }
    bool rows_inner = source->rank == 0 || source->strides[source->rank - 1] == 1;
    bool is_picture = rank == 4 && source->rank > 4 && !rows_inner;
    return is_picture ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
}

/* Gives the dense result, and the same as seen in the source's shape, for copying into. A row-major
 * result can always be seen so. */
static snug_status reshape_copy_rule(sn_rule_call *call) {
    const sn_tensor *source = &call->inputs[0]->tensor;
    const sn_type source_type = sn_tensor_type(source);
    const sn_type type = sn_tensor_type(&call->inputs[1]->tensor);
    sn_tensor *result = &call->outputs[0].tensor;
    sn_tensor *target = &call->outputs[1].tensor;
    sn_layout layout = layout_after_reshape((sn_layout)call->argument, source, type.rank);
    *result = sn_tensor_dense(&type, layout, NULL);
    if (!sn_tensor_reshape(result, &source_type, target)) {
        *result = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
        *target = sn_tensor_dense(&source_type, SN_LAYOUT_ROW_MAJOR, NULL);
    }
    return SNUG_OK;
}

snug_status sn_lower_reshape(sn_tracer *tracer, const sn_node *node, sn_slot *source,
                             const sn_meta *shape) {
    const sn_value *value = node->outputs[0];
    const sn_slot *slot = source;
    do {
        sn_rule_call view = {.rule = reshape_view_rule,
                             .inputs = (const sn_meta *[]){slot->meta, shape},
                             .input_count = 2,
                             .output_count = 1};
        SN_TRY(sn_derive(tracer->recorder, &view));
        if (view.decision) {
            return bind_view(tracer, value, slot, view.outputs);
        }
        slot = slot->copy;
    } while (slot != NULL);
    sn_rule_call copy = {.rule = reshape_copy_rule,
                         .argument = value->layout,
                         .inputs = (const sn_meta *[]){source->meta, shape},
                         .input_count = 2,
                         .output_count = 2};
    SN_TRY(sn_derive(tracer->recorder, &copy));
    sn_slot *result = NULL;
    SN_TRY(sn_add_scratch(tracer, value->name, sn_unify(tracer->recorder, value, copy.outputs),
                          &result));
    SN_TRY(sn_bind_value(tracer, value, result));
    sn_slot target = *result;
    target.meta = &copy.outputs[1];
    return sn_draft_copy(tracer, &target, source);
}

/* Inputs: the node's, then the shapes of its outputs. */
static snug_status views_rule(sn_rule_call *call) {
    const sn_node *node = call->node;
    sn_tensor *tensors = sn_rule_memory(call, (size_t)call->input_count * sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < call->input_count; i++) {
        tensors[i] = call->inputs[i]->tensor;
    }
    const sn_call operands = {
        .node = node, .inputs = tensors, .outputs = tensors + node->input_count};
    for (int i = 0; i < node->output_count; i++) {
        sn_meta *view = &call->outputs[i];
        view->tensor = operands.outputs[i];
        if (call->inputs[node->input_count + i]->bytes > 0) {
            int64_t offset = 0;
            node->op->view(&operands, i, &view->tensor, &offset);
            set_view(view, call->inputs[0], offset);
        }
    }
    return SNUG_OK;
}

snug_status sn_lower_views(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                           const sn_meta *shapes) {
    SN_TRY(sn_list_operands(tracer, node, inputs, shapes));
    sn_rule_call call = {.rule = views_rule,
                         .node = node,
                         .inputs = tracer->arguments.items,
                         .input_count = node->input_count + node->output_count,
                         .output_count = node->output_count};
    SN_TRY(sn_derive(tracer->recorder, &call));
    for (int i = 0; i < node->output_count; i++) {
        const sn_value *value = node->outputs[i];
        if (shapes[i].bytes > 0) {
            SN_TRY(bind_view(tracer, value, inputs[0], &call.outputs[i]));
            continue;
        }
        sn_slot *empty = NULL;
        SN_TRY(sn_add_scratch(tracer, value->name, &shapes[i], &empty));
        SN_TRY(sn_bind_value(tracer, value, empty));
    }
    return SNUG_OK;
}

/* Inputs: the source, the position and the result's shape. Decides whether that is in range. */
static snug_status gather_view_rule(sn_rule_call *call) {
    const sn_tensor *whole = &call->inputs[0]->tensor;
    int axis = sn_node_axis(call->node, 0, whole->rank);
    int64_t position = sn_load_int(&call->inputs[1]->tensor, 0);
    position += position < 0 ? whole->dims[axis] : 0;
    call->decision = position >= 0 && position < whole->dims[axis];
    sn_meta *view = call->outputs;
    view->tensor = call->inputs[2]->tensor;
    for (int each = 0; each < view->tensor.rank; each++) {
        view->tensor.strides[each] = whole->strides[each + (each >= axis)];
    }
    set_view(view, call->inputs[0], call->decision ? position * whole->strides[axis] : 0);
    return SNUG_OK;
}

/* A Gather of one position that the planner knows, such as a loop's row, is a view. */
snug_status sn_try_gather_view(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                               const sn_meta *shapes, bool *is_done) {
    if (!sn_node_is(node, "Gather") || inputs[0]->buffer == NULL || inputs[1]->host == NULL ||
        inputs[1]->meta->tensor.rank != 0 || inputs[1]->buffer != NULL || shapes[0].bytes == 0 ||
        node->inputs[0]->is_constant || inputs[0]->meta->tensor.dtype != shapes[0].tensor.dtype) {
        return SNUG_OK;
    }
    sn_rule_call call = {.rule = gather_view_rule,
                         .node = node,
                         .inputs = (const sn_meta *[]){inputs[0]->meta, inputs[1]->host, shapes},
                         .input_count = 3,
                         .output_count = 1};
    SN_TRY(sn_derive(tracer->recorder, &call));
    *is_done = call.decision != 0;
    return *is_done ? bind_view(tracer, node->outputs[0], inputs[0], call.outputs) : SNUG_OK;
}

snug_status sn_add_window(sn_tracer *tracer, const sn_slot *whole, int axis, int64_t start,
                          int64_t size, bool drops, sn_slot **window) {
    sn_tensor tensor = whole->meta->tensor;
    tensor.data = NULL;
    tensor.dims[axis] = size;
    int64_t distance = sn_tensor_count(&tensor) > 0 ? start * tensor.strides[axis] : 0;
    size_t offset =
        whole->meta->offset + (size_t)(distance * (int64_t)snug_dtype_size(tensor.dtype));
    tensor.rank -= drops;
    for (int later = axis; drops && later < tensor.rank; later++) {
        tensor.dims[later] = tensor.dims[later + 1];
        tensor.strides[later] = tensor.strides[later + 1];
    }
    sn_slot part = {.buffer = whole->buffer, .base = whole->base, .name = whole->name};
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, offset, &part.meta));
    return sn_add_slot(tracer, &part, window);
}
