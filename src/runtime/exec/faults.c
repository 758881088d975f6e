/* Finds the node behind a fault, such as an index out of range.
 *
 * All kernels of a run share one fault word, so a fault names only the nodes that might have raised
 * it. To do better costs a wait after each of them. That is paid only once a run has failed, by
 * repeating it step by step. */
#include "ops/traits.h"
#include "runtime/exec/context.h"

/* Only a whole first segment can start again from the inputs. An enqueued run may have told its
 * caller that those are free. */
static bool can_repeat(const sn_run *run) {
    const snug_engine *engine = run->engine;
    if (run->lease.enqueued || run->segment_count != 1 || run->part_rows > 0) {
        return false;
    }
    const sn_plan *plan = run->context->segments.items[0].version->plan;
    bool is_streamed = false;
    for (size_t i = 0; i < engine->input_count; i++) {
        is_streamed |= plan->inputs[i].is_streamed;
    }
    for (size_t i = 0; plan->read_count == 0 && i < engine->port_count - engine->input_count; i++) {
        is_streamed |= plan->outputs[i].is_streamed;
    }
    return !is_streamed;
}

/* Stops at the first step that raises a fault. */
static snug_status repeat_steps(sn_run *run, const sn_plan *plan, const sn_frame *frame,
                                const sn_node **culprit) {
    SN_TRY(sn_stage_inputs(run, plan));
    for (size_t i = 0; i < plan->step_count; i++) {
        const sn_step *step = &plan->steps[i];
        SN_TRY(sn_launch_step(step, frame));
        if (step->node != NULL && sn_node_can_fault(step->node)) {
            snug_status status = sn_lease_wait(&run->lease, NULL);
            *culprit = status == SNUG_INVALID_ARGUMENT ? step->node : NULL;
            SN_TRY(status);
        }
    }
    return SNUG_OK;
}

snug_status sn_wait_for_results(sn_run *run) {
    snug_status status = sn_lease_wait(&run->lease, run->engine->program->model);
    if (status != SNUG_INVALID_ARGUMENT || !can_repeat(run)) {
        return status;
    }
    char message[SN_MESSAGE_CAPACITY];
    memcpy(message, sn_message_buffer(), sizeof message);
    const sn_frame frame = {run->engine->runtime->device, run->lease.stream, run->context->bases,
                            .fault = run->lease.lane->fault};
    const sn_node *culprit = NULL;
    sn_begin_calls(frame.device);
    (void)repeat_steps(run, run->context->segments.items[0].version->plan, &frame, &culprit);
    sn_end_calls(frame.device);
    if (culprit == NULL) {
        return sn_fail(status, "%s", message);
    }
    return sn_fail(status, "%s in %s node \"%.100s\"", sn_message_buffer(), culprit->op->name,
                   culprit->name);
}
