/* Branches and loops. The planner takes the branch and unrolls the loop, so a body costs a wait
 * only where it needs a value from the device. A segment that runs a loop's body is traced anew for
 * each request, since its steps hardly ever come out the same twice. */
#include <inttypes.h>

#include "ops/control/control.h"
#include "ops/rules.h"
#include "plan/tracer.h"

/* A loop ends its segment on passing either. That bounds a plan, and lets the device begin. */
#define MOST_STEPS 256
#define MOST_TRACED_BYTES ((size_t)1 << 20)

/* Forgets the values of an earlier walk, which a cut would otherwise take to be alive. */
static snug_status rewind_cursor(sn_tracer *tracer, sn_graph_cursor *cursor) {
    cursor->next = cursor->graph->first;
    for (const sn_node *node = cursor->next; node != NULL; node = node->next) {
        for (int i = 0; i < node->output_count; i++) {
            SN_TRY(sn_bind_value(tracer, node->outputs[i], NULL));
        }
    }
    return SNUG_OK;
}

static snug_status begin_iteration(sn_tracer *tracer, sn_graph_cursor *cursor) {
    if (tracer->iterations++ >= tracer->planner->program->loop_limit) {
        return sn_reject("the request has reached the loop limit of %" PRIu64
                         " iterations; raise loop_limit if it needs more",
                         tracer->planner->program->loop_limit);
    }
    return sn_bind_number(tracer, cursor->graph->inputs.items[SN_LOOP_TRIPS], cursor->iteration);
}

static snug_status bind_all(sn_tracer *tracer, sn_value *const *values, sn_slot *const *slots,
                            size_t count) {
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_bind_value(tracer, values[i], slots[i]));
    }
    return SNUG_OK;
}

snug_status sn_enter_body(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs) {
    bool loops = node->op == &sn_loop_op;
    sn_graph_cursor cursor = {.owner = node};
    int64_t holds = 0;
    SN_TRY(sn_slot_number(tracer, inputs[loops ? SN_LOOP_CONDITION : 0], "condition", &holds));
    SN_TRY(loops ? sn_slot_number(tracer, inputs[SN_LOOP_TRIPS], "trip count", &cursor.trips)
                 : SNUG_OK);
    if (loops && (holds == 0 || cursor.trips <= 0)) {
        return bind_all(tracer, node->outputs, inputs + SN_LOOP_FIRST_CARRIED,
                        (size_t)node->output_count);
    }
    cursor.graph = sn_body(node, holds == 0);
    SN_TRY(
        bind_all(tracer, cursor.graph->inputs.items, inputs + !loops, cursor.graph->inputs.count));
    SN_TRY(rewind_cursor(tracer, &cursor));
    SN_TRY(loops ? begin_iteration(tracer, &cursor) : SNUG_OK);
    return sn_vector_push(&tracer->cursors, cursor);
}

/* What precedes a loop then keeps a template, and runs on the device while the loop is traced. Only
 * a request that has several segments anyway is cut for this. */
bool sn_cuts_before(const sn_tracer *tracer, const sn_node *node) {
    return node->op == &sn_loop_op && tracer->is_resumed && tracer->drafts.count > 0 &&
           !tracer->recorder->is_stopped;
}

static bool is_full(const sn_tracer *tracer) {
    return tracer->drafts.count - tracer->swept_steps > MOST_STEPS ||
           tracer->arena->used - tracer->restored_bytes > MOST_TRACED_BYTES;
}

static snug_status end_body(sn_tracer *tracer, sn_graph_cursor *cursor, bool *cuts) {
    const sn_graph *body = cursor->graph;
    const sn_node *node = cursor->owner;
    int64_t repeats = 0;
    if (cursor->iteration + 1 < cursor->trips) {
        sn_slot *condition = NULL;
        SN_TRY(sn_find_slot(tracer, body->outputs.items[0], &condition));
        *cuts = (condition->host == NULL && condition->meta->bytes == 1) || is_full(tracer);
        if (*cuts) {
            return SNUG_OK;
        }
        SN_TRY(sn_slot_number(tracer, condition, "body's condition", &repeats));
    }
    /* One carried value may become another, so all are found before any is set. */
    sn_slot **results =
        sn_arena_alloc(tracer->arena, (size_t)node->output_count, sizeof(sn_slot *));
    if (results == NULL) {
        return sn_fail_host_memory();
    }
    sn_value *const *outputs = body->outputs.items + (node->op == &sn_loop_op);
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(sn_find_slot(tracer, outputs[i], &results[i]));
    }
    if (repeats == 0) {
        tracer->cursors.count--;
        return bind_all(tracer, node->outputs, results, (size_t)node->output_count);
    }
    SN_TRY(bind_all(tracer, body->inputs.items + SN_LOOP_FIRST_CARRIED, results,
                    (size_t)node->output_count));
    cursor->iteration++;
    SN_TRY(rewind_cursor(tracer, cursor));
    return begin_iteration(tracer, cursor);
}

snug_status sn_end_body(sn_tracer *tracer, bool *cuts) {
    sn_graph_cursor *cursor = &tracer->cursors.items[tracer->cursors.count - 1];
    const sn_node *node = cursor->owner;
    if (node == NULL) {
        tracer->cursors.count--;
        return SNUG_OK;
    }
    SN_TRY_IN(end_body(tracer, cursor, cuts), "%s node \"%s\"", node->op->name, node->name);
    return SNUG_OK;
}
