/* Chooses how a plan's steps reach the device: replayed, one by one, or behind arriving weights. */
#include "runtime/exec/context.h"

/* About what crosses the bus while the host launches one step. A model with more weights than
 * this per step hides its launches behind their copy; any other does better to wait and replay. */
#define BYTES_PER_LAUNCH ((size_t)256 << 10)

/* How much of the weight image a step may read. */
static size_t weights_reach(const sn_step *step) {
    size_t reach = step->kernel->weights_end;
    for (int i = 0; i < step->input_count; i++) {
        if (step->inputs[i].space == SN_SPACE_WEIGHTS) {
            reach = SN_MAX(reach, sn_operand_end(&step->inputs[i]));
        }
    }
    return reach;
}

static snug_status launch_behind_weights(const sn_residency *weights, const sn_plan *plan,
                                         const sn_frame *frame, const sn_mark *mark) {
    size_t arrived = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        const sn_step *step = &plan->steps[i];
        SN_TRY(sn_residency_order(frame->device, weights, frame->stream, weights_reach(step),
                                  &arrived));
        SN_TRY(sn_launch_steps(plan, i, i + 1, frame, mark));
    }
    /* Reads and outputs may lie anywhere in them. */
    return sn_residency_order(frame->device, weights, frame->stream, SIZE_MAX, &arrived);
}

static snug_status launch_plan(snug_engine *engine, sn_plan_version *version, const sn_lease *lease,
                               const sn_frame *frame, const sn_mark *mark, sn_graph_use *use) {
    snug_runtime *runtime = engine->runtime;
    const sn_plan *plan = version->plan;
    bool replays = version->allows_graphs && version->launched && !engine->options.no_replay &&
                   lease->stream_kind != SN_STREAM_CONFINED &&
                   frame->device->backend->begin_graph != NULL;
    bool is_heavy = engine->weights->image_size > plan->step_count * BYTES_PER_LAUNCH;
    bool in_flight = false;
    SN_TRY(sn_residency_send(engine->pool, engine->weights, &in_flight));
    if (in_flight && (!replays || is_heavy)) {
        SN_TRY(launch_behind_weights(engine->weights, plan, frame, mark));
    } else if (!replays) {
        SN_TRY(sn_launch_steps(plan, 0, plan->step_count, frame, mark));
    } else {
        SN_TRY(in_flight ? sn_residency_await(engine->pool, engine->weights, frame->stream)
                         : SNUG_OK);
        sn_lane *lane = lease->lane;
        return sn_launch_with_graphs(engine->pool, &version->graphs[lane - runtime->pool.lanes],
                                     plan, frame, lane->streams[SN_STREAM_PLAIN], mark, use);
    }
    version->launched = true;
    return SNUG_OK;
}

snug_status sn_launch(snug_engine *engine, sn_plan_version *version, const sn_lease *lease,
                      const sn_frame *frame, const sn_mark *mark, sn_graph_use *use) {
    sn_frame branch = *frame;
    SN_TRY(sn_lease_branch(lease, &branch.stream));
    sn_begin_calls(frame->device);
    snug_status status = launch_plan(engine, version, lease, &branch, mark, use);
    sn_end_calls(frame->device);
    if (status == SNUG_OK && use->has_failed &&
        !atomic_exchange(&engine->has_graph_warning, true)) {
        sn_prefix_message("cannot build a CUDA graph, so kernels are launched one by one");
        sn_cache_warn(&engine->runtime->cache);
    }
    SN_TRY(sn_lease_join(lease, branch.stream));
    return status;
}
