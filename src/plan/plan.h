/* A plan: the launches and the scratch layout of a program at one set of input shapes.
 *
 * The planner walks the graph with actual sizes, computes shape arithmetic itself, turns what it
 * can into views, and emits a step for the rest. It stops where it needs a value that only the
 * device has, such as a count or a branch's condition. So a request is a chain of plans, called
 * segments: run one, fetch its `reads`, and plan the next from them. Most models have just one.
 * All segments of a request use one scratch range, and values that cross a cut keep their place.
 *
 * A walk is recorded as a template (template.h), from which other sizes are planned in
 * microseconds. A plan never depends on which templates the planner happens to have.
 *
 * Plans are immutable, hold no device memory, and may be made and run from many threads. */
#pragma once

#include "compile/program.h"

typedef struct sn_planner sn_planner;

typedef enum sn_effort {
    SN_EFFORT_QUICK,    /* for a first sight */
    SN_EFFORT_THOROUGH, /* searches for a tight placement; for shapes that recur */
} sn_effort;

/* How a first segment runs its pictures in bands of rows, wherever its operators allow. */
typedef struct sn_tiling {
    size_t band_bytes; /* no band of a value is much larger; 0 for no tiling */
    size_t kept_bytes; /* values above this in all are computed again rather than kept whole */

    /* Large staged ports pass through scratch band by band. Outputs can only do so if the plan is
     * also the last segment, and none of them overlaps an input. */
    bool streams_inputs;
    bool streams_outputs;
} sn_tiling;

/* Inputs and outputs are dense and row-major. One that is staged lies in scratch, and the runtime
 * copies it in before the first segment or out after the last. The others are read or written
 * where the caller has them, in spaces SN_SPACE_FIRST_PORT and up, outputs only by the last
 * segment. */
typedef struct sn_request {
    const snug_shape *inputs; /* already checked against the declared ranks and sizes */
    const bool *staged_inputs;
    const bool *staged_outputs;
    sn_effort effort;
    sn_tiling tiling;
} sn_request;

/* Row-major bytes in one of the plan's spaces. */
typedef struct sn_plan_tensor {
    sn_type type;
    int32_t space;
    size_t offset;
    size_t size;      /* 0: nothing to copy, as for an input that no step reads */
    bool is_streamed; /* a staged port that the steps copy themselves, through an sn_streamer */
} sn_plan_tensor;

/* What the base of a streamed port's space points to, in place of its elements.
 *
 * Both calls get a step that copies between dense scratch and a window of the port, which it
 * describes as if the port were row-major. The copy starts after the work that is on the frame's
 * stream, and may run beside what comes later, until `finish` is called with the same operands. */
typedef struct sn_streamer {
    snug_status (*start)(struct sn_streamer *self, const sn_step *step, const sn_frame *frame);
    snug_status (*finish)(struct sn_streamer *self, const sn_step *step, const sn_frame *frame);
} sn_streamer;

typedef struct sn_plan {
    sn_step *steps;
    size_t step_count;
    size_t scratch_size; /* counts what earlier segments left alive */
    size_t live_size;    /* the most bytes alive at one time, which no placement can go below */

    /* A rough estimate of the seconds for which the steps occupy the device, for scheduling. */
    double cost;

    /* Equal for plans whose steps are the same nodes and copies, in the same order, whatever their
     * sizes. The kernels' variants, the merged steps and the buffers' offsets may still differ. */
    uint64_t structure;

    bool can_fault; /* some step may write to the frame's `fault` */
    bool is_tiled;  /* some of its nodes run in bands */
    bool is_capped; /* the bound on its steps has made some bands larger than was asked */

    const sn_plan_tensor *inputs;  /* first segment only */
    const sn_plan_tensor *outputs; /* last segment only, else NULL */
    const sn_plan_tensor *reads;   /* to fetch after the steps; none in the last segment */
    size_t read_count;
    size_t read_size; /* the sum of their sizes */

    const snug_plan_buffer *buffers; /* the scratch layout */
    size_t buffer_count;
    size_t host_bytes; /* roughly what the plan occupies, for bounding a cache */
} sn_plan;

/* A planner borrows a lowered program. Its plans must be released before it is. */
SNUG_MUST_CHECK snug_status sn_planner_create(const sn_program *program, sn_planner **planner);
void sn_planner_release(sn_planner *planner);

/* False if asking for bands would change no plan. */
bool sn_planner_can_tile(const sn_planner *planner);

/* How many segments it has had to trace, for want of a template that held at their sizes. */
uint64_t sn_planner_traces(const sn_planner *planner);

/* A shape that the model cannot take is SNUG_INVALID_ARGUMENT, and the message names the node. */
SNUG_MUST_CHECK snug_status sn_plan_first(sn_planner *planner, const sn_request *request,
                                          sn_plan **plan);

/* `reads` holds the bytes of previous->reads, end to end. The result depends on nothing else, and
 * may outlive `previous`. */
SNUG_MUST_CHECK snug_status sn_plan_next(const sn_plan *previous, const void *reads,
                                         sn_effort effort, sn_plan **plan);

void sn_plan_release(sn_plan *plan);

/* For a refusal: the step at which the most bytes are alive. In a tiled plan that would be some
 * band beside a whole value, so it is the one with the largest operands. NULL if there is none. */
const sn_step *sn_plan_floor_step(const sn_plan *plan);

SNUG_MUST_CHECK snug_status sn_step_launch(const sn_step *step, const sn_frame *frame);

/* True if the step reads or writes the caller's memory, so that it cannot be part of a replay. */
bool sn_step_touches_ports(const sn_step *step);

/* For reports. Every step has a kernel; one that the planner added has no node. */
const char *sn_step_node_name(const sn_step *step);
const char *sn_step_op_name(const sn_step *step);
const char *sn_step_kernel_name(const sn_step *step);
