/* A context, and the request that it is running. */
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/exec/graphs.h"
#include "runtime/exec/overlap.h"
#include "runtime/exec/streaming.h"
#include "runtime/memory/transfer.h"

typedef struct sn_port_binding {
    bool is_bound;

    /* For outputs; an input's view is among the context's. */
    sn_view view;
    snug_location bound_location;
    snug_location location; /* of the latest result */
    bool has_result;
    void *owned;
    size_t owned_size;
    void *outgrown; /* kept to the end of the run, in case it is also an input */
} sn_port_binding;

typedef struct sn_kernel_times {
    SN_VECTOR(snug_kernel_time) times;
    sn_arena names;
} sn_kernel_times;

/* What a context keeps for the CUDA graphs into which the caller has captured it. */
typedef struct sn_captures {
    SN_VECTOR(sn_plan_ref) plans;
    int32_t *fault; /* pinned */
    bool holds_weights;
} sn_captures;

struct snug_context {
    snug_engine *engine;
    sn_port_binding *bindings; /* these three by port */
    sn_view *views;            /* the bound inputs, and the latest run's results */
    sn_view *row_views;        /* the part of those that a split batch is at */
    char **bases;
    sn_extents input_extents; /* as of the latest sn_find_first_plan */
    sn_extents output_extents;
    snug_output_allocator allocator;
    void *allocator_user;
    int32_t profile;
    char *scratch;
    size_t scratch_size;

    sn_key key;
    SN_VECTOR(char) later_key;
    SN_VECTOR(sn_plan_ref) segments; /* the latest run's, so that a repeat finds them at once */

    sn_event *done; /* after the latest enqueue, on `stream` */
    snug_stream stream;
    int32_t *fault;          /* pinned; taken at the first enqueue that can fault */
    bool fault_is_ours;      /* the latest enqueue writes it */
    sn_event *consumed;      /* once the caller has asked about it */
    bool consumed_is_marked; /* by the latest enqueue; else `done` stands in for it */
    sn_streaming streaming;
    sn_captures captures;
    sn_ticket ticket;
    sn_job job;
    sn_kernel_times timing;
};

typedef struct sn_run {
    snug_context *context;
    snug_engine *engine;
    const sn_view *views; /* by port */
    sn_lease lease;
    size_t segment_count;
    int64_t part_rows; /* 0 unless the batch is split */
    bool timed;
    bool is_captured; /* into the caller's graph; the lease then holds no lane */
    sn_graph_use graphs;
    bool may_fault;
    bool drained; /* filling a pageable output has waited for the device already */
    bool marks_inputs;
    size_t staged_bytes;
} sn_run;

static inline char *sn_port_base(const sn_run *run, size_t port, const sn_plan_tensor *region) {
    return region->is_streamed ? (char *)&run->context->streaming : run->views[port].tensor.data;
}

/* ---- capture.c ---- */

SNUG_MUST_CHECK snug_status sn_run_captured(sn_run *run);
void sn_captures_release(snug_engine *engine, sn_captures *captures);

/* ---- context.c ---- */

/* Fails while a submitted request has the context. */
SNUG_MUST_CHECK snug_status sn_check_idle(const snug_context *context);

/* Makes segment 0 the plan for the bindings as they stand. */
SNUG_MUST_CHECK snug_status sn_find_first_plan(snug_context *context, sn_effort effort);

/* ---- consumed.c ---- */

/* After staging. Records the context's `consumed` event if no step reads the caller's inputs, and
 * else sets `mark` to the last one that does. */
SNUG_MUST_CHECK snug_status sn_mark_inputs(sn_run *run, const sn_plan *plan, sn_mark *mark);

/* ---- faults.c ---- */

/* Waits for what the run has launched. If a kernel raised a fault, fails and names its node. */
SNUG_MUST_CHECK snug_status sn_wait_for_results(sn_run *run);

/* ---- fit.c ---- */

/* Takes scratch for the latest segment, turning to a leaner version of its plan if it must. */
SNUG_MUST_CHECK snug_status sn_fit_later_segment(sn_run *run, sn_plan_ref *ref);

/* The same, but may replace the plan by a tiled one, or set `part_rows` and the parts' plans. */
SNUG_MUST_CHECK snug_status sn_fit_first_segment(sn_run *run);

/* ---- launch.c ---- */

/* Launches a version's steps, after the weights that they read. */
SNUG_MUST_CHECK snug_status sn_launch(snug_engine *engine, sn_plan_version *version,
                                      const sn_lease *lease, const sn_frame *frame,
                                      const sn_mark *mark, sn_graph_use *use);

/* ---- outputs.c ---- */

/* True if the output should be planned in scratch, as far as can be told before its size is. */
bool sn_output_is_staged(const snug_context *context, size_t port);

/* Gives every output its final shape and its memory, calling the allocator. */
SNUG_MUST_CHECK snug_status sn_resolve_outputs(sn_run *run, const sn_plan *plan);

/* Sets the outputs' part of a key by the memory that they were given. */
void sn_key_resolved_outputs(const snug_context *context, const sn_key *key);

/* Decides where the last segment writes: the caller's memory, or behind its scratch where that
 * turned out unsuitable. Sets the ports' `bases` unless that is NULL. Returns the scratch needed.
 */
size_t sn_place_outputs(const sn_run *run, const sn_plan *plan, char **bases);

SNUG_MUST_CHECK snug_status sn_deliver_outputs(sn_run *run, const sn_plan *plan);

/* ---- run.c ---- */

/* The context's ticket has begun, and this ends it. */
SNUG_MUST_CHECK snug_status sn_context_execute(snug_context *context, bool enqueued,
                                               snug_stream stream, bool timed);

SNUG_MUST_CHECK snug_status sn_stage_inputs(sn_run *run, const sn_plan *plan);

/* Stages the inputs, launches the segment, and if it is also the last copies the outputs. */
SNUG_MUST_CHECK snug_status sn_run_first_segment(sn_run *run, sn_plan_version *version);

/* ---- segments.c ---- */

/* Fetches what the latest segment left for the planner, and chooses the next one. */
SNUG_MUST_CHECK snug_status sn_find_next_plan(sn_run *run);

/* ---- split.c ---- */

/* A split batch has these in place of segments: the plans of its full parts and of its last. */
enum {
    SN_FULL_PART,
    SN_LAST_PART,
    SN_PART_KINDS
};

/* The rows into which the request can be split; 1 if it cannot. Its outputs have their memory. */
int64_t sn_splittable_rows(const sn_run *run);

/* Finds the plans for parts of this many rows. */
SNUG_MUST_CHECK snug_status sn_find_part_plans(sn_run *run, int64_t part_rows, sn_plan_ref *plans);

SNUG_MUST_CHECK snug_status sn_run_parts(sn_run *run);

/* ---- kernel_times.c ---- */

SNUG_MUST_CHECK snug_status sn_launch_timed(sn_kernel_times *timing, const sn_plan *plan,
                                            const sn_frame *frame);
void sn_kernel_times_release(sn_kernel_times *timing);
