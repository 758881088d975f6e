/* The kernel class of SqueezeExcite. */
#include "backend/cuda/kernels/excite.h"
#include "backend/cuda/kernels/fused.h"
#include "backend/cuda/kernels/operands.h"
#include "ops/excite/excite.h"

/* Leaves room in an int for the blocks that overhang the end. */
#define LARGEST_COUNT (1 << 30)

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SqueezeExcite") && sn_cuda_takes_reals(node);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_convert_constants(kernel, weights));
    kernel->packing[SN_EXCITE_FIRST_BIAS].dtype = SNUG_FLOAT32;
    kernel->packing[SN_EXCITE_SECOND_BIAS].dtype = SNUG_FLOAT32;
    kernel->overwritable = SN_INPUT(0);
    return SNUG_OK;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static sn_cuda_excite_layer layer_at(const sn_step *step, const sn_frame *frame, int weights,
                                     sn_activation activation) {
    return (sn_cuda_excite_layer){sn_cuda_input(step, frame, weights).data,
                                  sn_cuda_input(step, frame, weights + 1).data, activation};
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_cuda_excite_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    int64_t pixels = sn_tensor_count(&input) / input.dims[0] / input.dims[1];
    *job = (sn_cuda_excite_job){
        .output = sn_cuda_output(step, frame).data,
        .input = input.data,
        .first = layer_at(step, frame, SN_EXCITE_FIRST, sn_node_activation(step->node)),
        .second = layer_at(step, frame, SN_EXCITE_SECOND, sn_node_gate(step->node)),
        .dtype = input.dtype,
        .images = (int)input.dims[0],
        .pixels = (int)pixels,
        .channels = (int)input.dims[1],
        .hidden = (int)step->inputs[SN_EXCITE_FIRST].tensor.dims[1],
    };
    bool fits = input.dims[0] <= LARGEST_COUNT && pixels <= LARGEST_COUNT &&
                step->outputs[0].alignment >= SN_PORT_ALIGNMENT;
    for (int i = SN_EXCITE_FIRST; i < SN_EXCITE_INPUTS; i++) {
        fits &= step->inputs[i].space == SN_SPACE_WEIGHTS &&
                step->inputs[i].tensor.dtype == step->kernel->packing[i].dtype;
    }
    return fits;
}

static snug_status plan(sn_step *step) {
    sn_cuda_excite_job job;
    SN_TRY(sn_cuda_verdict(describe(step, NULL, &job)));
    step->workspace_size = sn_cuda_excite_workspace(&job);
    step->variant = step->workspace_size == 0 ? "excite in a cluster" : "excite in two passes";
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_excite_job job;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &job)));
    job.workspace = sn_workspace(frame, step);
    return sn_cuda_excite(frame->stream, &job);
}

const sn_kernel_class sn_cuda_excite_kernel = {
    .name = "excite",
    .accepts = accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
