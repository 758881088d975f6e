/* Adds steps to a graph so that those which share no memory may run side by side. */
#include "plan/precedence.h"
#include "runtime/exec/graphs.h"

/* `ends` has the place behind each step of the stretch so far. */
static snug_status follow(const sn_frame *frame, sn_graph_point *const *ends, sn_step_set steps) {
    sn_graph_point *points[SN_LONGEST_STRETCH];
    size_t count = 0;
    for (; steps != 0; steps &= steps - 1) {
        points[count++] = ends[__builtin_ctzll(steps)];
    }
    return frame->device->backend->graph_after(frame->device, frame->stream, points, count);
}

static snug_status add_stretch(const sn_step *steps, size_t count, const sn_frame *frame) {
    sn_precedence precedence;
    sn_find_precedence(steps, count, &precedence);
    sn_graph_point *ends[SN_LONGEST_STRETCH];
    sn_step_set latest = 0;
    for (size_t i = 0; i < count; i++) {
        if (precedence.after[i] != latest) {
            SN_TRY(follow(frame, ends, precedence.after[i]));
        }
        SN_TRY(sn_launch_step(&steps[i], frame));
        SN_TRY(frame->device->backend->graph_point(frame->device, frame->stream, &ends[i]));
        latest = (sn_step_set)1 << i;
    }
    return precedence.last != latest ? follow(frame, ends, precedence.last) : SNUG_OK;
}

snug_status sn_add_branches(const sn_plan *plan, size_t first, size_t end, const sn_frame *frame) {
    for (; first < end; first += SN_LONGEST_STRETCH) {
        SN_TRY(add_stretch(plan->steps + first, SN_MIN(end - first, SN_LONGEST_STRETCH), frame));
    }
    return SNUG_OK;
}
