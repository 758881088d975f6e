/* The kernel class of RNN, GRU and LSTM. The operator drives the loop over time as it does for its
 * reference kernel, and the launches that multiply by the weights go to a faster one. For a small
 * layer, the first launch does everything. */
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

static bool is_persistent(const sn_step *step) {
    const sn_tensor *weights = &step->inputs[1].tensor;
    int64_t vector = 16 / (int64_t)snug_dtype_size(weights->dtype);
    return weights->dims[2] <= SN_CUDA_MOST_PERSISTENT_UNITS && weights->strides[2] == 1 &&
           (weights->dims[2] | weights->strides[0] | weights->strides[1]) % vector == 0 &&
           step->inputs[1].alignment >= 16 && step->inputs[0].tensor.dtype == weights->dtype &&
           sn_cuda_has_small_count(&step->inputs[0]);
}

static snug_status plan(sn_step *step) {
    step->variant = is_persistent(step) ? "recurrence:persistent" : NULL;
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

static snug_status launch_once(const sn_call *call, int element, const void *arguments, size_t size,
                               int64_t count) {
    (void)element;
    (void)size;
    (void)count;
    const sn_frame *frame = call->launcher;
    const sn_recurrence_args *args = arguments;
    return args->phase == SN_PHASE_BEGIN ? sn_cuda_persistent_recurrence(frame->stream, args)
                                         : SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_run_reference(step, frame, is_persistent(step) ? launch_once : launch_phase);
}

const sn_kernel_class sn_cuda_recurrence_kernel = {
    .name = "recurrence",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
