/* Ending a segment where the planner needs values from the device, and going on from there. The
 * work follows the values that the segment has met, never the size of the whole model. */
#include "plan/tracer.h"

/* The cursor that walks the value's graph, or NULL if that graph is finished. */
static const sn_graph_cursor *cursor_of(const sn_tracer *tracer, const sn_value *value) {
    for (size_t depth = 0; depth < tracer->cursors.count; depth++) {
        if (tracer->cursors.items[depth].graph == value->graph) {
            return &tracer->cursors.items[depth];
        }
    }
    return NULL;
}

typedef enum later_need {
    NOT_NEEDED,
    NEEDED,
    NEEDED_ON_HOST,
} later_need;

static bool is_awaited(const sn_node *node, const sn_bound_value *bound) {
    for (int i = 0; node != NULL && i < node->input_count; i++) {
        if (node->inputs[i] == bound->value && sn_awaits_elements(node, i, bound->slot)) {
            return true;
        }
    }
    return false;
}

static later_need need_of(const sn_tracer *tracer, const sn_bound_value *bound) {
    const sn_value *value = bound->value;
    const sn_graph_cursor *cursor = bound->slot != NULL ? cursor_of(tracer, value) : NULL;
    if (cursor == NULL) {
        return NOT_NEEDED;
    }
    const sn_planner *planner = tracer->planner;
    const sn_planned_value *uses = &planner->values[value->id];
    int32_t position = cursor->next != NULL ? planner->nodes[cursor->next->id].position : INT32_MAX;
    bool repeats = cursor->iteration + 1 < cursor->trips;
    bool is_wanted = bound->slot->is_offloaded ? is_awaited(cursor->next, bound)
                                               : uses->last_host_use >= position;
    if (is_wanted || (repeats && value == cursor->graph->outputs.items[0])) {
        return NEEDED_ON_HOST;
    }
    bool is_needed =
        uses->last_use >= position || value->output_uses > 0 || (repeats && uses->is_capture);
    return is_needed ? NEEDED : NOT_NEEDED;
}

/* Reads all that is known to be needed later too, so that independent sizes share one wait. */
static snug_status add_reads(sn_tracer *tracer) {
    size_t first = tracer->tensors.count;
    for (const sn_bound_value *bound = tracer->first_bound; bound != NULL; bound = bound->next) {
        sn_slot *slot = bound->slot;
        if (need_of(tracer, bound) == NEEDED_ON_HOST && slot->host == NULL &&
            slot->read_number == 0 && !sn_slot_is_empty(slot)) {
            slot->read_number = tracer->tensors.count - first + 1;
            SN_TRY(sn_need_layout(tracer, SN_LAYOUT_ROW_MAJOR, &slot));
            SN_TRY(sn_expose(tracer, slot));
        }
    }
    for (size_t i = first; i < tracer->tensors.count; i++) {
        sn_keep_alive(tracer, tracer->buffers.items[tracer->tensors.items[i].buffer]);
    }
    return SNUG_OK;
}

typedef struct state_saver {
    sn_tracer *tracer;
    SN_VECTOR(sn_saved_slot) slots;
    SN_VECTOR(sn_saved_buffer) buffers;
    SN_VECTOR(sn_template_operand) metas;   /* of the slots, and in the end of the buffers too */
    SN_VECTOR(sn_template_operand) extents; /* of the buffers */
} state_saver;

/* Slots that share a buffer still do in the next segment. */
static snug_status save_buffer(state_saver *saver, sn_buffer *buffer, int32_t *index) {
    sn_keep_alive(saver->tracer, buffer);
    sn_buffer *root = sn_root_buffer(buffer);
    if (root->saved == SN_NO_INDEX) {
        root->saved = (int32_t)saver->buffers.count;
        SN_TRY(sn_vector_push(&saver->buffers, (sn_saved_buffer){root->name, root->space}));
        SN_TRY(sn_vector_push(&saver->extents,
                              (sn_template_operand){root->extent->id, root->index, 0}));
    }
    *index = root->saved;
    return SNUG_OK;
}

static snug_status save_slot(state_saver *saver, const sn_value *value, const sn_slot *slot) {
    sn_saved_slot saved = {
        .value = value,
        .name = slot->name,
        .base = slot->base,
        .length = slot->list != NULL ? (int64_t)slot->length : SN_NO_INDEX,
        .buffer = SN_NO_INDEX,
        .read = (int32_t)slot->read_number - 1,
        .is_on_host = slot->host != NULL,
        .is_offloaded = slot->is_offloaded,
    };
    sn_template_operand on_device = {slot->meta->id, SN_NO_INDEX, 0};
    if (slot->buffer != NULL) {
        on_device.buffer = slot->buffer->index;
        SN_TRY(save_buffer(saver, slot->buffer, &saved.buffer));
    }
    int32_t on_host = slot->host != NULL ? slot->host->id : SN_ABSENT_META;
    SN_TRY(sn_vector_push(&saver->slots, saved));
    SN_TRY(sn_vector_push(&saver->metas, on_device));
    SN_TRY(sn_vector_push(&saver->metas, (sn_template_operand){on_host, SN_NO_INDEX, 0}));
    for (int64_t i = 0; i < saved.length; i++) {
        SN_TRY(save_slot(saver, NULL, slot->list->items[i]));
    }
    return SNUG_OK;
}

static sn_digest key_of(const sn_saved_state *saved, sn_digest staging) {
    const sn_digest parts[] = {
        staging,
        sn_digest_of(saved->cursors, saved->cursor_count * sizeof *saved->cursors),
        sn_digest_of(saved->slots, saved->slot_count * sizeof *saved->slots),
        sn_digest_of(saved->buffers, saved->buffer_count * sizeof *saved->buffers),
        {saved->iterations, 0},
    };
    return sn_digest_of(parts, sizeof parts);
}

static snug_status save_state(state_saver *saver, sn_digest staging, sn_template *template) {
    const sn_tracer *tracer = saver->tracer;
    for (const sn_bound_value *bound = tracer->first_bound; bound != NULL; bound = bound->next) {
        if (need_of(tracer, bound) != NOT_NEEDED) {
            SN_TRY(save_slot(saver, bound->value, bound->slot));
        }
    }
    for (size_t i = 0; i < saver->extents.count; i++) {
        SN_TRY(sn_vector_push(&saver->metas, saver->extents.items[i]));
    }
    sn_arena *arena = &template->arena;
    sn_saved_state *saved = &template->saved;
    *saved = (sn_saved_state){
        .cursors = sn_arena_copy_vector(arena, &tracer->cursors),
        .cursor_count = tracer->cursors.count,
        .slots = sn_arena_copy_vector(arena, &saver->slots),
        .slot_count = saver->slots.count,
        .buffers = sn_arena_copy_vector(arena, &saver->buffers),
        .buffer_count = saver->buffers.count,
        .iterations = tracer->iterations,
    };
    template->saved_metas = sn_arena_copy_vector(arena, &saver->metas);
    if (!saved->cursors || !saved->slots || !saved->buffers || !template->saved_metas) {
        return sn_fail_host_memory();
    }
    saved->key = key_of(saved, staging);
    return SNUG_OK;
}

snug_status sn_cut(sn_tracer *tracer, sn_digest staging, sn_template *template) {
    SN_TRY(add_reads(tracer));
    state_saver saver = {.tracer = tracer};
    snug_status status = save_state(&saver, staging, template);
    sn_vector_release(&saver.slots);
    sn_vector_release(&saver.buffers);
    sn_vector_release(&saver.metas);
    sn_vector_release(&saver.extents);
    return status;
}

/* Gives the saved meta number `argument`. */
static snug_status resumed_rule(sn_rule_call *call) {
    call->outputs[0] = call->evaluation->resumed[call->argument];
    return SNUG_OK;
}

/* The same for a value that was read, whose saved offset is among the bytes read. */
static snug_status fetched_rule(sn_rule_call *call) {
    sn_evaluation *evaluation = call->evaluation;
    const sn_meta *saved = &evaluation->resumed[call->argument];
    sn_tensor *tensor = &call->outputs[0].tensor;
    *tensor = saved->tensor;
    /* The copy is aligned, which the packed reads are not. */
    tensor->data =
        sn_arena_copy(&evaluation->arena, evaluation->reads + saved->offset, saved->bytes, 1);
    return tensor->data != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status restore_meta(sn_tracer *tracer, sn_rule rule, size_t index,
                                const sn_meta **meta) {
    sn_rule_call call = {.rule = rule, .argument = (int64_t)index, .output_count = 1};
    SN_TRY(sn_derive(tracer->recorder, &call));
    *meta = call.outputs;
    return SNUG_OK;
}

/* Restores the slot at *next, and moves past it and its elements. */
static snug_status restore_slot(sn_tracer *tracer, const sn_saved_state *state, size_t *next,
                                sn_slot **restored) {
    size_t index = (*next)++;
    const sn_saved_slot *saved = &state->slots[index];
    sn_slot slot = {.name = saved->name, .base = saved->base, .is_offloaded = saved->is_offloaded};
    if (saved->length != SN_NO_INDEX) {
        SN_TRY(sn_make_sequence(tracer, (size_t)saved->length, (size_t)saved->length + 1, &slot));
        for (size_t i = 0; i < slot.length; i++) {
            SN_TRY(restore_slot(tracer, state, next, &slot.list->items[i]));
        }
        return sn_add_slot(tracer, &slot, restored);
    }
    if (saved->is_on_host || saved->read != SN_NO_INDEX) {
        sn_rule rule = saved->is_on_host ? resumed_rule : fetched_rule;
        SN_TRY(restore_meta(tracer, rule, 2 * index + 1, &slot.host));
    }
    slot.meta = slot.host;
    if (saved->buffer != SN_NO_INDEX) {
        SN_TRY(restore_meta(tracer, resumed_rule, 2 * index, &slot.meta));
        slot.buffer = tracer->buffers.items[tracer->weights->index + 1 + saved->buffer];
    }
    return sn_add_slot(tracer, &slot, restored);
}

snug_status sn_resume(sn_tracer *tracer, const sn_saved_state *saved) {
    for (size_t i = 0; i < saved->buffer_count; i++) {
        const sn_meta *extent = NULL;
        sn_buffer *buffer = NULL;
        SN_TRY(restore_meta(tracer, resumed_rule, 2 * saved->slot_count + i, &extent));
        SN_TRY(sn_add_buffer(tracer, saved->buffers[i].name, (int32_t)saved->buffers[i].space,
                             extent, &buffer));
        buffer->carried = true;
        buffer->first_step = 0;
    }
    for (size_t next = 0; next < saved->slot_count;) {
        const sn_value *value = saved->slots[next].value;
        sn_slot *slot = NULL;
        SN_TRY(restore_slot(tracer, saved, &next, &slot));
        SN_TRY(sn_bind_value(tracer, value, slot));
    }
    tracer->iterations = saved->iterations;
    for (size_t i = 0; i < saved->cursor_count; i++) {
        if (saved->cursors[i].trips > 0) {
            sn_tape_stop(tracer->recorder);
        }
        SN_TRY(sn_vector_push(&tracer->cursors, saved->cursors[i]));
    }
    return SNUG_OK;
}
