/* Enqueues a request on a stream that the caller is capturing into a CUDA graph.
 *
 * The caller's graph may run at any later time, unseen. So it must hold no address that the pool
 * can take back and no event of ours, and the request cannot wait for the device. Every condition
 * is checked before the stream is touched, so that a refusal leaves the capture whole. */
#include "runtime/exec/context.h"

#define REFUSAL "the stream is being captured, and "

static snug_status check_bindings(const snug_context *context) {
    const snug_engine *engine = context->engine;
    if (context->scratch == NULL) {
        return sn_fail(SNUG_UNSUPPORTED,
                       REFUSAL "a graph cannot keep the pool's scratch: give the context scratch "
                               "of its own (set_scratch), or enqueue outside the capture, where "
                               "Snug uses CUDA graphs by itself");
    }
    for (size_t port = 0; port < engine->port_count; port++) {
        const sn_port_binding *binding = &context->bindings[port];
        bool is_input = port < engine->input_count;
        const sn_view *view = is_input ? &context->views[port] : &binding->view;
        if (!binding->is_bound || (view->size > 0 && view->place == SN_PLACE_PAGEABLE)) {
            return sn_fail(SNUG_UNSUPPORTED,
                           REFUSAL "%s '%s' is %s: bind it to device or pinned memory",
                           is_input ? "input" : "output", engine->ports[port].name,
                           binding->is_bound ? "in pageable memory" : "not bound");
        }
    }
    return SNUG_OK;
}

/* Chooses a version of the plan that fits the caller's scratch. */
static snug_status fit_plan(sn_run *run, sn_plan_ref *ref) {
    SN_TRY(sn_find_first_plan(run->context, SN_EFFORT_QUICK));
    if (ref->version->plan->read_count > 0) {
        return sn_fail(SNUG_UNSUPPORTED,
                       REFUSAL "the model has sizes or branches that depend on data, which need "
                               "the host: enqueue it outside the capture");
    }
    SN_TRY(sn_resolve_outputs(run, ref->version->plan));
    size_t given = run->context->scratch_size;
    if (sn_place_outputs(run, ref->version->plan, NULL) > given) {
        SN_TRY(sn_plan_ref_use_leanest(run->engine, ref));
    }
    size_t need = sn_place_outputs(run, ref->version->plan, NULL);
    return need > given ? sn_refuse_scratch(given, need) : SNUG_OK;
}

/* A library's kernel may need its plan for as long as a graph holds it. */
static snug_status keep_plan(snug_context *context, const sn_plan_ref *ref) {
    sn_captures *captures = &context->captures;
    for (size_t i = 0; i < captures->plans.count; i++) {
        if (captures->plans.items[i].version == ref->version) {
            return SNUG_OK;
        }
    }
    SN_TRY(sn_vector_push(&captures->plans, *ref));
    atomic_fetch_add(&ref->entry->references, 1);
    atomic_fetch_add(&ref->version->references, 1);
    return SNUG_OK;
}

snug_status sn_run_captured(sn_run *run) {
    snug_context *context = run->context;
    snug_engine *engine = run->engine;
    sn_captures *captures = &context->captures;
    sn_plan_ref *ref = &context->segments.items[0];
    SN_TRY(check_bindings(context));
    SN_TRY(fit_plan(run, ref));
    SN_TRY(keep_plan(context, ref));
    if (captures->fault == NULL) {
        SN_TRY(sn_pinned_take_word(&engine->pool->pinned, &captures->fault));
    }
    if (!captures->holds_weights) {
        SN_TRY(sn_weights_hold(engine->pool, engine->weights, &context->ticket));
        captures->holds_weights = true;
    }
    run->is_captured = true;
    run->lease.scratch = context->scratch;
    return sn_run_first_segment(run, ref->version);
}

void sn_captures_release(snug_engine *engine, sn_captures *captures) {
    if (captures->holds_weights) {
        sn_weights_let_go(engine->pool, engine->weights);
    }
    if (captures->fault != NULL) {
        sn_pinned_return_word(&engine->pool->pinned, captures->fault);
    }
    for (size_t i = 0; i < captures->plans.count; i++) {
        sn_plan_ref_release(engine, &captures->plans.items[i]);
    }
    sn_vector_release(&captures->plans);
}
