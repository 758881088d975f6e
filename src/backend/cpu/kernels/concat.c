/* Concat, as copies of whole slices. */
#include "backend/cpu/kernels.h"
#include "ops/rules.h"
#include "ops/walk.h"

static bool accepts_concat(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "Concat", node->input_count);
}

static snug_status launch_concat(const sn_step *step, const sn_frame *frame) {
    sn_tensor whole = sn_bind(frame, &step->outputs[0]);
    int axis = sn_node_axis(step->node, 0, whole.rank);
    int64_t start = 0;
    for (int index = 0; index < step->input_count; index++) {
        sn_tensor part = sn_bind(frame, &step->inputs[index]);
        sn_tensor place = sn_tensor_window(&whole, axis, start, part.dims[axis]);
        sn_cpu_copy(frame->device, &place, &part);
        start += part.dims[axis];
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_concat = {
    .name = "concat",
    .accepts = accepts_concat,
    .launch = launch_concat,
};
