/* The kernel class of Unique. Its reference kernels sort in parallel, and only the running total
 * that numbers the groups is replaced. */
#include "backend/cuda/common/operands.h"
#include "backend/cuda/select/nonzero.h"
#include "ops/elements.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Unique");
}

static snug_status launch_element(const sn_call *call, int element, const void *arguments,
                                  size_t size, int64_t count) {
    const sn_frame *frame = call->launcher;
    if (element == SN_ELEMENT_running_total) {
        return sn_cuda_running_total(frame->stream, arguments);
    }
    return sn_cuda_launch_elements(frame->device, frame->stream, element, arguments, size, count);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_run_reference(step, frame, launch_element);
}

const sn_kernel_class sn_cuda_unique_kernel = {
    .name = "unique",
    .accepts = accepts,
    .plan = sn_cuda_plan_reference,
    .launch = launch,
};
