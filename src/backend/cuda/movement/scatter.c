/* The kernel class of ScatterElements and ScatterND. */
#include "backend/cuda/movement/scatter.h"

#include "backend/cuda/common/operands.h"
#include "backend/scatter.h"

static snug_status scatter_move(const sn_frame *frame, const sn_scatter_claimed_args *args) {
    return sn_cuda_scatter_runs(frame->stream, args);
}

static snug_status scatter_move_fibers(const sn_frame *frame, const sn_scatter_fiber_args *args) {
    return sn_cuda_scatter_fibers(frame->stream, args);
}

static snug_status scatter_launch(const sn_step *step, const sn_frame *frame) {
    return sn_scatter_launch(step, frame, scatter_move, scatter_move_fibers);
}

const sn_kernel_class sn_cuda_scatter_kernel = {
    .name = "scatter",
    .accepts = sn_scatter_accepts,
    .prepare = sn_scatter_prepare,
    .arrange = sn_scatter_arrange,
    .plan = sn_scatter_plan,
    .launch = scatter_launch,
};
