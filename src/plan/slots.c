/* Making slots and buffers, and drafting the steps that move values between them. */
#include "plan/tracer.h"

snug_status sn_add_buffer(sn_tracer *tracer, const char *name, int32_t space, const sn_meta *extent,
                          sn_buffer **buffer) {
    *buffer = sn_arena_alloc(tracer->arena, 1, sizeof **buffer);
    if (*buffer == NULL) {
        return sn_fail_host_memory();
    }
    **buffer = (sn_buffer){
        .name = name,
        .index = (int32_t)tracer->buffers.count,
        .space = space,
        .extent = extent,
        .first_step = INT32_MAX,
        .last_step = -1,
        .writer = -1,
        .saved = SN_NO_INDEX,
    };
    return sn_vector_push(&tracer->buffers, *buffer);
}

snug_status sn_add_slot(sn_tracer *tracer, const sn_slot *model, sn_slot **slot) {
    *slot = sn_arena_alloc(tracer->arena, 1, sizeof *model);
    if (*slot == NULL) {
        return sn_fail_host_memory();
    }
    **slot = *model;
    return SNUG_OK;
}

static snug_status give_scratch(sn_tracer *tracer, sn_slot *slot) {
    return sn_add_buffer(tracer, slot->name, SN_SPACE_SCRATCH, slot->meta, &slot->buffer);
}

snug_status sn_add_scratch(sn_tracer *tracer, const char *name, const sn_meta *meta,
                           sn_slot **slot) {
    SN_TRY(sn_add_slot(tracer, &(sn_slot){.meta = meta, .name = name}, slot));
    return give_scratch(tracer, *slot);
}

static snug_status dense_rule(sn_rule_call *call) {
    const sn_type type = sn_tensor_type(&call->inputs[0]->tensor);
    call->outputs[0].tensor = sn_tensor_dense(&type, (sn_layout)call->argument, NULL);
    return SNUG_OK;
}

snug_status sn_add_scratch_like(sn_tracer *tracer, const sn_slot *source, sn_layout layout,
                                sn_slot **slot) {
    sn_rule_call call = {.rule = dense_rule,
                         .argument = layout,
                         .inputs = &source->meta,
                         .input_count = 1,
                         .output_count = 1};
    SN_TRY(sn_derive(tracer->recorder, &call));
    return sn_add_scratch(tracer, source->name, call.outputs, slot);
}

snug_status sn_bind_value(sn_tracer *tracer, const sn_value *value, sn_slot *slot) {
    sn_bound_value *bound = sn_table_get(&tracer->bound, value->id);
    if (bound != NULL) {
        bound->slot = slot;
    }
    if (bound != NULL || slot == NULL) {
        return SNUG_OK;
    }
    bound = sn_arena_alloc(tracer->arena, 1, sizeof *bound);
    if (bound == NULL) {
        return sn_fail_host_memory();
    }
    *bound = (sn_bound_value){.value = value, .slot = slot};
    *(tracer->last_bound != NULL ? &tracer->last_bound->next : &tracer->first_bound) = bound;
    tracer->last_bound = bound;
    return sn_table_put(&tracer->bound, value->id, bound);
}

/* `in_weights` is NULL for a constant that only the host has. */
static snug_status add_constant(sn_tracer *tracer, const sn_value *value, const sn_meta *meta,
                                const sn_operand *in_weights, sn_slot **slot) {
    const sn_slot constant = {
        .meta = meta,
        .host = tracer->planner->values[value->id].host,
        .buffer = in_weights != NULL ? tracer->weights : NULL,
        .base = in_weights != NULL ? in_weights->offset : 0,
        .name = value->name,
    };
    return sn_add_slot(tracer, &constant, slot);
}

snug_status sn_find_slot(sn_tracer *tracer, const sn_value *value, sn_slot **slot) {
    const sn_planner *planner = tracer->planner;
    if (value->is_constant) {
        return add_constant(tracer, value, planner->values[value->id].plain,
                            planner->program->originals[value->id], slot);
    }
    const sn_bound_value *bound = sn_table_get(&tracer->bound, value->id);
    *slot = bound != NULL ? bound->slot : NULL;
    return *slot != NULL ? SNUG_OK
                         : sn_fail(SNUG_INTERNAL_ERROR, "\"%s\" has no value", value->name);
}

snug_status sn_find_input_slot(sn_tracer *tracer, const sn_node *node, int input, sn_slot **slot) {
    const sn_planner *planner = tracer->planner;
    const sn_meta *packed = planner->nodes[node->id].packed[input];
    if (packed != NULL) {
        return add_constant(tracer, node->inputs[input], packed,
                            planner->program->constants[node->id][input], slot);
    }
    *slot = NULL;
    return node->inputs[input] != NULL ? sn_find_slot(tracer, node->inputs[input], slot) : SNUG_OK;
}

sn_buffer *sn_root_buffer(sn_buffer *buffer) {
    while (buffer->parent != NULL) {
        buffer = buffer->parent;
    }
    return buffer;
}

static snug_status fills_rule(sn_rule_call *call) {
    const sn_meta *meta = call->inputs[0];
    call->decision = meta->bytes == call->inputs[1]->bytes && sn_tensor_is_dense(&meta->tensor);
    return SNUG_OK;
}

bool sn_slot_owns_buffer(sn_tracer *tracer, const sn_slot *slot) {
    const sn_buffer *buffer = slot->buffer;
    if (buffer == NULL || buffer->space != SN_SPACE_SCRATCH || buffer->parent != NULL ||
        buffer->carried) {
        return false;
    }
    return slot->meta == buffer->extent ||
           sn_decide(tracer->recorder, fills_rule, 0, slot->meta, buffer->extent);
}

static snug_status layout_rule(sn_rule_call *call) {
    call->decision = sn_tensor_has_layout(&call->inputs[0]->tensor, (sn_layout)call->argument);
    return SNUG_OK;
}

bool sn_slot_has_layout(sn_tracer *tracer, const sn_slot *slot, sn_layout layout) {
    return sn_decide(tracer->recorder, layout_rule, layout, slot->meta, NULL);
}

static snug_status aligned_layout_rule(sn_rule_call *call) {
    return call->inputs[0]->offset % SN_PORT_ALIGNMENT == 0 ? layout_rule(call) : SNUG_OK;
}

static void use_in_step(sn_buffer *buffer, int32_t step) {
    buffer->references++;
    for (; buffer != NULL; buffer = buffer->parent) {
        buffer->first_step = SN_MIN(buffer->first_step, step);
        buffer->last_step = SN_MAX(buffer->last_step, step);
    }
}

void sn_keep_alive(sn_tracer *tracer, sn_buffer *buffer) {
    use_in_step(buffer, (int32_t)tracer->drafts.count);
}

static sn_template_operand operand_of(const sn_slot *slot) {
    if (slot == NULL || slot->buffer == NULL) {
        return (sn_template_operand){slot != NULL ? slot->meta->id : SN_ABSENT_META, SN_NO_INDEX,
                                     0};
    }
    return (sn_template_operand){slot->meta->id, slot->buffer->index, slot->base};
}

snug_status sn_draft_step(sn_tracer *tracer, const sn_template_step *step, sn_slot *const *slots) {
    int32_t index = (int32_t)tracer->drafts.count;
    sn_draft draft = {.step = *step, .first_operand = tracer->operands.count};
    draft.step.overwritable_input = SN_NO_INDEX;
    draft.step.twin = index;
    for (int i = 0; i < step->input_count + step->output_count; i++) {
        SN_TRY(sn_vector_push(&tracer->operands, operand_of(slots[i])));
        sn_buffer *buffer = slots[i] != NULL ? slots[i]->buffer : NULL;
        if (buffer != NULL) {
            use_in_step(buffer, index);
            buffer->writer = i < step->input_count ? buffer->writer : index;
        }
    }
    return sn_vector_push(&tracer->drafts, draft);
}

snug_status sn_draft_copy(sn_tracer *tracer, sn_slot *to, sn_slot *from) {
    if (sn_slot_is_empty(to)) {
        return SNUG_OK;
    }
    const sn_template_step step = {
        .kernel = from->buffer != NULL ? &sn_copy_kernel : &sn_literal_kernel,
        .name = to->name,
        .input_count = 1,
        .output_count = 1,
    };
    return sn_draft_step(tracer, &step, (sn_slot *[]){from, to});
}

snug_status sn_need_on_device(sn_tracer *tracer, sn_slot *slot) {
    if (slot->buffer != NULL) {
        return SNUG_OK;
    }
    sn_slot on_host = *slot;
    SN_TRY(give_scratch(tracer, slot));
    return sn_draft_copy(tracer, slot, &on_host);
}

snug_status sn_need_layout(sn_tracer *tracer, sn_layout layout, sn_slot **slot) {
    sn_slot *original = *slot;
    SN_TRY(sn_need_on_device(tracer, original));
    sn_slot **link = slot;
    for (; *link != NULL; link = &(*link)->copy) {
        if (layout == SN_LAYOUT_ANY ||
            sn_decide(tracer->recorder, aligned_layout_rule, layout, (*link)->meta, NULL)) {
            *slot = *link;
            return SNUG_OK;
        }
    }
    SN_TRY(sn_add_scratch_like(tracer, original, layout, link));
    *slot = *link;
    return sn_draft_copy(tracer, *slot, original);
}

snug_status sn_expose(sn_tracer *tracer, sn_slot *slot) {
    sn_root_buffer(slot->buffer)->exposed = true;
    return sn_vector_push(&tracer->tensors, operand_of(slot));
}
