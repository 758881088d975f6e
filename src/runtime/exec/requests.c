/* Starts a context's requests, waits for them and stops them. */
#include "ops/evaluate.h"
#include "runtime/exec/context.h"

snug_status snug_context_set_priority(snug_context *context, int32_t priority) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    context->ticket.rank.priority = priority;
    return SNUG_OK;
}

snug_status snug_context_set_timeout(snug_context *context, double seconds) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    if (!(seconds >= 0)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the timeout is %g: expected seconds, or 0 for none",
                       seconds);
    }
    context->ticket.timeout = seconds;
    return SNUG_OK;
}

snug_status snug_context_set_cancel_check(snug_context *context, snug_cancel_check check,
                                          void *user) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    context->ticket.cancel_check = check;
    context->ticket.cancel_check_user = user;
    return SNUG_OK;
}

bool snug_context_cancel(snug_context *context) {
    if (context == NULL) {
        return false;
    }
    snug_runtime *runtime = context->engine->runtime;
    bool is_in_time = sn_ticket_cancel(&context->ticket);
    sn_pool_wake(&runtime->pool);
    sn_job_hasten(&runtime->workers, &context->job);
    return is_in_time;
}

double snug_context_waited(const snug_context *context) {
    return context != NULL && !context->job.pending ? 1e-6 * (double)context->ticket.waited : 0;
}

snug_status snug_context_run(snug_context *context) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    context->job.is_latest = false;
    sn_ticket_begin(&context->ticket);
    return sn_context_execute(context, false, NULL, false);
}

snug_status snug_context_enqueue(snug_context *context, snug_stream stream) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    context->job.is_latest = false;
    sn_ticket_begin(&context->ticket);
    return sn_context_execute(context, !context->engine->runtime->device->is_host, stream, false);
}

static snug_status run_submitted(void *context) {
    return sn_context_execute(context, false, NULL, false);
}

snug_status snug_context_submit(snug_context *context, snug_completion completion, void *user) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    snug_runtime *runtime = context->engine->runtime;
    sn_ticket *ticket = &context->ticket;
    sn_ticket_begin(ticket);
    /* The cost decides the job's place in the queue. A failure is met again when it runs. */
    bool is_planned =
        context->engine->built && sn_find_first_plan(context, SN_EFFORT_QUICK) == SNUG_OK;
    ticket->rank.cost = is_planned ? context->segments.items[0].version->plan->cost : 0;
    const sn_task task = {run_submitted, context, completion, user, ticket};
    snug_status status = sn_job_submit(&runtime->workers, &context->job, task);
    if (status != SNUG_OK) {
        sn_ticket_end(ticket);
    }
    return status;
}

snug_status snug_context_wait(snug_context *context) {
    SN_REQUIRE(context);
    snug_runtime *runtime = context->engine->runtime;
    if (context->job.is_latest) {
        return sn_job_wait(&runtime->workers, &context->job);
    }
    int32_t *captured_fault = context->captures.fault;
    if (captured_fault != NULL && *captured_fault != SN_FAULT_NONE) {
        int32_t fault = *captured_fault;
        *captured_fault = SN_FAULT_NONE;
        return sn_fault_status(fault, context->engine->program->model);
    }
    if (context->done == NULL) {
        return SNUG_OK;
    }
    SN_TRY(runtime->device->backend->wait_event(runtime->device, context->done));
    sn_pool_return_loans(&runtime->pool);
    return context->fault_is_ours
               ? sn_fault_status(*context->fault, context->engine->program->model)
               : SNUG_OK;
}

bool snug_context_done(snug_context *context) {
    if (context != NULL && context->job.is_latest) {
        return sn_job_is_done(&context->engine->runtime->workers, &context->job);
    }
    if (context == NULL || context->done == NULL) {
        return true;
    }
    sn_device *device = context->engine->runtime->device;
    return device->backend->event_done(device, context->done);
}

snug_status snug_context_time_kernels(snug_context *context, const snug_kernel_time **times,
                                      size_t *count) {
    SN_REQUIRE(context);
    SN_REQUIRE(times);
    SN_REQUIRE(count);
    SN_TRY(sn_check_idle(context));
    sn_kernel_times_release(&context->timing);
    sn_ticket_begin(&context->ticket);
    SN_TRY(sn_context_execute(context, false, NULL, true));
    *times = context->timing.times.items;
    *count = context->timing.times.count;
    return SNUG_OK;
}
