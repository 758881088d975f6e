/* Reads and checks the operands of fused steps. */
#include "backend/cuda/fused/steps.h"

#include "backend/cuda/common/attributes.h"
#include "ops/fused/fused.h"

/* The elements in a row of a picture, such that those under a tile can be counted in an int. */
#define LONGEST_ROW (1 << 26)

/* Their slices must fit the second axis of a grid. */
#define MOST_CHANNELS (1 << 20)

snug_status sn_cuda_fused_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_convert_constants(kernel, weights));
    kernel->packing[2].dtype = SNUG_FLOAT32;
    kernel->packing[4].dtype = SNUG_FLOAT32;
    kernel->overwritable = sn_node_is(kernel->node, "SqueezeExcite") ? SN_INPUT(0) : 0;
    return SNUG_OK;
}

void sn_cuda_fused_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

bool sn_cuda_fused_layers_fit(const sn_step *step) {
    bool fits = step->outputs[0].alignment >= SN_PORT_ALIGNMENT;
    for (int i = 1; i < step->input_count; i++) {
        const sn_operand *input = &step->inputs[i];
        fits &=
            !sn_step_has_input(step, i) || (input->space == SN_SPACE_WEIGHTS &&
                                            input->tensor.dtype == step->kernel->packing[i].dtype);
    }
    return fits;
}

sn_cuda_fused_layer sn_cuda_fused_layer_at(const sn_step *step, const sn_frame *frame, int weights,
                                           sn_activation activation) {
    return (sn_cuda_fused_layer){sn_cuda_input(step, frame, weights).data,
                                 sn_cuda_input(step, frame, weights + 1).data, activation};
}

bool sn_cuda_fused_tensors_fit(const sn_step *step, int tensors) {
    const sn_tensor *output = &step->outputs[0].tensor;
    bool fits = sn_tensor_count(output) < SN_CUDA_MAX_ITEMS;
    for (int i = 0; i < step->input_count; i++) {
        const sn_operand *input = &step->inputs[i];
        fits &= i < tensors ? input->tensor.dtype == output->dtype
                            : !sn_step_has_input(step, i) || (input->space == SN_SPACE_WEIGHTS &&
                                                              input->tensor.dtype == SNUG_FLOAT32);
    }
    for (int i = 0; i < step->output_count; i++) {
        fits &= step->outputs[i].tensor.dtype == SNUG_DTYPE_NONE ||
                step->outputs[i].alignment >= SN_PORT_ALIGNMENT;
    }
    return fits;
}

bool sn_cuda_describe_fused_shape(const sn_step *step, sn_cuda_fused_shape *shape) {
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    const sn_window window = sn_cuda_step_window(step);
    *shape = (sn_cuda_fused_shape){
        .dtype = input->dtype,
        .images = (int)input->dims[0],
        .channels = (int)output->dims[1],
        .input_size = {(int)input->dims[2], (int)input->dims[3]},
        .output_size = {(int)output->dims[2], (int)output->dims[3]},
        .pads_begin = {(int)window.pads_begin[0], (int)window.pads_begin[1]},
        .window = (int)window.kernel[0],
        .stride = (int)window.strides[0],
    };
    return sn_tensor_count(output) / SN_FUSED_MULTIPLE < SN_CUDA_MAX_ITEMS &&
           output->dims[1] <= MOST_CHANNELS && input->dims[2] <= SN_CUDA_FUSED_LARGEST_COUNT &&
           input->dims[3] * input->dims[1] <= LONGEST_ROW;
}
