/* Times each step of a run between two events. */
#include <string.h>

#include "runtime/exec/context.h"

/* Names are copied, since tuning may replace the plan before the caller reads them. */
static const char *keep(sn_kernel_times *timing, const char *name) {
    return sn_arena_string(&timing->names, name, strlen(name));
}

static snug_status add_time(sn_kernel_times *timing, const sn_step *step, double microseconds) {
    snug_kernel_time time = {.node = keep(timing, sn_step_node_name(step)),
                             .op = keep(timing, sn_step_op_name(step)),
                             .kernel = keep(timing, sn_step_kernel_name(step)),
                             .microseconds = microseconds};
    if (time.node == NULL || time.op == NULL || time.kernel == NULL) {
        return sn_fail_host_memory();
    }
    return sn_vector_push(&timing->times, time);
}

static snug_status time_steps(sn_kernel_times *timing, const sn_plan *plan, const sn_frame *frame,
                              sn_event **events) {
    sn_device *device = frame->device;
    const sn_backend *backend = device->backend;
    for (size_t i = 0; i <= plan->step_count; i++) {
        SN_TRY(backend->create_event(device, true, &events[i]));
    }
    SN_TRY(backend->record_event(device, events[0], frame->stream));
    for (size_t i = 0; i < plan->step_count; i++) {
        SN_TRY(sn_launch_step(&plan->steps[i], frame));
        SN_TRY(backend->record_event(device, events[i + 1], frame->stream));
    }
    SN_TRY(backend->wait_event(device, events[plan->step_count]));
    for (size_t i = 0; i < plan->step_count; i++) {
        double microseconds = 0;
        SN_TRY(backend->elapsed(device, events[i], events[i + 1], &microseconds));
        SN_TRY(add_time(timing, &plan->steps[i], microseconds));
    }
    return SNUG_OK;
}

snug_status sn_launch_timed(sn_kernel_times *timing, const sn_plan *plan, const sn_frame *frame) {
    sn_event **events = sn_alloc(plan->step_count + 1, sizeof *events);
    if (events == NULL) {
        return sn_fail_host_memory();
    }
    sn_begin_calls(frame->device);
    snug_status status = time_steps(timing, plan, frame, events);
    sn_end_calls(frame->device);
    for (size_t i = 0; i <= plan->step_count && events[i] != NULL; i++) {
        frame->device->backend->destroy_event(frame->device, events[i]);
    }
    sn_free(events);
    return status;
}

void sn_kernel_times_release(sn_kernel_times *timing) {
    sn_vector_release(&timing->times);
    sn_arena_release(&timing->names);
}
