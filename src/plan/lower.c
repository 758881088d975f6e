/* Turns a device node into a view where strides allow, and otherwise into a step. */
#include "ops/rules.h"
#include "plan/tracer.h"

static snug_status add_view(sn_tracer *tracer, const sn_value *value, const sn_slot *source,
                            const sn_tensor *view, int64_t elements_on) {
    int64_t distance = elements_on * (int64_t)snug_dtype_size(view->dtype);
    const sn_slot slot = {
        .tensor = *view,
        .buffer = source->buffer,
        .offset = source->offset + (size_t)distance,
        .name = value->name,
    };
    return sn_add_slot(tracer, &slot, &tracer->slots[value->id]);
}

static snug_status add_output(sn_tracer *tracer, const sn_value *value, const sn_tensor *tensor) {
    return sn_add_scratch(tracer, value->name, tensor, &tracer->slots[value->id]);
}

/* Where a reshape must copy, a picture whose channels are innermost keeps them there. */
static sn_layout layout_after_reshape(const sn_value *value, const sn_tensor *source, int rank) {
    if (value->layout != SN_LAYOUT_ANY) {
        return value->layout;
    }
    bool rows_inner = source->rank == 0 || source->strides[source->rank - 1] == 1;
    bool is_picture = rank == 4 && source->rank > 4 && !rows_inner;
    return is_picture ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
}

static snug_status lower_reshape(sn_tracer *tracer, const sn_value *value, sn_slot *source,
                                 const sn_type *type) {
    sn_tensor view;
    for (const sn_slot *slot = source; slot != NULL; slot = slot->copy) {
        if (sn_tensor_reshape(&slot->tensor, type, &view)) {
            return add_view(tracer, value, slot, &view, 0);
        }
    }
    /* Copy into the result as seen in the source's shape. A row-major result always can be. */
    const sn_type source_type = sn_tensor_type(&source->tensor);
    sn_layout layout = layout_after_reshape(value, &source->tensor, type->rank);
    sn_tensor result = sn_tensor_dense(type, layout, NULL);
    if (!sn_tensor_reshape(&result, &source_type, &view)) {
        result = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL);
        view = sn_tensor_dense(&source_type, SN_LAYOUT_ROW_MAJOR, NULL);
    }
    SN_TRY(add_output(tracer, value, &result));
    sn_slot target = *tracer->slots[value->id];
    target.tensor = view;
    return sn_draft_copy(tracer, &target, source);
}

static snug_status lower_views(sn_tracer *tracer, const sn_node *node, sn_slot *const *slots,
                               const sn_type *types) {
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    sn_tensor *tensors = sn_arena_alloc(&tracer->arena, count, sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    sn_tensor *outputs = tensors + node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        tensors[i] = slots[i] != NULL ? sn_slot_operand(slots[i]).tensor : tensors[i];
    }
    for (int i = 0; i < node->output_count; i++) {
        outputs[i] = sn_tensor_dense(&types[i], SN_LAYOUT_ROW_MAJOR, NULL);
    }
    const sn_call call = {.node = node, .inputs = tensors, .outputs = outputs};
    for (int i = 0; i < node->output_count; i++) {
        sn_tensor view = outputs[i];
        int64_t offset = 0;
        if (sn_tensor_count(&view) == 0) {
            SN_TRY(add_output(tracer, node->outputs[i], &view));
            continue;
        }
        node->op->view(&call, i, &view, &offset);
        SN_TRY(add_view(tracer, node->outputs[i], slots[0], &view, offset));
    }
    return SNUG_OK;
}

/* A Gather of one position that the planner knows, such as a loop's row, is a window. */
static bool picks_window(const sn_node *node, sn_slot *const *slots, const sn_type *type,
                         sn_tensor *view, int64_t *offset) {
    int64_t position = 0;
    if (!sn_node_is(node, "Gather") || slots[0]->buffer == NULL || slots[1]->host == NULL ||
        slots[1]->tensor.rank != 0 || slots[1]->buffer != NULL || sn_type_count(type) == 0 ||
        node->inputs[0]->is_constant || slots[0]->tensor.dtype != type->dtype ||
        sn_slot_number(slots[1], "index", &position) != SNUG_OK) {
        return false;
    }
    const sn_tensor *whole = &slots[0]->tensor;
    int axis = sn_node_axis(node, 0, whole->rank);
    position += position < 0 ? whole->dims[axis] : 0;
    if (position < 0 || position >= whole->dims[axis]) {
        return false;
    }
    *offset = position * whole->strides[axis];
    *view = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL);
    for (int each = 0; each < type->rank; each++) {
        view->strides[each] = whole->strides[each + (each >= axis)];
    }
    return true;
}

static bool repeats_elements(const sn_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->strides[axis] == 0 && tensor->dims[axis] > 1) {
            return true;
        }
    }
    return false;
}

/* An output that neither its kernel nor its consumers have a wish for follows its largest input. */
static sn_tensor lay_out(const sn_node *node, sn_slot *const *inputs, const sn_type *type,
                         sn_layout layout) {
    const sn_slot *model = NULL;
    for (int i = 0; i < node->input_count && layout == SN_LAYOUT_ANY; i++) {
        const sn_slot *input = inputs[i];
        if (input != NULL && input->buffer != NULL && input->buffer->space != SN_SPACE_WEIGHTS &&
            input->tensor.rank == type->rank && !repeats_elements(&input->tensor) &&
            (model == NULL || sn_tensor_count(&input->tensor) > sn_tensor_count(&model->tensor))) {
            model = input;
        }
    }
    return model != NULL ? sn_tensor_dense_like(type, &model->tensor, NULL)
                         : sn_tensor_dense(type, layout, NULL);
}

/* Asks the kernel for a layout per input and output. */
static snug_status ask_layouts(sn_tracer *tracer, sn_step step, sn_slot *const *slots,
                               const sn_type *types, sn_layout *layouts) {
    if (step.kernel->kind->arrange == NULL) {
        return SNUG_OK;
    }
    size_t count = (size_t)step.input_count + (size_t)step.output_count;
    step.inputs = sn_arena_alloc(&tracer->arena, count, sizeof(sn_operand));
    if (step.inputs == NULL) {
        return sn_fail_host_memory();
    }
    step.outputs = step.inputs + step.input_count;
    for (int i = 0; i < step.input_count; i++) {
        step.inputs[i] = slots[i] != NULL ? sn_slot_operand(slots[i]) : step.inputs[i];
    }
    for (int i = 0; i < step.output_count; i++) {
        if (i == 0 || sn_value_used(step.node->outputs[i])) {
            step.outputs[i].tensor = sn_tensor_dense(&types[i], SN_LAYOUT_ROW_MAJOR, NULL);
        }
    }
    step.kernel->kind->arrange(&step, layouts, layouts + step.input_count);
    return SNUG_OK;
}

/* Fast kernels never see an empty tensor. */
static bool any_empty(const sn_node *node, sn_slot *const *slots, const sn_type *types) {
    bool empty = false;
    for (int i = 0; i < node->input_count; i++) {
        empty |= slots[i] != NULL && slots[i]->buffer != NULL && sn_slot_bytes(slots[i]) == 0;
    }
    for (int i = 0; i < node->output_count; i++) {
        empty |= sn_type_count(&types[i]) == 0;
    }
    return empty;
}

static snug_status lower_step(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                              const sn_type *types) {
    const sn_kernel *kernel = tracer->program->kernels[node->id];
    const sn_step step = {
        .kernel = kernel == NULL || any_empty(node, slots, types) ? &sn_reference_kernel : kernel,
        .node = node,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .overwritten_input = -1,
    };
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    sn_layout *layouts = sn_arena_alloc(&tracer->arena, count, sizeof *layouts);
    if (layouts == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(ask_layouts(tracer, step, slots, types, layouts));
    for (int i = 0; i < node->input_count; i++) {
        bool is_private = kernel != NULL && i < SN_PACKED_INPUTS && kernel->packing[i].is_private;
        if (slots[i] != NULL && slots[i]->buffer != NULL &&
            !(is_private && node->inputs[i]->is_constant)) {
            SN_TRY(sn_need_layout(tracer, layouts[i], &slots[i]));
        }
    }
    sn_slot **outputs = slots + node->input_count;
    bool has_elements = false;
    for (int i = 0; i < node->output_count; i++) {
        const sn_value *value = node->outputs[i];
        sn_layout wish = layouts[node->input_count + i];
        const sn_tensor tensor =
            lay_out(node, slots, &types[i], wish != SN_LAYOUT_ANY ? wish : value->layout);
        SN_TRY(add_output(tracer, value, &tensor));
        outputs[i] = i == 0 || sn_value_used(value) ? tracer->slots[value->id] : NULL;
        has_elements |= outputs[i] != NULL && sn_slot_bytes(outputs[i]) > 0;
    }
    if (!has_elements || sn_concatenate_in_place(tracer, node, slots, outputs[0])) {
        return SNUG_OK;
    }
    return sn_draft_step(tracer, &step, slots);
}

/* Leaves each input in the one place where the operator reads it. */
static snug_status settle_inputs(sn_tracer *tracer, const sn_node *node, sn_slot **slots) {
    for (int i = 0; i < node->input_count; i++) {
        if (slots[i] == NULL) {
            continue;
        }
        if (!sn_op_reads_on_host(node->op, i)) {
            SN_TRY(sn_need_on_device(tracer, slots[i]));
        } else if (slots[i]->buffer != NULL) {
            const sn_type type = sn_tensor_type(&slots[i]->tensor);
            const sn_slot on_host = {
                .tensor = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL),
                .host = slots[i]->host,
            };
            SN_TRY(sn_add_slot(tracer, &on_host, &slots[i]));
        }
    }
    return SNUG_OK;
}

snug_status sn_lower_node(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                          const sn_type *types) {
    sn_tensor window;
    int64_t offset = 0;
    if (picks_window(node, slots, &types[0], &window, &offset)) {
        return add_view(tracer, node->outputs[0], slots[0], &window, offset);
    }
    SN_TRY(settle_inputs(tracer, node, slots));
    if (slots[0] != NULL && (node->op->flags & SN_OP_RESHAPES)) {
        return lower_reshape(tracer, node->outputs[0], slots[0], &types[0]);
    }
    if (slots[0] != NULL && node->op->view != NULL) {
        return lower_views(tracer, node, slots, types);
    }
    return lower_step(tracer, node, slots, types);
}
