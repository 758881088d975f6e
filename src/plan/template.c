/* Packs what the tracer has drafted into a template. */
#include "plan/tracer.h"

static bool takes_scratch(const sn_buffer *buffer) {
    return buffer->space == SN_SPACE_SCRATCH && buffer->parent == NULL &&
           buffer->extent->bytes > 0 && buffer->last_step >= 0;
}

static snug_status pack_buffers(const sn_tracer *tracer, sn_template *template) {
    size_t count = tracer->buffers.count;
    sn_template_buffer *buffers = sn_arena_alloc(&template->arena, count, sizeof *buffers);
    sn_template_block *blocks = sn_arena_alloc(&template->arena, count, sizeof *blocks);
    if (buffers == NULL || blocks == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const sn_buffer *buffer = tracer->buffers.items[i];
        buffers[i] = (sn_template_buffer){SN_NO_INDEX, SN_ABSENT_META,         buffer->space,
                                          SN_NO_INDEX, buffer->last_step >= 0, buffer->is_streamed};
        if (takes_scratch(buffer)) {
            buffers[i].block = (int32_t) template->block_count;
            blocks[template->block_count++] =
                (sn_template_block){buffer->name, buffer->extent->id, buffer->first_step,
                                    buffer->last_step, buffer->carried};
        }
    }
    for (size_t i = count; i-- > 0;) {
        const sn_buffer *buffer = tracer->buffers.items[i];
        if (buffer->parent != NULL) {
            buffers[i] = buffers[buffer->parent->index];
            buffers[i].parent = buffer->parent->index;
            buffers[i].window = buffer->window->id;
        }
    }
    template->buffers = buffers;
    template->buffer_count = count;
    template->blocks = blocks;
    return SNUG_OK;
}

/* Only an operand on the host keeps its elements. */
static sn_meta operand_meta(const sn_tracer *tracer, const sn_draft *draft, int index) {
    const sn_template_operand *operand =
        &tracer->operands.items[draft->first_operand + (size_t)index];
    sn_meta meta = *sn_meta_at(tracer->recorder->evaluation, operand->meta);
    meta.tensor.data = operand->buffer == SN_NO_INDEX ? meta.tensor.data : NULL;
    return meta;
}

/* A template for many sizes may only go by which metas are the same. A tiled one serves one
 * request, so the steps of a node's bands are twins if their operands happen to be equal. */
static uint64_t hash_of_operand(const sn_tracer *tracer, const sn_meta *meta) {
    if (!tracer->is_tiled) {
        return (uint64_t)meta->id << 32;
    }
    uint64_t hash = meta->tensor.data != NULL ? sn_hash(meta->tensor.data, meta->bytes) : 0;
    for (int axis = 0; axis < meta->tensor.rank; axis++) {
        hash = sn_hash_step(hash, (uint64_t)meta->tensor.dims[axis]);
        hash = sn_hash_step(hash, (uint64_t)meta->tensor.strides[axis]);
    }
    return hash;
}

static bool are_alike(const sn_tracer *tracer, const sn_meta *a, const sn_meta *b) {
    if (a->id == b->id || !tracer->is_tiled) {
        return a->id == b->id;
    }
    const sn_tensor *first = &a->tensor;
    const sn_tensor *second = &b->tensor;
    size_t size = (size_t)first->rank * sizeof(int64_t);
    return first->dtype == second->dtype && first->rank == second->rank &&
           memcmp(first->dims, second->dims, size) == 0 &&
           memcmp(first->strides, second->strides, size) == 0 &&
           (first->data == NULL) == (second->data == NULL) &&
           (first->data == NULL || memcmp(first->data, second->data, a->bytes) == 0);
}

static uint64_t hash_of_draft(const sn_tracer *tracer, const sn_draft *draft) {
    uint64_t hash = tracer->planner->nodes[draft->step.node->id].kernel_twin;
    for (int i = 0; i < draft->step.input_count + draft->step.output_count; i++) {
        const sn_meta meta = operand_meta(tracer, draft, i);
        hash = sn_hash_step(hash, hash_of_operand(tracer, &meta));
    }
    return hash;
}

static bool are_twins(const sn_tracer *tracer, const sn_draft *a, const sn_draft *b) {
    const sn_planned_node *nodes = tracer->planner->nodes;
    bool same = nodes[a->step.node->id].kernel_twin == nodes[b->step.node->id].kernel_twin &&
                a->step.kernel->kind == b->step.kernel->kind &&
                a->step.overwritable_input == b->step.overwritable_input;
    for (int i = 0; same && i < a->step.input_count + a->step.output_count; i++) {
        const sn_meta pair[] = {operand_meta(tracer, a, i), operand_meta(tracer, b, i)};
        same = are_alike(tracer, &pair[0], &pair[1]);
    }
    return same;
}

static snug_status find_twin(sn_tracer *tracer, sn_table *earlier, sn_draft *draft) {
    uint64_t hash = hash_of_draft(tracer, draft) + (uint64_t)draft->step.overwritable_input;
    const sn_draft *twin = sn_table_get(earlier, hash);
    if (twin == NULL || !are_twins(tracer, twin, draft)) {
        return sn_table_put(earlier, hash, draft);
    }
    draft->step.twin = twin->step.twin;
    return SNUG_OK;
}

static snug_status find_twins(sn_tracer *tracer) {
    sn_table earlier = {0};
    snug_status status = SNUG_OK;
    for (size_t i = 0; i < tracer->drafts.count && status == SNUG_OK; i++) {
        sn_draft *draft = &tracer->drafts.items[i];
        if (draft->step.node != NULL && draft->step.kernel != &sn_reference_kernel) {
            status = find_twin(tracer, &earlier, draft);
        }
    }
    sn_table_release(&earlier);
    return status;
}

static snug_status pack_steps(const sn_tracer *tracer, sn_template *template) {
    sn_template_step *steps = sn_arena_alloc(&template->arena, tracer->drafts.count, sizeof *steps);
    template->operands = sn_arena_copy_vector(&template->arena, &tracer->operands);
    if (steps == NULL || template->operands == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < tracer->drafts.count; i++) {
        steps[i] = tracer->drafts.items[i].step;
        const sn_node *node = steps[i].node;
        template->structure = sn_hash_step(template->structure, node != NULL ? node->id + 2 : 1);
        template->can_fault |= node != NULL && tracer->planner->nodes[node->id].can_fault;
    }
    template->steps = steps;
    template->step_count = tracer->drafts.count;
    template->operand_count = tracer->operands.count;
    return SNUG_OK;
}

snug_status sn_finish_template(sn_tracer *tracer, sn_template *template) {
    SN_TRY(sn_find_overwritable_inputs(tracer));
    SN_TRY(tracer->recorder->is_stopped && !tracer->is_tiled ? SNUG_OK : find_twins(tracer));
    SN_TRY(pack_steps(tracer, template));
    SN_TRY(pack_buffers(tracer, template));
    template->tensors = sn_arena_copy_vector(&template->arena, &tracer->tensors);
    template->tensor_count = tracer->tensors.count;
    template->is_reusable = !tracer->recorder->is_stopped;
    if (template->is_reusable) {
        template->tape = tracer->recorder->tape;
        tracer->recorder->tape = (sn_tape){0};
    }
    return template->tensors != NULL ? SNUG_OK : sn_fail_host_memory();
}
