/* Launches a plan's steps as CUDA graphs.
 *
 * A graph holds addresses. While the caller's tensors stay where they are, all the steps make one
 * graph. Once they move, the steps that touch them are launched one by one and the rest replayed.
 * Each move that costs a new graph lengthens the wait for the next, so no caller builds for ever.
 */
#pragma once

#include "plan/plan.h"
#include "runtime/memory/pool.h"

/* An event to record right after a step that touches the caller's memory. */
typedef struct sn_mark {
    sn_event *event;
    size_t step;
} sn_mark;

typedef struct sn_graph_use {
    bool has_replayed;
    bool has_failed; /* to build a graph; the thread's message says why */
} sn_graph_use;

/* Launches the plan, replaying what it can, for which it first builds graphs on `lane_stream`. */
SNUG_MUST_CHECK snug_status sn_launch_with_graphs(sn_pool *pool, sn_graph_cache *cache,
                                                  const sn_plan *plan, const sn_frame *frame,
                                                  snug_stream lane_stream, const sn_mark *mark,
                                                  sn_graph_use *use);

/* Within a profiler's range that has the node's name. */
SNUG_MUST_CHECK snug_status sn_launch_step(const sn_step *step, const sn_frame *frame);

/* `mark` may be NULL, here and above. */
SNUG_MUST_CHECK snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end,
                                            const sn_frame *frame, const sn_mark *mark);

/* The same while a graph is built, on a back end whose graphs can branch. */
SNUG_MUST_CHECK snug_status sn_add_branches(const sn_plan *plan, size_t first, size_t end,
                                            const sn_frame *frame);
