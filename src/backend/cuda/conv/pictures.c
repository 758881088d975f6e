/* Describes the tensors and windows of pools and direct convolutions to their kernels. */
#include "backend/cuda/conv/pictures.h"

#include "ops/conv/epilogue.h"

/* Leaves room in an int for sums of a few sizes, and for the tiles that overhang an edge. */
#define LARGEST_EXTENT (1 << 27)

bool sn_cuda_is_picture(int rank) {
    return rank == 3 || rank == 4;
}

sn_tensor sn_cuda_as_picture(sn_tensor tensor) {
    if (tensor.rank == 3) {
        tensor.rank = 4;
        tensor.dims[3] = tensor.dims[2];
        tensor.strides[3] = tensor.strides[2];
        tensor.dims[2] = 1;
    }
    return tensor;
}

bool sn_cuda_narrow_window(const sn_window *window, const sn_tensor *input, const sn_tensor *output,
                           sn_cuda_window *narrow) {
    *narrow = (sn_cuda_window){.kernel = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}};
    for (int axis = 0; axis < window->rank; axis++) {
        int to = axis + 2 - window->rank;
        int64_t padded = input->dims[2 + to] + window->pads_begin[axis] + window->pads_end[axis] +
                         window->overhang[axis];
        if (padded > LARGEST_EXTENT || window->strides[axis] > LARGEST_EXTENT ||
            window->dilations[axis] > LARGEST_EXTENT) {
            return false;
        }
        narrow->kernel[to] = (int)window->kernel[axis];
        narrow->strides[to] = (int)window->strides[axis];
        narrow->dilations[to] = (int)window->dilations[axis];
        narrow->pads_begin[to] = (int)window->pads_begin[axis];
        narrow->pads_end[to] = (int)window->pads_end[axis];
    }
    return sn_tensor_count(output) / output->dims[0] < SN_CUDA_MAX_ITEMS;
}

void sn_cuda_window_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (!sn_cuda_is_picture(step->inputs[0].tensor.rank)) {
        return;
    }
    inputs[0] = sn_cuda_unless_innermost(&step->inputs[0].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    if (sn_step_has_input(step, SN_RESIDUAL_INPUT)) {
        inputs[SN_RESIDUAL_INPUT] = sn_cuda_unless_innermost(
            &step->inputs[SN_RESIDUAL_INPUT].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    }
}
