/* A 16-bit ConvTranspose as ordinary convolutions on our GEMM kernels.
 *
 * Along an axis, the taps that are equal modulo the stride make up a phase. A phase alone reaches
 * every stride-th output, and does so as a convolution by its taps in reverse. Where the
 * windows neither overlap nor leave gaps, all phases together are one GEMM. On Hopper so are those
 * of the usual way to double a picture: a window of 4, a stride of 2 and a padding of 1. */
#include "backend/cuda/common/attributes.h"
#include "backend/cuda/common/operands.h"
#include "backend/cuda/gemm/gemm.h"
#include "ops/conv/epilogue.h"
#include "ops/element.h"

/* Each phase is a launch, and a group with few channels leaves a tile almost empty. */
#define MOST_PHASES 16
#define FEWEST_CHANNELS 8

#define VECTOR_ELEMENTS 8

typedef struct transposed {
    size_t filters;              /* in the weight image */
    int64_t starts[MOST_PHASES]; /* of each phase among them, in elements */
} transposed;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!sn_node_is(node, "ConvTranspose") || !sn_cuda_takes_reals(node)) {
        return false;
    }
    const sn_type *filters = &node->inputs[1]->type;
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    if (!sn_dtype_is_half(node->outputs[0]->type.dtype) || !node->inputs[1]->is_constant ||
        filters->rank != 4 || node->inputs[0]->type.rank != 4 || sn_type_count(filters) == 0 ||
        (bias != NULL && !bias->is_constant) || sn_node_input(node, SN_RESIDUAL_INPUT) != NULL) {
        return false;
    }
    int64_t phases = 1;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t stride = sn_node_int_at(node, "strides", axis, 1);
        if (stride > filters->dims[2 + axis] || sn_node_int_at(node, "dilations", axis, 1) != 1) {
            return false;
        }
        phases *= stride;
    }
    return phases <= MOST_PHASES &&
           filters->dims[0] / sn_node_int(node, "group", 1) >= FEWEST_CHANNELS;
}

/* The filters of a phase, as the GEMM kernels take them, with no data. */
static sn_tensor phase_filters(const sn_node *node, const int64_t *strides, int64_t phase) {
    const sn_dim *dims = node->inputs[1]->type.dims;
    int64_t groups = sn_node_int(node, "group", 1);
    const sn_type type = {
        .dtype = node->outputs[0]->type.dtype,
        .rank = 5,
        .dims = {groups, dims[1], sn_divide_up(dims[2] - phase / strides[1], strides[0]),
                 sn_divide_up(dims[3] - phase % strides[1], strides[1]), dims[0] / groups},
    };
    return sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
}

static void pack_phase(const sn_node *node, const int64_t *strides, int64_t phase, void *data) {
    const sn_value *constant = node->inputs[1];
    const sn_tensor from =
        sn_tensor_dense(&constant->type, SN_LAYOUT_ROW_MAJOR, constant->data->data);
    const int64_t first[] = {phase / strides[1], phase % strides[1]};
    sn_tensor to = phase_filters(node, strides, phase);
    to.data = data;
    int64_t count = sn_tensor_count(&to);
    for (int64_t index = 0; index < count; index += to.dims[4]) {
        int64_t at[SN_MAX_RANK] = {0};
        sn_unravel(&to, index, at);
        const int64_t source[SN_MAX_RANK] = {at[0] * to.dims[4], at[1],
                                             first[0] + (to.dims[2] - 1 - at[2]) * strides[0],
                                             first[1] + (to.dims[3] - 1 - at[3]) * strides[1]};
        int64_t start = sn_locate(&from, source);
        for (int64_t channel = 0; channel < to.dims[4]; channel++) {
            sn_move(&to, index + channel, &from, start + channel * from.strides[0]);
        }
    }
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    transposed *self = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    const sn_node *node = kernel->node;
    kernel->state = self;
    kernel->strided_output = true;
    kernel->packing[1].is_private = true;
    kernel->packing[SN_BIAS_INPUT].dtype = node->outputs[0]->type.dtype;
    const int64_t strides[] = {sn_node_int_at(node, "strides", 0, 1),
                               sn_node_int_at(node, "strides", 1, 1)};
    int64_t count = 0;
    for (int64_t phase = 0; phase < strides[0] * strides[1]; phase++) {
        const sn_tensor filters = phase_filters(node, strides, phase);
        self->starts[phase] = count;
        count += sn_divide_up(sn_tensor_count(&filters), VECTOR_ELEMENTS) * VECTOR_ELEMENTS;
    }
    void *memory = NULL;
    SN_TRY(weights->add(weights, (size_t)count * sizeof(uint16_t), &self->filters, &memory));
    for (int64_t phase = 0; phase < strides[0] * strides[1]; phase++) {
        pack_phase(node, strides, phase, (uint16_t *)memory + self->starts[phase]);
    }
    return SNUG_OK;
}

static void release(sn_kernel *kernel) {
    sn_free(kernel->state);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

/* Returns the first output that the phase reaches. It may reach none. */
static int64_t pose_axis(const sn_window *window, int axis, int64_t phase, int64_t input,
                         int64_t output, sn_cuda_gemm_axis *posed) {
    int64_t stride = window->strides[axis];
    int64_t shift = phase - window->pads_begin[axis];
    int64_t first = (shift % stride + stride) % stride;
    int64_t taps = sn_divide_up(window->kernel[axis] - phase, stride);
    *posed = (sn_cuda_gemm_axis){
        .input = input,
        .output = sn_divide_up(output - first, stride),
        .kernel = taps,
        .stride = 1,
        .dilation = 1,
        .pad_begin = taps - 1 - (first - shift) / stride,
    };
    return first;
}

/* Returns where the phase's first output lies, in elements. */
static int64_t pose(const sn_step *step, const sn_window *window, int64_t phase,
                    sn_cuda_gemm *gemm) {
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    int64_t pixel = output->strides[3];
    int64_t line = output->strides[2];
    *gemm = (sn_cuda_gemm){
        .operand_dtype = output->dtype,
        .dtype = output->dtype,
        .activation = sn_cuda_activation(step),
        .batch = input->dims[0],
        .groups = window->groups,
        .input_channels = input->dims[1],
        .output_channels = output->dims[1],
        .input_pitch = input->dims[1],
        .output_pitch = window->strides[1] * pixel,
    };
    sn_cuda_gemm_axis *axes = gemm->axes;
    int64_t top =
        pose_axis(window, 0, phase / window->strides[1], input->dims[2], output->dims[2], &axes[0]);
    int64_t left =
        pose_axis(window, 1, phase % window->strides[1], input->dims[3], output->dims[3], &axes[1]);
    gemm->output_gaps[0] = output->strides[0] - axes[0].output * window->strides[0] * line;
    gemm->output_gaps[1] = window->strides[0] * line - axes[1].output * gemm->output_pitch;
    return top * line + left * pixel;
}

/* True if each input pixel alone makes a patch of the output, of whole vectors. */
static bool is_one_gemm(const sn_step *step, const sn_window *window) {
    const sn_tensor *output = &step->outputs[0].tensor;
    bool fits = window->groups == 1 && window->strides[0] > 1 &&
                (output->dims[1] | output->strides[3]) % VECTOR_ELEMENTS == 0;
    for (int axis = 0; axis < 2; axis++) {
        int64_t stride = window->strides[axis];
        fits &= window->kernel[axis] == stride && window->pads_begin[axis] == 0 &&
                output->dims[2 + axis] == step->inputs[0].tensor.dims[2 + axis] * stride;
    }
    return fits;
}

/* Widens the first phase's GEMM to all of them. */
static void join_phases(const sn_step *step, const sn_window *window, sn_cuda_gemm *gemm) {
    gemm->spread_channels = gemm->output_channels;
    gemm->spread_across = window->strides[1];
    gemm->spread_pitches[0] = step->outputs[0].tensor.strides[2];
    gemm->spread_pitches[1] = step->outputs[0].tensor.strides[3];
    gemm->output_channels *= window->strides[0] * window->strides[1];
}

static bool doubles_picture(const sn_step *step, const sn_window *window) {
    const sn_tensor *output = &step->outputs[0].tensor;
    bool fits =
        window->groups == 1 && (output->dims[1] | output->strides[3]) % VECTOR_ELEMENTS == 0;
    for (int axis = 0; axis < 2; axis++) {
        fits &= window->kernel[axis] == 4 && window->strides[axis] == 2 &&
                window->pads_begin[axis] == 1 &&
                output->dims[2 + axis] == 2 * step->inputs[0].tensor.dims[2 + axis];
    }
    return fits;
}

/* The same where it doubles the picture. The first phase makes the last pixel of each 2 x 2, and
 * its windows lie one pixel beyond those of the last phase. False if no kernel can do that. */
static bool join_doubling_phases(const sn_step *step, const sn_window *window, sn_cuda_gemm *gemm) {
    sn_cuda_gemm joined = *gemm;
    join_phases(step, window, &joined);
    joined.spread_moves_windows = true;
    for (int axis = 0; axis < 2; axis++) {
        joined.spread_pitches[axis] *= -1;
        joined.axes[axis].pad_begin = 1;
    }
    int configuration = 0;
    if (sn_cuda_gemm_configurations(&joined, &configuration, 1) == 0) {
        return false;
    }
    *gemm = joined;
    return true;
}

/* With no frame, only sees that every phase can be launched. */
static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const transposed *self = step->kernel->state;
    const sn_window window = sn_cuda_step_window(step);
    bool is_joined = is_one_gemm(step, &window);
    int64_t launches = is_joined ? 1 : window.strides[0] * window.strides[1];
    for (int64_t phase = 0; phase < launches; phase++) {
        sn_cuda_gemm gemm;
        int64_t start = pose(step, &window, phase, &gemm);
        if (is_joined) {
            join_phases(step, &window, &gemm);
        } else if (phase == 0 && doubles_picture(step, &window) &&
                   join_doubling_phases(step, &window, &gemm)) {
            launches = 1;
        }
        if (gemm.axes[0].output == 0 || gemm.axes[1].output == 0) {
            continue;
        }
        int configuration = 0;
        SN_TRY(sn_cuda_verdict(sn_cuda_gemm_configurations(&gemm, &configuration, 1) == 1));
        if (frame == NULL) {
            continue;
        }
        const sn_cuda_gemm_tensors tensors = {
            .input = sn_input_address(frame, step, 0),
            .weights =
                (uint16_t *)(frame->bases[SN_SPACE_WEIGHTS] + self->filters) + self->starts[phase],
            .bias = sn_input_address(frame, step, SN_BIAS_INPUT),
            .output = (uint16_t *)sn_address(frame, &step->outputs[0]) + start,
            .has_constant_weights = true,
        };
        SN_TRY(sn_cuda_gemm_launch(frame->stream, &gemm, configuration, &tensors));
    }
    return SNUG_OK;
}

static snug_status plan(sn_step *step) {
    return launch(step, NULL);
}

const sn_kernel_class sn_cuda_conv_transpose_kernel = {
    .name = "tiles by phase",
    .accepts = accepts,
    .prepare = prepare,
    .release = release,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
