/* One request: find the plan, take a lane, stage, launch. */
#include "runtime/exec/context.h"

snug_status sn_stage_inputs(sn_run *run, const sn_plan *plan) {
    snug_engine *engine = run->engine;
    for (size_t port = 0; port < engine->input_count; port++) {
        const sn_plan_tensor *region = &plan->inputs[port];
        run->context->bases[SN_SPACE_FIRST_PORT + port] = sn_port_base(run, port, region);
        run->staged_bytes += region->is_streamed ? region->size : 0;
        if (region->space == SN_SPACE_SCRATCH && region->size > 0) {
            SN_TRY(sn_upload(&engine->pool->pinned, run->lease.stream,
                             run->lease.scratch + region->offset, &run->views[port]));
            run->staged_bytes += region->size;
        }
    }
    return SNUG_OK;
}

static snug_status launch_segment(sn_run *run, sn_plan_version *version, const sn_mark *mark) {
    snug_engine *engine = run->engine;
    const sn_plan *plan = version->plan;
    char **bases = run->context->bases;
    bases[SN_SPACE_WEIGHTS] = engine->weights->base;
    bases[SN_SPACE_SCRATCH] = run->lease.scratch;
    if (plan->read_count == 0) {
        sn_place_outputs(run, plan, bases);
    }
    int32_t *fault = run->is_captured ? run->context->captures.fault : run->lease.lane->fault;
    sn_frame frame = {engine->runtime->device, run->lease.stream, bases, fault, plan->steps,
                      plan->step_count};
    if (run->is_captured) {
        sn_begin_calls(frame.device);
        snug_status status = sn_launch_steps(plan, 0, plan->step_count, &frame, NULL);
        sn_end_calls(frame.device);
        return status;
    }
    run->may_fault |= version->may_fault;
    if (run->timed) {
        SN_TRY(sn_residency_await(engine->pool, engine->weights, frame.stream));
        return sn_launch_timed(&run->context->timing, plan, &frame);
    }
    return sn_launch(engine, version, &run->lease, &frame, mark, &run->graphs);
}

static snug_status end_segment(sn_run *run, const sn_plan *plan) {
    return plan->read_count == 0 ? sn_deliver_outputs(run, plan) : SNUG_OK;
}

snug_status sn_run_first_segment(sn_run *run, sn_plan_version *version) {
    SN_TRY(sn_ticket_launch(&run->context->ticket));
    sn_streaming *streaming = &run->context->streaming;
    sn_streaming_begin(streaming, &run->engine->pool->pinned, run->views);
    snug_status status;
    /* No step writes to an input, so starting again is not seen. */
    do {
        status = sn_stage_inputs(run, version->plan);
        sn_mark mark = {0};
        if (status == SNUG_OK && run->marks_inputs) {
            status = sn_mark_inputs(run, version->plan, &mark);
        }
        if (status == SNUG_OK) {
            status = launch_segment(run, version, mark.event != NULL ? &mark : NULL);
        }
        if (status != SNUG_OK) {
            sn_streaming_abandon(streaming);
        }
    } while (sn_budget_relieve(run->engine->pool, status));
    return status == SNUG_OK ? end_segment(run, version->plan) : status;
}

static sn_plan_ref *latest_segment(const sn_run *run) {
    return &run->context->segments.items[run->segment_count - 1];
}

static snug_status prepare_segment(sn_run *run, bool is_first) {
    sn_plan_ref *ref = latest_segment(run);
    bool is_last = ref->version->plan->read_count == 0;
    /* Later segments are mostly short, and must not make a large request look small. */
    run->lease.rank.cost = SN_MAX(run->lease.rank.cost, ref->version->plan->cost);
    if (is_last) {
        SN_TRY(sn_resolve_outputs(run, ref->version->plan));
    }
    return is_first ? sn_fit_first_segment(run) : sn_fit_later_segment(run, ref);
}

static snug_status run_segments(sn_run *run) {
    SN_TRY(sn_find_first_plan(run->context, SN_EFFORT_QUICK));
    run->segment_count = 1;
    SN_TRY(prepare_segment(run, true));
    if (run->part_rows > 0) {
        return sn_run_parts(run);
    }
    run->marks_inputs = run->lease.enqueued && run->context->consumed != NULL &&
                        latest_segment(run)->version->plan->read_count == 0;
    SN_TRY(sn_run_first_segment(run, latest_segment(run)->version));
    while (latest_segment(run)->version->plan->read_count > 0) {
        SN_TRY(sn_find_next_plan(run));
        SN_TRY(prepare_segment(run, false));
        SN_TRY(sn_ticket_launch(&run->context->ticket));
        snug_status status = launch_segment(run, latest_segment(run)->version, NULL);
        /* It may have overwritten what the last segment left, so only the next request gains. */
        (void)sn_budget_relieve(run->engine->pool, status);
        SN_TRY(status);
        SN_TRY(end_segment(run, latest_segment(run)->version->plan));
    }
    return SNUG_OK;
}

/* A crowd changes the choice of kernels, and so the last bits of the result. */
static snug_status run_among_others(sn_run *run) {
    sn_device *device = run->engine->runtime->device;
    if (device->backend->set_crowded == NULL || run->engine->options.deterministic ||
        !sn_schedule_is_crowded(run->engine->pool)) {
        return run_segments(run);
    }
    device->backend->set_crowded(device, true);
    snug_status status = run_segments(run);
    device->backend->set_crowded(device, false);
    return status;
}

static snug_status copy_word(sn_device *device, snug_stream stream, int32_t *to, int32_t *from) {
    sn_tensor target = {.data = to, .dtype = SNUG_INT32, .rank = 1, .dims = {1}, .strides = {1}};
    sn_tensor source = target;
    source.data = from;
    return device->backend->copy_tensor(device, stream, &target, &source);
}

/* The lane may have a new owner before this one looks, so its fault word moves to the context in
 * stream order: by kernels, since CUDA copies between host addresses synchronously. */
static snug_status carry_fault(sn_run *run) {
    snug_context *context = run->context;
    snug_runtime *runtime = run->engine->runtime;
    int32_t *word = run->lease.lane->fault;
    if (context->fault == NULL) {
        SN_TRY(sn_pinned_take_word(&runtime->pool.pinned, &context->fault));
    }
    SN_TRY(copy_word(runtime->device, run->lease.stream, context->fault, word));
    context->fault_is_ours = true;
    return copy_word(runtime->device, run->lease.stream, word, word + 1);
}

static snug_status leave_queued(sn_run *run) {
    snug_context *context = run->context;
    sn_device *device = run->engine->runtime->device;
    snug_stream stream = run->lease.stream;
    if (context->done == NULL) {
        SN_TRY(device->backend->create_event(device, false, &context->done));
    }
    if (context->fault != NULL && context->stream != stream) {
        SN_TRY(device->backend->order_after(device, stream, context->done));
    }
    if (run->may_fault) {
        SN_TRY(carry_fault(run));
    }
    /* The lane's event goes first, so that whoever has waited for the context finds it idle. */
    SN_TRY(sn_lease_end_queued(&run->lease));
    context->stream = stream;
    context->consumed_is_marked = run->marks_inputs;
    return device->backend->record_event(device, context->done, stream);
}

static snug_status finish(sn_run *run) {
    if (run->lease.enqueued && !run->drained) {
        return leave_queued(run);
    }
    SN_TRY(sn_wait_for_results(run));
    sn_lease_end(&run->lease);
    return SNUG_OK;
}

static void add(atomic_uint_fast64_t *counter, uint64_t amount) {
    if (amount > 0) {
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
    }
}

static void count_run(const sn_run *run, snug_status status) {
    sn_counters *counters = &run->engine->counters;
    add(&counters->runs, 1);
    add(&counters->failures, status != SNUG_OK);
    add(&counters->replays, run->graphs.has_replayed);
    add(&counters->memory_waits, run->lease.waited);
    add(&counters->staged_bytes, run->staged_bytes);
    uint_fast64_t peak = counters->peak_scratch;
    while (peak < run->lease.size &&
           !atomic_compare_exchange_weak(&counters->peak_scratch, &peak, run->lease.size)) {
    }
}

static void forget_results(snug_context *context) {
    for (size_t port = context->engine->input_count; port < context->engine->port_count; port++) {
        context->bindings[port].has_result = false;
    }
    context->fault_is_ours = false;
}

static void free_outgrown_results(snug_context *context) {
    for (size_t port = context->engine->input_count; port < context->engine->port_count; port++) {
        if (context->bindings[port].outgrown != NULL) {
            sn_free(context->bindings[port].outgrown);
            context->bindings[port].outgrown = NULL;
        }
    }
}

/* The run that builds a deferred engine supplies the shapes to tune for. */
static snug_status build_for_run(snug_context *context) {
    if (context->engine->built) {
        return SNUG_OK;
    }
    SN_TRY(sn_ensure_built(context->engine, &context->ticket));
    if (sn_find_first_plan(context, SN_EFFORT_QUICK) == SNUG_OK) {
        sn_plan_entry *entry = context->segments.items[0].entry;
        uint_fast64_t usual = SN_RUNS_BEFORE_TUNING;
        entry->expected = true;
        atomic_compare_exchange_strong(&entry->due, &usual, 1);
    }
    return SNUG_OK;
}

static snug_status execute(snug_context *context, bool enqueued, snug_stream stream, bool timed) {
    snug_engine *engine = context->engine;
    forget_results(context);
    SN_TRY(sn_ticket_check(&context->ticket, "before it started"));
    SN_TRY(build_for_run(context));
    sn_run run = {.context = context,
                  .engine = engine,
                  .views = context->views,
                  .timed = timed,
                  .lease = {.pool = engine->pool,
                            .weights = engine->weights,
                            .ticket = &context->ticket,
                            .rank.priority = context->ticket.rank.priority,
                            .enqueued = enqueued,
                            .stream = stream,
                            .given = context->scratch,
                            .given_size = context->scratch_size}};
    bool is_captured = enqueued && sn_is_captured(engine->runtime->device, stream);
    snug_status status = is_captured ? sn_run_captured(&run) : run_among_others(&run);
    if (status == SNUG_OK && !is_captured) {
        status = finish(&run);
    }
    if (status != SNUG_OK) {
        sn_lease_abandon(&run.lease);
    }
    free_outgrown_results(context);
    count_run(&run, status);
    /* Tuning needs a lease of its own, so it waits until the run's is over. */
    for (size_t i = 0; i < run.segment_count && status == SNUG_OK; i++) {
        sn_note_run(engine, &context->segments.items[i]);
    }
    return status;
}

snug_status sn_context_execute(snug_context *context, bool enqueued, snug_stream stream,
                               bool timed) {
    sn_device *device = context->engine->runtime->device;
    const char *path = sn_source_path(context->engine->source);
    sn_begin_range(device, path != NULL ? path : "request");
    snug_status status = execute(context, enqueued, stream, timed);
    sn_end_range(device);
    sn_ticket_end(&context->ticket);
    if (status == SNUG_CANCELLED || status == SNUG_DEADLINE_EXCEEDED) {
        forget_results(context);
    }
    return status;
}
