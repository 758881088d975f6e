/* The event that tells when an enqueued run has read its inputs. */
#include "runtime/exec/context.h"

static bool reads_an_input(const snug_engine *engine, const sn_step *step) {
    for (int i = 0; i < step->input_count; i++) {
        int32_t space = step->inputs[i].space;
        if (space >= SN_SPACE_FIRST_PORT &&
            (size_t)(space - SN_SPACE_FIRST_PORT) < engine->input_count) {
            return true;
        }
    }
    return false;
}

snug_status sn_mark_inputs(sn_run *run, const sn_plan *plan, sn_mark *mark) {
    sn_device *device = run->engine->runtime->device;
    for (size_t i = plan->step_count; i-- > 0;) {
        if (reads_an_input(run->engine, &plan->steps[i])) {
            *mark = (sn_mark){run->context->consumed, i};
            return SNUG_OK;
        }
    }
    return device->backend->record_event(device, run->context->consumed, run->lease.stream);
}

/* NULL if nothing was enqueued. Has later enqueues mark their event, if one can be made. */
static sn_event *ask(snug_context *context) {
    sn_device *device = context->engine->runtime->device;
    sn_event *event = NULL;
    if (context->consumed == NULL && !device->is_host &&
        device->backend->create_event(device, false, &event) == SNUG_OK) {
        context->consumed = event;
    }
    return context->consumed_is_marked ? context->consumed : context->done;
}

bool snug_context_inputs_consumed(snug_context *context) {
    if (context == NULL || context->job.is_latest) {
        return snug_context_done(context);
    }
    sn_device *device = context->engine->runtime->device;
    sn_event *event = ask(context);
    return event == NULL || device->backend->event_done(device, event);
}

snug_status snug_context_wait_for_inputs(snug_context *context) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    sn_device *device = context->engine->runtime->device;
    sn_event *event = ask(context);
    return event != NULL ? device->backend->wait_event(device, event) : SNUG_OK;
}

snug_status snug_context_order_after_inputs(snug_context *context, snug_stream stream) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    sn_device *device = context->engine->runtime->device;
    sn_event *event = ask(context);
    return event != NULL ? device->backend->order_after(device, stream, event) : SNUG_OK;
}
