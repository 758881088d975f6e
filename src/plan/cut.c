/* Ending a segment where the planner needs values from the device, and going on from there. */
#include "ops/control/control.h"
#include "plan/tracer.h"

typedef struct need {
    const sn_value *value;
    bool on_host;
} need;

typedef SN_VECTOR(need) needs;

static snug_status note_need(const sn_tracer *tracer, const sn_value *value, bool on_host,
                             needs *found) {
    bool exists = value != NULL && tracer->slots[value->id] != NULL;
    return exists ? sn_vector_push(found, (need){value, on_host}) : SNUG_OK;
}

/* Each use that is still to come of a value that exists already. */
static snug_status find_needs(const sn_tracer *tracer, needs *found) {
    for (size_t depth = 0; depth < tracer->cursors.count; depth++) {
        const sn_graph_cursor *cursor = &tracer->cursors.items[depth];
        for (const sn_node *node = cursor->next; node != NULL; node = node->next) {
            for (int i = 0; i < node->input_count; i++) {
                SN_TRY(note_need(tracer, node->inputs[i], sn_needs_on_host(node, i), found));
            }
        }
        const sn_graph *graph = cursor->graph;
        bool repeats = cursor->iteration + 1 < cursor->trips;
        for (size_t i = 0; i < graph->outputs.count; i++) {
            SN_TRY(note_need(tracer, graph->outputs.items[i], repeats && i == 0, found));
        }
        size_t first_capture = repeats ? (size_t)sn_first_capture(cursor->owner) : SIZE_MAX;
        for (size_t i = first_capture; i < graph->inputs.count; i++) {
            SN_TRY(note_need(tracer, graph->inputs.items[i], false, found));
        }
    }
    return SNUG_OK;
}

/* Reads all that is known to be needed later too, so that independent sizes share one wait. */
static snug_status add_reads(sn_tracer *tracer, const needs *found) {
    sn_plan *plan = &tracer->segment->plan;
    SN_VECTOR(sn_slot *) dense = {0};
    snug_status status = SNUG_OK;
    for (size_t i = 0; i < found->count && status == SNUG_OK; i++) {
        sn_slot *slot = tracer->slots[found->items[i].value->id];
        if (found->items[i].on_host && slot->host == NULL && !slot->to_read &&
            sn_slot_bytes(slot) > 0) {
            slot->to_read = true;
            slot->read_at = plan->read_size;
            plan->read_size += sn_slot_bytes(slot);
            status = sn_need_layout(tracer, SN_LAYOUT_ROW_MAJOR, &slot);
            status = status == SNUG_OK ? sn_vector_push(&dense, slot) : status;
        }
    }
    /* A segment that only keeps a long loop's plan small has one read of no bytes. */
    plan->read_count = SN_MAX(dense.count, 1);
    sn_plan_tensor *reads =
        sn_arena_alloc(&tracer->segment->arena, plan->read_count, sizeof *reads);
    status = reads == NULL ? sn_fail_host_memory() : status;
    for (size_t i = 0; i < dense.count && status == SNUG_OK; i++) {
        sn_keep_alive(tracer, dense.items[i]->buffer);
        status = sn_expose(tracer, dense.items[i], &reads[i]);
    }
    plan->reads = reads;
    sn_vector_release(&dense);
    return status;
}

static void keep_slot(sn_tracer *tracer, const sn_slot *slot) {
    for (size_t i = 0; i < slot->length; i++) {
        keep_slot(tracer, slot->list->items[i]);
    }
    if (slot->buffer != NULL) {
        sn_keep_alive(tracer, slot->buffer);
    }
}

/* Notes each live value once, and keeps its buffer to the end of the segment. */
static snug_status note_survivors(sn_tracer *tracer, const needs *found) {
    bool *noted = sn_arena_alloc(&tracer->arena, tracer->program->model->values.count, 1);
    if (noted == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < found->count; i++) {
        uint32_t id = found->items[i].value->id;
        if (noted[id]) {
            continue;
        }
        noted[id] = true;
        SN_TRY(sn_vector_push(&tracer->survivors, id));
        keep_slot(tracer, tracer->slots[id]);
    }
    return SNUG_OK;
}

snug_status sn_request_reads(sn_tracer *tracer) {
    needs found = {0};
    snug_status status = find_needs(tracer, &found);
    status = status == SNUG_OK ? add_reads(tracer, &found) : status;
    status = status == SNUG_OK ? note_survivors(tracer, &found) : status;
    sn_vector_release(&found);
    return status;
}

/* Moves a slot, its buffer and its host data into the plan. A saved buffer is numbered by its
 * `references`, so that slots which share it still do in the next segment. */
static snug_status save_slot(sn_segment *segment, sn_slot *slot) {
    slot->copy = NULL;
    if (slot->list != NULL) {
        sn_slot *const *items = slot->list->items;
        SN_TRY(sn_make_sequence(&segment->arena, slot->length, slot->length, slot));
        for (size_t i = 0; i < slot->length; i++) {
            sn_slot *item = sn_arena_copy(&segment->arena, items[i], 1, sizeof *item);
            SN_TRY(item != NULL ? save_slot(segment, item) : sn_fail_host_memory());
            slot->list->items[i] = item;
        }
    }
    if (slot->host != NULL) {
        slot->host = sn_arena_copy(&segment->arena, slot->host, sn_slot_bytes(slot), 1);
        SN_TRY(slot->host != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    if (slot->buffer == NULL) {
        return SNUG_OK;
    }
    sn_buffer *root = sn_root_buffer(slot->buffer, &slot->offset);
    if (root->saved == NULL) {
        root->saved = sn_arena_copy(&segment->arena, root, 1, sizeof *root);
        SN_TRY(root->saved != NULL ? SNUG_OK : sn_fail_host_memory());
        root->saved->carried = true;
        root->saved->references = (int32_t)segment->saved_buffer_count++;
    }
    slot->buffer = root->saved;
    return SNUG_OK;
}

snug_status sn_save_state(sn_tracer *tracer) {
    sn_segment *segment = tracer->segment;
    sn_saved_slot *saved = sn_arena_alloc(&segment->arena, tracer->survivors.count, sizeof *saved);
    segment->cursors = sn_arena_copy(&segment->arena, tracer->cursors.items, tracer->cursors.count,
                                     sizeof(sn_graph_cursor));
    if (saved == NULL || segment->cursors == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < tracer->survivors.count; i++) {
        saved[i].value = tracer->survivors.items[i];
        saved[i].slot = *tracer->slots[saved[i].value];
        SN_TRY(save_slot(segment, &saved[i].slot));
    }
    segment->cursor_count = tracer->cursors.count;
    segment->saved = saved;
    segment->saved_count = tracer->survivors.count;
    return SNUG_OK;
}

static snug_status restore_slot(sn_tracer *tracer, const sn_slot *saved, const char *reads,
                                sn_buffer **buffers, sn_slot **restored) {
    sn_slot slot = *saved;
    if (slot.list != NULL) {
        SN_TRY(sn_make_sequence(&tracer->arena, slot.length, slot.length + 1, &slot));
        for (size_t i = 0; i < slot.length; i++) {
            SN_TRY(
                restore_slot(tracer, saved->list->items[i], reads, buffers, &slot.list->items[i]));
        }
    }
    if (slot.to_read) {
        /* The copy is aligned, which the packed reads are not. */
        slot.host = sn_arena_copy(&tracer->arena, reads + slot.read_at, sn_slot_bytes(&slot), 1);
        slot.to_read = false;
        SN_TRY(slot.host != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    if (slot.buffer != NULL) {
        sn_buffer **buffer = &buffers[slot.buffer->references];
        if (*buffer == NULL) {
            SN_TRY(sn_add_buffer(tracer, slot.buffer, buffer));
            (*buffer)->first_step = 0;
        }
        slot.buffer = *buffer;
    }
    return sn_add_slot(tracer, &slot, restored);
}

snug_status sn_restore_state(sn_tracer *tracer, const sn_segment *previous, const void *reads) {
    sn_buffer **buffers =
        sn_arena_alloc(&tracer->arena, previous->saved_buffer_count, sizeof(sn_buffer *));
    if (buffers == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < previous->saved_count; i++) {
        const sn_saved_slot *saved = &previous->saved[i];
        SN_TRY(restore_slot(tracer, &saved->slot, reads, buffers, &tracer->slots[saved->value]));
    }
    tracer->segment->iterations = previous->iterations;
    for (size_t i = 0; i < previous->cursor_count; i++) {
        SN_TRY(sn_vector_push(&tracer->cursors, previous->cursors[i]));
    }
    return SNUG_OK;
}
