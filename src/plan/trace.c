/* The walk through the graph, node by node. */
#include "ops/control/control.h"
#include "plan/tiling.h"

/* A node's inputs, then room for its outputs. */
typedef SN_VECTOR(sn_slot *) node_slots;

bool sn_awaits_elements(const sn_node *node, int input, const sn_slot *slot) {
    bool follows_it = slot->is_offloaded && node->on_host && !sn_op_reads_on_host(node->op, input);
    return sn_needs_on_host(node, input) && !follows_it;
}

/* Clears *ready if the planner needs elements that only the device has. */
static snug_status gather_inputs(sn_tracer *tracer, const sn_node *node, node_slots *slots,
                                 bool *ready) {
    SN_TRY(sn_vector_grow(&slots->items, &slots->capacity,
                          (size_t)node->input_count + node->output_count, sizeof(sn_slot *)));
    for (int i = 0; i < node->input_count; i++) {
        /* A host node takes its constants straight from the planner. */
        if (node->on_host && node->inputs[i] != NULL && node->inputs[i]->is_constant) {
            slots->items[i] = NULL;
            continue;
        }
        SN_TRY(sn_find_input_slot(tracer, node, i, &slots->items[i]));
        sn_slot *slot = slots->items[i];
        if (slot == NULL || slot->host != NULL) {
            continue;
        }
        if (slot->list == NULL && sn_slot_is_empty(slot)) {
            slot->host = slot->meta;
        } else if (sn_awaits_elements(node, i, slot)) {
            *ready = false;
        }
    }
    return SNUG_OK;
}

static bool reads_offloaded(const sn_node *node, sn_slot *const *inputs) {
    for (int i = 0; i < node->input_count && !(node->op->flags & SN_OP_SHAPE_ONLY); i++) {
        if (inputs[i] != NULL && inputs[i]->is_offloaded && inputs[i]->host == NULL) {
            return true;
        }
    }
    return false;
}

/* A host node with large operands runs on the device instead, where the budget covers it. */
static snug_status offload(sn_tracer *tracer, const sn_node *node, sn_slot **slots) {
    for (int i = 0; i < node->input_count; i++) {
        SN_TRY(sn_find_input_slot(tracer, node, i, &slots[i]));
    }
    const sn_meta *shapes = NULL;
    SN_TRY(sn_infer_shapes(tracer, node, slots, &shapes));
    SN_TRY(sn_lower_node(tracer, node, slots, shapes));
    sn_tape_stop(tracer->recorder);
    for (int i = 0; i < node->output_count; i++) {
        sn_slot *result = NULL;
        SN_TRY(sn_find_slot(tracer, node->outputs[i], &result));
        result->is_offloaded = result->meta->bytes > SN_LARGEST_HOST_VALUE;
    }
    return SNUG_OK;
}

static snug_status visit_node(sn_tracer *tracer, const sn_node *node, sn_slot **slots) {
    if (node->op->flags & SN_OP_CONTROL) {
        SN_TRY_IN(sn_body_count(node) > 0 ? sn_enter_body(tracer, node, slots)
                                          : sn_trace_sequence(tracer, node, slots),
                  "%s node \"%s\"", node->op->name, node->name);
        return SNUG_OK;
    }
    bool is_done = false;
    if (node->on_host) {
        SN_TRY(reads_offloaded(node, slots) ? SNUG_OK
                                            : sn_evaluate_on_host(tracer, node, slots, &is_done));
        return is_done ? SNUG_OK : offload(tracer, node, slots);
    }
    const sn_meta *shapes = NULL;
    SN_TRY(sn_infer_shapes(tracer, node, slots, &shapes));
    if (sn_suits_host(tracer, node, slots, shapes)) {
        SN_TRY(sn_evaluate_on_host(tracer, node, slots, &is_done));
    } else if (tracer->tiling.band_bytes > 0 && tracer->cursors.count == 1) {
        SN_TRY(sn_defer_node(tracer, node, slots, shapes, &is_done));
    }
    return is_done ? SNUG_OK : sn_lower_node(tracer, node, slots, shapes);
}

static snug_status walk(sn_tracer *tracer, node_slots *slots) {
    bool cuts = false;
    while (tracer->cursors.count > 0 && !cuts) {
        sn_graph_cursor *cursor = &tracer->cursors.items[tracer->cursors.count - 1];
        const sn_node *node = cursor->next;
        if (node == NULL) {
            SN_TRY(sn_draft_deferred(tracer, NULL));
            SN_TRY(sn_end_body(tracer, &cuts));
            continue;
        }
        bool ready = true;
        SN_TRY(gather_inputs(tracer, node, slots, &ready));
        if (!ready || (node->op->flags & SN_OP_CONTROL)) {
            SN_TRY(sn_draft_deferred(tracer, node));
        }
        if (!ready || sn_cuts_before(tracer, node)) {
            break;
        }
        cursor->next = node->next;
        SN_TRY(visit_node(tracer, node, slots->items));
    }
    return SNUG_OK;
}

snug_status sn_trace(sn_tracer *tracer) {
    node_slots slots = {0};
    tracer->restored_bytes = tracer->arena->used;
    snug_status status = walk(tracer, &slots);
    sn_vector_release(&slots);
    return status;
}
