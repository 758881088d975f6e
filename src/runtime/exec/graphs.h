/* Launches a plan's steps as CUDA graphs.
 *
 * A graph holds addresses. While the caller's tensors stay where they are, all the steps make one
 * graph. Once they move, the steps that touch them are launched one by one and the rest replayed.
 * Each move that costs a capture lengthens the wait for the next, so no caller captures for ever.
 */
#pragma once

#include "plan/plan.h"
#include "runtime/memory/pool.h"

/* An event to record right after a step that touches the caller's memory. */
typedef struct sn_mark {
    sn_event *event;
    size_t step;
} sn_mark;

/* Launches the plan, replaying what it can, which it first captures on `lane_stream` if need be. */
SNUG_MUST_CHECK snug_status sn_launch_with_graphs(sn_pool *pool, sn_graph_cache *cache,
                                                  const sn_plan *plan, const sn_frame *frame,
                                                  snug_stream lane_stream, const sn_mark *mark,
                                                  bool *replayed);

/* `mark` may be NULL, here and above. */
SNUG_MUST_CHECK snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end,
                                            const sn_frame *frame, const sn_mark *mark);

/* The same within a capture, on a back end that has capture points. */
SNUG_MUST_CHECK snug_status sn_capture_branches(const sn_plan *plan, size_t first, size_t end,
                                                const sn_frame *frame);
