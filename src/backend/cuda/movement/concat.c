/* The kernel class of Concat. */
#include "backend/cuda/common/operands.h"
#include "backend/cuda/movement/copy.h"
#include "ops/rules.h"

static bool concat_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Concat");
}

static snug_status concat_plan(sn_step *step) {
    for (int i = 0; i < step->input_count; i++) {
        SN_TRY(sn_cuda_verdict(step->inputs[i].tensor.dtype == step->outputs[0].tensor.dtype));
    }
    return SNUG_OK;
}

static snug_status concat_launch(const sn_step *step, const sn_frame *frame) {
    sn_tensor rest = sn_cuda_output(step, frame);
    int axis = sn_node_axis(step->node, 0, rest.rank);
    int64_t stride = rest.strides[axis] * (int64_t)snug_dtype_size(rest.dtype);
    sn_tensor to[SN_CUDA_COPIES_TOGETHER];
    sn_tensor from[SN_CUDA_COPIES_TOGETHER];
    for (int first = 0; first < step->input_count; first += SN_CUDA_COPIES_TOGETHER) {
        int count = SN_MIN(step->input_count - first, SN_CUDA_COPIES_TOGETHER);
        for (int i = 0; i < count; i++) {
            from[i] = sn_cuda_input(step, frame, first + i);
            to[i] = rest;
            to[i].dims[axis] = from[i].dims[axis];
            rest.data = (char *)rest.data + from[i].dims[axis] * stride;
        }
        SN_TRY(sn_cuda_copy_together(frame->stream, to, from, count));
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cuda_concat_kernel = {
    .name = "concat",
    .accepts = concat_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = concat_plan,
    .launch = concat_launch,
};
