/* Turns a device node into a view where strides allow, and otherwise into a step. */
#include "plan/concat_slices.h"

/* A decision holds the layouts of this many operands. */
#define LAYOUT_BITS 4
#define LAYOUTS_PER_DECISION 15

snug_status sn_list_operands(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                             const sn_meta *shapes) {
    SN_TRY(sn_vector_reserve(&tracer->arguments, (size_t)node->input_count + node->output_count));
    const sn_meta **metas = tracer->arguments.items;
    for (int i = 0; i < node->input_count; i++) {
        *metas++ = inputs[i] != NULL ? inputs[i]->meta : sn_absent_meta(tracer->planner);
    }
    for (int i = 0; i < node->output_count; i++) {
        *metas++ = &shapes[i];
    }
    return SNUG_OK;
}

/* Asks the kernel for its operands' layouts, and decides those from operand `argument` on. */
static snug_status arrange_rule(sn_rule_call *call) {
    const sn_node *node = call->node;
    size_t count = (size_t)call->input_count;
    sn_operand *operands = sn_rule_memory(call, count * (sizeof(sn_operand) + sizeof(sn_layout)));
    if (operands == NULL) {
        return sn_fail_host_memory();
    }
    sn_layout *layouts = (sn_layout *)(operands + count);
    for (int i = 0; i < call->input_count; i++) {
        int output = i - node->input_count;
        bool is_absent = output > 0 && !sn_value_used(node->outputs[output]);
        const sn_meta *meta =
            is_absent ? sn_absent_meta(call->evaluation->planner) : call->inputs[i];
        /* Any buffer may yet move into a port or a concatenation. */
        size_t bits = meta->offset | SN_PORT_ALIGNMENT;
        operands[i].tensor = meta->tensor;
        operands[i].space = sn_op_reads_on_host(node->op, i) ? SN_SPACE_HOST : SN_SPACE_SCRATCH;
        operands[i].alignment = (int32_t)(bits & -bits);
        operands[i].offset = meta->offset;
        layouts[i] = SN_LAYOUT_ANY;
    }
    const sn_step step = {
        .kernel = call->evaluation->planner->program->kernels[node->id],
        .node = node,
        .inputs = operands,
        .outputs = operands + node->input_count,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .overwritten_input = -1,
    };
    step.kernel->kind->arrange(&step, layouts, layouts + node->input_count);
    for (int64_t i = 0; i < LAYOUTS_PER_DECISION && call->argument + i < call->input_count; i++) {
        call->decision |= (int64_t)layouts[call->argument + i] << (LAYOUT_BITS * i);
    }
    return SNUG_OK;
}

static snug_status ask_layouts(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                               const sn_meta *shapes, sn_layout *layouts) {
    SN_TRY(sn_list_operands(tracer, node, inputs, shapes));
    int count = node->input_count + node->output_count;
    for (int first = 0; first < count; first += LAYOUTS_PER_DECISION) {
        sn_rule_call call = {.rule = arrange_rule,
                             .node = node,
                             .reads_kernel = true,
                             .argument = first,
                             .inputs = tracer->arguments.items,
                             .input_count = count};
        SN_TRY(sn_derive(tracer->recorder, &call));
        for (int i = 0; i < LAYOUTS_PER_DECISION && first + i < count; i++) {
            layouts[first + i] = (call.decision >> (LAYOUT_BITS * i)) & ((1 << LAYOUT_BITS) - 1);
        }
    }
    return SNUG_OK;
}

static bool repeats_elements(const sn_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->strides[axis] == 0 && tensor->dims[axis] > 1) {
            return true;
        }
    }
    return false;
}

/* Lays input 0 out as the largest of the others lies, or else in the layout `argument`. */
static snug_status lay_out_rule(sn_rule_call *call) {
    const sn_tensor *model = NULL;
    for (int i = 1; i < call->input_count; i++) {
        const sn_tensor *input = &call->inputs[i]->tensor;
        if (!repeats_elements(input) &&
            (model == NULL || sn_tensor_count(input) > sn_tensor_count(model))) {
            model = input;
        }
    }
    sn_tensor *result = &call->outputs[0].tensor;
    if (model == NULL) {
        *result = call->inputs[0]->tensor;
        sn_tensor_make_dense(result, (sn_layout)call->argument);
        return SNUG_OK;
    }
    const sn_type type = sn_tensor_type(&call->inputs[0]->tensor);
    *result = sn_tensor_dense_like(&type, model, NULL);
    return SNUG_OK;
}

/* An output for which neither its kernel nor its consumers want a layout follows its inputs. */
static snug_status lay_out(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                           sn_layout layout, const sn_meta **meta) {
    SN_TRY(sn_vector_reserve(&tracer->arguments, (size_t)node->input_count + 1));
    sn_rule_call call = {.rule = lay_out_rule,
                         .argument = layout,
                         .inputs = tracer->arguments.items,
                         .output_count = 1};
    tracer->arguments.items[call.input_count++] = *meta;
    for (int i = 0; i < node->input_count && layout == SN_LAYOUT_ANY; i++) {
        const sn_slot *input = inputs[i];
        if (input != NULL && input->buffer != NULL && input->buffer->space != SN_SPACE_WEIGHTS &&
            input->meta->tensor.rank == (*meta)->tensor.rank) {
            tracer->arguments.items[call.input_count++] = input->meta;
        }
    }
    bool is_row_major = layout == SN_LAYOUT_ANY || layout == SN_LAYOUT_ROW_MAJOR;
    if ((*meta)->tensor.rank > 1 && (call.input_count > 1 || !is_row_major)) {
        SN_TRY(sn_derive(tracer->recorder, &call));
        *meta = call.outputs;
    }
    return SNUG_OK;
}

/* Fast kernels never see an empty tensor. */
static bool any_empty(const sn_node *node, sn_slot *const *inputs, const sn_meta *shapes) {
    bool empty = false;
    for (int i = 0; i < node->input_count; i++) {
        empty |= inputs[i] != NULL && inputs[i]->buffer != NULL && sn_slot_is_empty(inputs[i]);
    }
    for (int i = 0; i < node->output_count; i++) {
        empty |= shapes[i].bytes == 0;
    }
    return empty;
}

static snug_status arrange_inputs(sn_tracer *tracer, const sn_node *node, sn_slot **inputs,
                                  const sn_layout *layouts) {
    const sn_kernel *kernel = tracer->planner->program->kernels[node->id];
    for (int i = 0; i < node->input_count; i++) {
        bool is_private = kernel != NULL && i < SN_PACKED_INPUTS && kernel->packing[i].is_private;
        if (inputs[i] != NULL && inputs[i]->buffer != NULL &&
            !(is_private && node->inputs[i]->is_constant)) {
            SN_TRY(sn_need_layout(tracer, layouts[i], &inputs[i]));
        }
    }
    return SNUG_OK;
}

/* Sets *has_elements if the step has anything to write. */
static snug_status add_outputs(sn_tracer *tracer, const sn_template_step *step, sn_slot **slots,
                               const sn_meta *shapes, const sn_layout *layouts,
                               bool *has_elements) {
    const sn_node *node = step->node;
    for (int i = 0; i < node->output_count; i++) {
        const sn_value *value = node->outputs[i];
        const sn_meta *meta = &shapes[i];
        sn_layout layout = layouts[i] != SN_LAYOUT_ANY ? layouts[i] : value->layout;
        SN_TRY(lay_out(tracer, node, slots, layout, &meta));
        sn_slot *slot = NULL;
        meta = sn_unify(tracer->recorder, value, meta);
        if (i == 0 && meta->bytes > 0 && sn_writes_slices(step->kernel)) {
            SN_TRY(sn_write_as_slice(tracer, value, meta, &slot));
        }
        SN_TRY(slot == NULL ? sn_add_scratch(tracer, value->name, meta, &slot) : SNUG_OK);
        SN_TRY(sn_bind_value(tracer, value, slot));
        bool is_written = i == 0 || sn_value_used(value);
        slots[node->input_count + i] = is_written ? slot : NULL;
        *has_elements |= is_written && !sn_slot_is_empty(slot);
    }
    return SNUG_OK;
}

static snug_status lower_step(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                              const sn_meta *shapes) {
    const sn_kernel *kernel = tracer->planner->program->kernels[node->id];
    const sn_template_step step = {
        .kernel = kernel == NULL || any_empty(node, slots, shapes) ? &sn_reference_kernel : kernel,
        .node = node,
        .input_count = node->input_count,
        .output_count = node->output_count,
    };
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    sn_layout *layouts = sn_arena_alloc(tracer->arena, count, sizeof *layouts);
    if (layouts == NULL) {
        return sn_fail_host_memory();
    }
    if (step.kernel->kind->arrange != NULL) {
        SN_TRY(ask_layouts(tracer, node, slots, shapes, layouts));
    }
    SN_TRY(arrange_inputs(tracer, node, slots, layouts));
    bool has_elements = false;
    bool is_done = false;
    SN_TRY(add_outputs(tracer, &step, slots, shapes, layouts + node->input_count, &has_elements));
    if (has_elements && sn_node_is(node, "Concat")) {
        SN_TRY(sn_concatenate_in_place(tracer, node, slots, slots[node->input_count], &is_done));
    }
    return has_elements && !is_done ? sn_draft_step(tracer, &step, slots) : SNUG_OK;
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
            const sn_slot on_host = {.meta = slots[i]->host, .host = slots[i]->host};
            SN_TRY(sn_add_slot(tracer, &on_host, &slots[i]));
        }
    }
    return SNUG_OK;
}

snug_status sn_lower_node(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                          const sn_meta *shapes) {
    bool is_done = false;
    SN_TRY(sn_try_gather_view(tracer, node, slots, shapes, &is_done));
    if (is_done) {
        return SNUG_OK;
    }
    SN_TRY(settle_inputs(tracer, node, slots));
    if (slots[0] != NULL && (node->op->flags & SN_OP_RESHAPES)) {
        return sn_lower_reshape(tracer, node, slots[0], &shapes[0]);
    }
    if (slots[0] != NULL && node->op->view != NULL) {
        return sn_lower_views(tracer, node, slots, shapes);
    }
    if (sn_node_is(node, "Concat")) {
        SN_TRY(sn_concatenate_slices(tracer, node, slots, shapes, &is_done));
    }
    return is_done ? SNUG_OK : lower_step(tracer, node, slots, shapes);
}
