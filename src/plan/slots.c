/* Making slots and buffers, and drafting the steps that move values between them. */
#include "plan/tracer.h"

snug_status sn_add_buffer(sn_tracer *tracer, const sn_buffer *model, sn_buffer **buffer) {
    *buffer = sn_arena_alloc(&tracer->arena, 1, sizeof **buffer);
    if (*buffer == NULL) {
        return sn_fail_host_memory();
    }
    **buffer = (sn_buffer){
        .name = model->name,
        .space = model->space,
        .size = model->size,
        .offset = model->offset,
        .carried = model->carried,
        .first_step = INT32_MAX,
        .last_step = -1,
        .writer = -1,
    };
    return sn_vector_push(&tracer->buffers, *buffer);
}

snug_status sn_add_slot(sn_tracer *tracer, const sn_slot *model, sn_slot **slot) {
    *slot = sn_arena_copy(&tracer->arena, model, 1, sizeof *model);
    return *slot != NULL ? SNUG_OK : sn_fail_host_memory();
}

size_t sn_slot_bytes(const sn_slot *slot) {
    return (size_t)sn_tensor_count(&slot->tensor) * snug_dtype_size(slot->tensor.dtype);
}

static snug_status give_scratch(sn_tracer *tracer, sn_slot *slot) {
    const sn_buffer buffer = {
        .name = slot->name,
        .space = SN_SPACE_SCRATCH,
        .size = sn_slot_bytes(slot),
    };
    return sn_add_buffer(tracer, &buffer, &slot->buffer);
}

snug_status sn_add_scratch(sn_tracer *tracer, const char *name, const sn_tensor *tensor,
                           sn_slot **slot) {
    SN_TRY(sn_add_slot(tracer, &(sn_slot){.tensor = *tensor, .name = name}, slot));
    return give_scratch(tracer, *slot);
}

snug_status sn_find_slot(sn_tracer *tracer, const sn_value *value, const sn_operand *packed,
                         sn_slot **slot) {
    if (!value->is_constant) {
        *slot = tracer->slots[value->id];
        return *slot != NULL ? SNUG_OK
                             : sn_fail(SNUG_INTERNAL_ERROR, "\"%s\" has no value", value->name);
    }
    sn_slot constant = {.name = value->name, .host = value->data ? value->data->data : NULL};
    packed = packed != NULL ? packed : tracer->program->originals[value->id];
    if (packed != NULL) {
        constant.tensor = packed->tensor;
        constant.buffer = tracer->weights;
        constant.offset = packed->offset;
    } else {
        constant.tensor = sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, NULL);
    }
    return sn_add_slot(tracer, &constant, slot);
}

sn_buffer *sn_root_buffer(sn_buffer *buffer, size_t *offset) {
    for (; buffer->parent != NULL; buffer = buffer->parent) {
        *offset += buffer->offset;
    }
    return buffer;
}

bool sn_slot_owns_buffer(const sn_slot *slot) {
    const sn_buffer *buffer = slot->buffer;
    return buffer != NULL && buffer->space == SN_SPACE_SCRATCH && buffer->parent == NULL &&
           !buffer->carried && buffer->size == sn_slot_bytes(slot) &&
           sn_tensor_is_dense(&slot->tensor);
}

sn_operand sn_slot_operand(const sn_slot *slot) {
    sn_operand operand = {.tensor = slot->tensor, .space = SN_SPACE_HOST, .offset = slot->offset};
    if (slot->buffer == NULL) {
        operand.tensor.data = (void *)slot->host;
        return operand;
    }
    /* Until the end, any buffer may yet move into a port or a concatenation. */
    size_t bits = slot->offset | SN_PORT_ALIGNMENT;
    operand.space = slot->buffer->space;
    operand.alignment = (int32_t)(bits & -bits);
    return operand;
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

snug_status sn_draft_step(sn_tracer *tracer, const sn_step *step, sn_slot *const *slots) {
    size_t count = (size_t)step->input_count + (size_t)step->output_count;
    int32_t index = (int32_t)tracer->drafts.count;
    sn_arena *lasting = &tracer->segment->arena;
    sn_operand *operands = sn_arena_alloc(lasting, count, sizeof *operands);
    sn_buffer **buffers = sn_arena_alloc(&tracer->arena, count, sizeof(sn_buffer *));
    if (operands == NULL || buffers == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        if (slots[i] == NULL) {
            continue;
        }
        operands[i] = sn_slot_operand(slots[i]);
        buffers[i] = slots[i]->buffer;
        if (buffers[i] == NULL) {
            operands[i].tensor.data =
                sn_arena_copy(lasting, slots[i]->host, sn_slot_bytes(slots[i]), 1);
            SN_TRY(operands[i].tensor.data != NULL ? SNUG_OK : sn_fail_host_memory());
            continue;
        }
        use_in_step(buffers[i], index);
        buffers[i]->writer = i < (size_t)step->input_count ? buffers[i]->writer : index;
    }
    sn_draft draft = {.step = *step, .buffers = buffers};
    draft.step.inputs = operands;
    draft.step.outputs = operands + step->input_count;
    draft.step.overwritten_input = -1;
    return sn_vector_push(&tracer->drafts, draft);
}

snug_status sn_draft_copy(sn_tracer *tracer, sn_slot *to, sn_slot *from) {
    if (sn_slot_bytes(to) == 0) {
        return SNUG_OK;
    }
    const sn_step step = {
        .kernel = from->buffer != NULL ? &sn_copy_kernel : &sn_literal_kernel,
        .input_count = 1,
        .output_count = 1,
        .state = (void *)to->name,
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
        if (layout == SN_LAYOUT_ANY || (sn_tensor_has_layout(&(*link)->tensor, layout) &&
                                        (*link)->offset % SN_PORT_ALIGNMENT == 0)) {
            *slot = *link;
            return SNUG_OK;
        }
    }
    const sn_type type = sn_tensor_type(&original->tensor);
    const sn_tensor dense = sn_tensor_dense(&type, layout, NULL);
    SN_TRY(sn_add_scratch(tracer, original->name, &dense, link));
    *slot = *link;
    return sn_draft_copy(tracer, *slot, original);
}

snug_status sn_expose(sn_tracer *tracer, sn_slot *slot, sn_plan_tensor *region) {
    size_t offset = 0;
    sn_root_buffer(slot->buffer, &offset)->exposed = true;
    *region = (sn_plan_tensor){.type = sn_tensor_type(&slot->tensor), .size = sn_slot_bytes(slot)};
    return sn_vector_push(&tracer->exposures, (sn_exposure){region, slot});
}
