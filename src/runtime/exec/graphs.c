/* Builds and launches a plan's steps as CUDA graphs. */
#include "runtime/exec/graphs.h"

/* Fewer steps cost less to launch than to replay. */
#define SHORTEST_RANGE 3

/* Where steps take the device this long on average, the host is always ahead of it. A short graph
 * then only costs the overlap of kernels at its two ends. */
#define SLOW_STEP_SECONDS 12e-6
#define SHORTEST_SLOW_RANGE 16

#define FIRST_PROBATION 16
#define PROBATION_FACTOR 4

snug_status sn_launch_step(const sn_step *step, const sn_frame *frame) {
    sn_begin_range(frame->device, sn_step_node_name(step));
    snug_status status = sn_step_launch(step, frame);
    sn_end_range(frame->device);
    return status;
}

snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end, const sn_frame *frame,
                            const sn_mark *mark) {
    for (size_t i = first; i < end; i++) {
        SN_TRY(sn_launch_step(&plan->steps[i], frame));
        if (mark != NULL && mark->step == i) {
            SN_TRY(frame->device->backend->record_event(frame->device, mark->event, frame->stream));
        }
    }
    return SNUG_OK;
}

static snug_status build_graph(const sn_plan *plan, const sn_frame *frame,
                               sn_captured_range *range) {
    const sn_backend *backend = frame->device->backend;
    SN_TRY(backend->begin_graph(frame->device, frame->stream));
    snug_status status = backend->graph_point != NULL
                             ? sn_add_branches(plan, range->first, range->end, frame)
                             : sn_launch_steps(plan, range->first, range->end, frame, NULL);
    SN_TRY(backend->end_graph(frame->device, frame->stream, &range->graph));
    if (status != SNUG_OK) {
        backend->destroy_graph(frame->device, range->graph);
    }
    return status;
}

static bool can_join_graph(const sn_step *step) {
    return !step->calls_library && (step->node == NULL || !(step->node->op->flags & SN_OP_CUSTOM));
}

/* After a failure the remaining steps are launched one by one. */
static snug_status build_graphs(sn_graph_set *set, const sn_plan *plan, const sn_frame *frame) {
    bool covers_all = set->coverage == SN_COVERS_ALL_STEPS;
    bool is_slow = plan->cost > SLOW_STEP_SECONDS * (double)plan->step_count;
    size_t shortest = is_slow ? SN_MIN(SHORTEST_SLOW_RANGE, plan->step_count) : SHORTEST_RANGE;
    for (size_t first = 0; first < plan->step_count;) {
        sn_captured_range range = {.first = first, .end = first};
        while (range.end < plan->step_count && can_join_graph(&plan->steps[range.end]) &&
               (covers_all || !sn_step_touches_ports(&plan->steps[range.end]))) {
            range.end++;
        }
        if (range.end - first >= shortest) {
            SN_TRY(sn_vector_reserve(&set->ranges, set->ranges.count + 1));
            SN_TRY(build_graph(plan, frame, &range));
            set->ranges.items[set->ranges.count++] = range;
        }
        first = range.end + 1;
    }
    return SNUG_OK;
}

static snug_status rebuild(sn_pool *pool, sn_graph_cache *cache, sn_coverage coverage,
                           const sn_plan *plan, const sn_frame *frame) {
    if (!sn_graph_cache_renew(pool, cache, coverage != SN_COVERS_NOTHING ? plan->step_count : 0)) {
        return SNUG_OK;
    }
    cache->set.coverage = coverage;
    return build_graphs(&cache->set, plan, frame);
}

static snug_status add_ports(sn_graph_cache *cache, const sn_operand *operands, int count) {
    for (int i = 0; i < count; i++) {
        if (operands[i].space >= SN_SPACE_FIRST_PORT) {
            SN_TRY(sn_vector_push(&cache->ports, (sn_port_address){.space = operands[i].space}));
        }
    }
    return SNUG_OK;
}

/* A port is listed once for each operand that lies in it. */
static snug_status find_ports(sn_graph_cache *cache, const sn_plan *plan) {
    cache->ports.count = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        SN_TRY(add_ports(cache, plan->steps[i].inputs, plan->steps[i].input_count));
        SN_TRY(add_ports(cache, plan->steps[i].outputs, plan->steps[i].output_count));
    }
    return SNUG_OK;
}

static bool is_stable(sn_stability *stability, bool moved, bool was_in_graph) {
    if (moved && was_in_graph) {
        stability->probation = SN_MAX(FIRST_PROBATION, stability->probation * PROBATION_FACTOR);
    }
    stability->runs = moved ? 1 : stability->runs + 1;
    return stability->runs > stability->probation;
}

/* Notes the frame's addresses. After a move, the answer is never a coverage that held them. A mark
 * counts as a move, since it cannot be recorded from within a graph. */
static sn_coverage choose_coverage(sn_graph_cache *cache, const sn_frame *frame, bool is_marked) {
    bool scratch_moved = cache->scratch != frame->bases[SN_SPACE_SCRATCH];
    cache->scratch = frame->bases[SN_SPACE_SCRATCH];
    bool ports_moved = is_marked;
    for (size_t i = 0; i < cache->ports.count; i++) {
        sn_port_address *port = &cache->ports.items[i];
        ports_moved |= port->address != frame->bases[port->space];
        port->address = frame->bases[port->space];
    }
    sn_coverage held = cache->set.coverage;
    bool scratch_is_stable =
        is_stable(&cache->scratch_stability, scratch_moved, held != SN_COVERS_NOTHING);
    bool ports_are_stable =
        is_stable(&cache->port_stability, ports_moved, held == SN_COVERS_ALL_STEPS);
    if (!scratch_is_stable) {
        return SN_COVERS_NOTHING;
    }
    return ports_are_stable && !is_marked ? SN_COVERS_ALL_STEPS : SN_COVERS_INNER_STEPS;
}

static snug_status launch_set(const sn_graph_set *set, const sn_plan *plan, const sn_frame *frame,
                              const sn_mark *mark) {
    size_t next = 0;
    for (size_t i = 0; i < set->ranges.count; i++) {
        const sn_captured_range *range = &set->ranges.items[i];
        SN_TRY(sn_launch_steps(plan, next, range->first, frame, mark));
        SN_TRY(frame->device->backend->launch_graph(frame->device, range->graph, frame->stream));
        next = range->end;
    }
    return sn_launch_steps(plan, next, plan->step_count, frame, mark);
}

snug_status sn_launch_with_graphs(sn_pool *pool, sn_graph_cache *cache, const sn_plan *plan,
                                  const sn_frame *frame, snug_stream lane_stream,
                                  const sn_mark *mark, sn_graph_use *use) {
    if (plan->step_count < SHORTEST_RANGE) {
        return sn_launch_steps(plan, 0, plan->step_count, frame, mark);
    }
    sn_graph_cache_acquire(pool, cache);
    snug_status status = cache->port_stability.runs == 0 ? find_ports(cache, plan) : SNUG_OK;
    if (status == SNUG_OK) {
        sn_coverage coverage = choose_coverage(cache, frame, mark != NULL);
        if (coverage != cache->set.coverage) {
            sn_frame on_lane = *frame;
            on_lane.stream = lane_stream;
            use->has_failed |= rebuild(pool, cache, coverage, plan, &on_lane) != SNUG_OK;
        }
        use->has_replayed |= cache->set.ranges.count > 0;
        status = launch_set(&cache->set, plan, frame, mark);
    }
    sn_graph_cache_yield(cache);
    return status;
}
