/* The kernel class of WeightedSampling. */
#include "backend/cuda/attention/weighted_sampling.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    bool fits = sn_node_is(node, "WeightedSampling") && sn_cuda_takes_reals(node);
    for (int i = 1; fits && i < node->input_count; i += 2) {
        snug_dtype dtype = node->outputs[0]->type.dtype;
        snug_dtype grid = node->inputs[i + 1]->type.dtype;
        fits = node->inputs[i]->type.dtype == dtype && (grid == SNUG_FLOAT32 || grid == dtype);
    }
    return fits;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    (void)inputs;
    outputs[0] = SN_LAYOUT_ROW_MAJOR;
}

static snug_status plan(sn_step *step) {
    bool fits = sn_cuda_has_small_count(&step->outputs[0]);
    for (int i = 0; i < step->input_count; i++) {
        fits &= sn_cuda_has_small_count(&step->inputs[i]);
    }
    return sn_cuda_verdict(fits);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_weighted_sampling_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_weighted_sampling(frame->stream, &args);
}

const sn_kernel_class sn_cuda_weighted_sampling_kernel = {
    .name = "deformable attention",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
