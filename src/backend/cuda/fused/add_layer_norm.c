/* The kernel class of SummedLayerNorm. */
#include "backend/cuda/fused/add_layer_norm.h"

#include "backend/cuda/fused/steps.h"
#include "ops/fused/fused.h"

static bool add_layer_norm_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SummedLayerNorm");
}

static snug_status add_layer_norm_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->packing[SN_SUMMED_SCALE].dtype = SNUG_FLOAT32;
    kernel->packing[SN_SUMMED_SHIFT].dtype = SNUG_FLOAT32;
    return SNUG_OK;
}

static void add_layer_norm_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[0] = SN_LAYOUT_ROW_MAJOR;
    inputs[1] = SN_LAYOUT_ROW_MAJOR;
    for (int i = 0; i < step->output_count; i++) {
        outputs[i] = SN_LAYOUT_ROW_MAJOR;
    }
}

static snug_status add_layer_norm_plan(sn_step *step) {
    return sn_cuda_verdict(sn_cuda_fused_tensors_fit(step, SN_SUMMED_SCALE));
}

static snug_status add_layer_norm_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor output = sn_cuda_output(step, frame);
    int64_t length = output.dims[output.rank - 1];
    bool gives_sum = step->output_count > 1 && step->outputs[1].tensor.dtype != SNUG_DTYPE_NONE;
    const sn_cuda_add_layer_norm_job job = {
        .output = output.data,
        .sum = gives_sum ? sn_address(frame, &step->outputs[1]) : NULL,
        .terms = {sn_input_address(frame, step, 0), sn_input_address(frame, step, 1)},
        .scale = sn_input_address(frame, step, SN_SUMMED_SCALE),
        .shift = sn_input_address(frame, step, SN_SUMMED_SHIFT),
        .rows = sn_tensor_count(&output) / length,
        .length = (int)length,
        .dtype = output.dtype,
        .epsilon = sn_node_float(step->node, "epsilon", 0),
    };
    return sn_cuda_add_layer_norm(frame->stream, &job);
}

const sn_kernel_class sn_cuda_add_layer_norm_kernel = {
    .name = "sum and layer norm",
    .accepts = add_layer_norm_accepts,
    .prepare = add_layer_norm_prepare,
    .arrange = add_layer_norm_arrange,
    .plan = add_layer_norm_plan,
    .launch = add_layer_norm_launch,
};
