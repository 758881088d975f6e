/* The kernel class of RNN, GRU and LSTM. The operator drives the loop over time as it does for its
 * reference kernel, and the launches that multiply by the weights go to a faster one. */
#include "backend/cuda/recurrent/recurrence.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!sn_node_is(node, "Recurrence")) {
        return false;
    }
    snug_dtype dtype = node->inputs[1]->type.dtype;
    return dtype == SNUG_FLOAT32 || sn_dtype_is_half(dtype);
}

static snug_status plan(sn_step *step) {
    SN_TRY(sn_cuda_plan_reference(step));
    size_t count = step->workspace_size / (3 * sizeof(double));
    return sn_cuda_verdict(count < SN_CUDA_MAX_ITEMS / 64);
}

static snug_status launch_phase(const sn_call *call, int element, const void *arguments,
                                size_t size, int64_t count) {
    const sn_frame *frame = call->launcher;
    const sn_recurrence_args *args = arguments;
    if (args->phase == SN_PHASE_BEGIN || args->phase == SN_PHASE_END) {
        return sn_cuda_launch_elements(frame->device, frame->stream, element, args, size, count);
    }
    return sn_cuda_recurrence_step(frame->stream, args, count);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_run_reference(step, frame, launch_phase);
}

const sn_kernel_class sn_cuda_recurrence_kernel = {
    .name = "recurrence",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
