/* The kernel class of MaxPool and AveragePool. */
#include "backend/cuda/conv/pool.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/pictures.h"

/* A pool's threads visit the taps in the padding too; the reference kernels do not. */
#define MOST_POOL_TAPS (1 << 16)

static bool pool_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "MaxPool") || sn_node_is(node, "AveragePool")) &&
           sn_cuda_takes_reals(node);
}

static snug_status pool_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->strided_output = true;
    return SNUG_OK;
}

static bool pool_describe(const sn_step *step, const sn_frame *frame, sn_cuda_pool_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    if (!sn_cuda_is_picture(input.rank)) {
        return false;
    }
    const sn_window window = sn_cuda_step_window(step);
    *job = (sn_cuda_pool_job){
        .output = sn_cuda_as_picture(sn_cuda_output(step, frame)),
        .input = sn_cuda_as_picture(input),
        .is_max = sn_node_is(step->node, "MaxPool"),
        .counts_pads = window.count_include_pad,
    };
    return sn_cuda_narrow_window(&window, &job->input, &job->output, &job->window) &&
           window.kernel[0] * window.kernel[1] <= MOST_POOL_TAPS;
}

static snug_status pool_plan(sn_step *step) {
    sn_cuda_pool_job job;
    return sn_cuda_verdict(pool_describe(step, NULL, &job));
}

static snug_status pool_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_pool_job job;
    SN_TRY(sn_cuda_verdict(pool_describe(step, frame, &job)));
    return sn_cuda_pool(frame->stream, &job);
}

const sn_kernel_class sn_cuda_pool_kernel = {
    .name = "pool",
    .accepts = pool_accepts,
    .prepare = pool_prepare,
    .arrange = sn_cuda_window_arrange,
    .plan = pool_plan,
    .launch = pool_launch,
};
