/* The kernel class of QuantizedConv and QuantizedLinear. */
#include "backend/cuda/device/device.h"
#include "backend/cuda/quantized/byte_b2b.h"
#include "backend/cuda/quantized/operands.h"
#include "ops/quantize/layer.h"

/* Narrow groups, as in a depthwise layer, are joined up to this many channels. The weights of a
 * joined group are zero outside the blocks along its diagonal. */
#define JOINED_CHANNELS 32

typedef struct byte_layer_kernel {
    sn_quantized_epilogue stages;
    bool is_linear;
    bool is_pointwise; /* one tap, with no stride or padding */
    bool has_weight_zeros;
    bool has_input_zero;
    bool has_border_sums;
    bool is_reversed; /* in every other layer, so that each begins where the last ended */
    int64_t joined;   /* groups of the node in one of the kernel's */
    int64_t groups, channels, columns, taps;
    size_t weights, scales, bias, column_sums, weight_zeros, border_sums; /* offsets */
} byte_layer_kernel;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_has_constant_byte_weights(node) &&
           sn_cuda_is_small(sn_type_count(&node->inputs[1]->type) * 2);
}

static snug_status pack_floats(const sn_node *node, int input, float fallback, sn_weights *image,
                               size_t *offset) {
    const sn_value *given = sn_node_input(node, input);
    int64_t columns = node->inputs[1]->type.dims[0];
    void *floats = NULL;
    SN_TRY(image->add(image, (size_t)columns * sizeof(float), offset, &floats));
    for (int64_t i = 0; i < columns; i++) {
        ((float *)floats)[i] = given != NULL ? ((const float *)given->data->data)[i] : fallback;
    }
    return SNUG_OK;
}

static snug_status pack_numbers(const sn_node *node, int32_t (*number_of)(sn_weight_column),
                                sn_weights *image, size_t *offset) {
    int64_t columns = node->inputs[1]->type.dims[0];
    void *numbers = NULL;
    SN_TRY(image->add(image, (size_t)columns * sizeof(int32_t), offset, &numbers));
    for (int64_t i = 0; i < columns; i++) {
        ((int32_t *)numbers)[i] = number_of(sn_weight_column_of(node, i));
    }
    return SNUG_OK;
}

static snug_status pack_filters(const sn_node *node, byte_layer_kernel *state, sn_weights *image) {
    int64_t taps = state->taps;
    int64_t depth = taps * state->channels;
    int64_t pitch = sn_divide_up(depth, SN_BYTE_VECTOR) * SN_BYTE_VECTOR;
    int64_t own_channels = state->channels / state->joined;
    int64_t own_columns = state->columns / state->joined;
    void *memory = NULL;
    int64_t rows = sn_divide_up(state->groups * state->columns, SN_BYTE_VECTOR) * SN_BYTE_VECTOR;
    SN_TRY(image->add(image, (size_t)(rows * pitch), &state->weights, &memory));
    for (int64_t i = 0; i < state->groups * state->columns; i++) {
        const sn_weight_column column = sn_weight_column_of(node, i);
        uint8_t *to = memset((uint8_t *)memory + i * pitch, column.zero, (size_t)depth);
        to += i % state->columns / own_columns * own_channels;
        for (int64_t tap = 0; tap < taps; tap++, to += state->channels) {
            for (int64_t channel = 0; channel < own_channels; channel++) {
                to[channel] = column.bytes[channel * taps + tap] ^ column.flip;
            }
        }
        state->has_weight_zeros |= column.zero != 0;
    }
    return SNUG_OK;
}

static snug_status pack_border_sums(const sn_node *node, byte_layer_kernel *state,
                                    sn_weights *image) {
    void *sums = NULL;
    SN_TRY(image->add(image, (size_t)(9 * state->columns) * sizeof(int32_t), &state->border_sums,
                      &sums));
    for (int64_t i = 0; i < state->columns; i++) {
        const sn_weight_column column = sn_weight_column_of(node, i);
        int32_t taps[9] = {0};
        for (int64_t k = 0; k < column.depth; k++) {
            taps[k % 9] += (int8_t)(column.bytes[k] ^ column.flip);
        }
        for (int border = 0; border < 9; border++) {
            int y = border / 3;
            int x = border % 3;
            int32_t sum = 0;
            for (int tap = 0; tap < 9; tap++) {
                sum += (y != 1 && tap / 3 == y) || (x != 1 && tap % 3 == x) ? taps[tap] : 0;
            }
            ((int32_t *)sums)[border * state->columns + i] = sum;
        }
    }
    return SNUG_OK;
}

static bool has_input_zero(const sn_node *node) {
    const sn_value *zero = sn_node_input(node, SN_INPUT_ZERO_INPUT);
    return zero != NULL && !(zero->is_constant && *(const uint8_t *)zero->data->data == 0);
}

static bool holds_only(const sn_node *node, const char *attribute, int64_t number) {
    size_t count = 0;
    const int64_t *numbers = sn_node_ints(node, attribute, &count);
    while (count > 0 && numbers[count - 1] == number) {
        count--;
    }
    return count == 0;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    byte_layer_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_node *node = kernel->node;
    const sn_type *weights = &node->inputs[1]->type;
    int64_t groups = sn_node_int(node, "group", 1);
    int64_t joined = SN_MAX(1, JOINED_CHANNELS / weights->dims[1]);
    while (groups % joined != 0) {
        joined--;
    }
    *state = (byte_layer_kernel){
        .stages = sn_node_quantized_epilogue(node),
        .is_linear = sn_node_is(node, "QuantizedLinear"),
        .has_input_zero = has_input_zero(node),
        .is_reversed = node->id % 2 == 1,
        .joined = joined,
        .groups = groups / joined,
        .channels = weights->dims[1] * joined,
        .columns = weights->dims[0] / groups * joined,
        .taps = sn_type_count(weights) / weights->dims[0] / weights->dims[1],
    };
    state->is_pointwise =
        state->taps == 1 && holds_only(node, "strides", 1) && holds_only(node, "pads", 0);
    kernel->packing[1].is_private = true;
    kernel->overwritable = SN_INPUT(SN_RESIDUAL_INPUT);
    kernel->strided_output = !state->is_linear;
    SN_TRY(pack_filters(node, state, image));
    SN_TRY(pack_floats(node, SN_SCALES_INPUT, 1, image, &state->scales));
    SN_TRY(pack_floats(node, SN_BIAS_INPUT, 0, image, &state->bias));
    SN_TRY(pack_numbers(node, sn_centred_column_sum, image, &state->column_sums));
    state->has_border_sums = state->has_input_zero && groups == 1 && weights->rank == 4 &&
                             weights->dims[2] == 3 && weights->dims[3] == 3 &&
                             sn_cuda_fills_boxes(state->channels);
    SN_TRY(state->has_border_sums ? pack_border_sums(node, state, image) : SNUG_OK);
    return state->has_weight_zeros
               ? pack_numbers(node, sn_column_zero_point, image, &state->weight_zeros)
               : SNUG_OK;
}

static void release(sn_kernel *kernel) {
    sn_free(kernel->state);
}

/* Windows that are packed anyway are read in any layout. */
static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const byte_layer_kernel *state = step->kernel->state;
    outputs[0] = state->is_linear ? SN_LAYOUT_ROW_MAJOR : SN_LAYOUT_CHANNELS_LAST;
    for (int i = 0; i <= SN_RESIDUAL_INPUT; i += SN_RESIDUAL_INPUT) {
        if (sn_step_has_input(step, i) && state->is_linear) {
            inputs[i] = outputs[0];
        } else if (sn_step_has_input(step, i) && (i > 0 || state->channels % SN_BYTE_VECTOR == 0)) {
            inputs[i] = sn_cuda_unless_innermost(&step->inputs[i].tensor, 1, outputs[0]);
        }
    }
}

static sn_cuda_pixels pixels_of(const byte_layer_kernel *state, sn_tensor tensor) {
    if (tensor.dtype == SNUG_DTYPE_NONE) {
        return (sn_cuda_pixels){0};
    }
    if (!state->is_linear) {
        return sn_cuda_pixels_of(tensor);
    }
    int64_t length = tensor.dims[tensor.rank - 1];
    return (sn_cuda_pixels){tensor.data, tensor.dtype, 1, 1, sn_tensor_count(&tensor) / length, 0,
                            0,           length,       1};
}

/* Without a frame, an address that only says that something is there. */
static const void *packed_at(const sn_frame *frame, const size_t *offset) {
    return frame != NULL ? frame->bases[SN_SPACE_WEIGHTS] + *offset : (const void *)offset;
}

static sn_cuda_byte_layer describe(const sn_step *step, const sn_frame *frame,
                                   const sn_cuda_byte_window *window) {
    const byte_layer_kernel *state = step->kernel->state;
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    return (sn_cuda_byte_layer){
        .input = pixels_of(state, input),
        .residual = pixels_of(state, sn_cuda_input(step, frame, SN_RESIDUAL_INPUT)),
        .output = pixels_of(state, sn_cuda_output(step, frame)),
        .window = *window,
        .groups = (int32_t)state->groups,
        .channels = (int32_t)state->channels,
        .columns = (int32_t)state->columns,
        .format = state->stages.is_fp8       ? SN_FORMAT_FP8
                  : input.dtype == SNUG_INT8 ? SN_FORMAT_INT8
                                             : SN_FORMAT_UINT8,
        .inner = state->stages.inner,
        .residual_coding = state->stages.residual,
        .output_coding = state->stages.output,
        .activation = state->stages.activation,
        .is_late = state->stages.is_late,
        .is_reversed = state->is_reversed,
        .weights = packed_at(frame, &state->weights),
        .scales = packed_at(frame, &state->scales),
        .bias = packed_at(frame, &state->bias),
        .column_sums = packed_at(frame, &state->column_sums),
        .weight_zeros = state->has_weight_zeros ? packed_at(frame, &state->weight_zeros) : NULL,
        .border_sums = state->has_border_sums ? packed_at(frame, &state->border_sums) : NULL,
        .input_zero =
            state->has_input_zero ? sn_cuda_input(step, frame, SN_INPUT_ZERO_INPUT).data : NULL,
        .input_scale = sn_cuda_input(step, frame, SN_INPUT_SCALE_INPUT).data,
    };
}

static snug_status plan(sn_step *step) {
    const byte_layer_kernel *state = step->kernel->state;
    const sn_window point = {.rank = 2, .kernel = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}};
    const sn_window window = state->is_linear ? point
                                              : sn_node_window(step->node, &step->inputs[0].tensor,
                                                               &step->inputs[1].tensor);
    const sn_cuda_pixels input = pixels_of(state, step->inputs[0].tensor);
    bool fits = sn_cuda_byte_window_of(&window, &input, step->state);
    const sn_cuda_byte_layer layer = describe(step, NULL, step->state);
    if (!fits || !sn_cuda_is_small(sn_cuda_pixel_count(&layer.output))) {
        return sn_fail(SNUG_UNSUPPORTED, "a quantised layer takes fewer than 2^30 pixels on a GPU");
    }
    step->workspace_size = sn_cuda_byte_layer_workspace(&layer);
    step->variant = step->workspace_size > 0 ? (state->stages.is_fp8 ? "pack+fp8" : "pack+int8")
                                             : (state->stages.is_fp8 ? "fp8" : "int8");
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_byte_layer layer = describe(step, frame, step->state);
    return sn_cuda_run_byte_layer(frame->stream, &layer,
                                  step->workspace_size > 0 ? sn_workspace(frame, step) : NULL);
}

const sn_kernel_class sn_cuda_byte_layer_kernel = {
    .name = "byte_layer",
    .accepts = accepts,
    .prepare = prepare,
    .release = release,
    .arrange = arrange,
    .plan = plan,
    .step_state_size = sizeof(sn_cuda_byte_window),
    .launch = launch,
};

bool sn_cuda_describe_pointwise_bytes(const sn_step *step, const sn_frame *frame,
                                      sn_cuda_byte_layer *layer) {
    const sn_kernel *kernel = step->kernel;
    if (!sn_is_quantized_layer(step->node) || kernel->device == NULL ||
        sn_cuda_class_of(kernel) != &sn_cuda_byte_layer_kernel ||
        !((const byte_layer_kernel *)kernel->state)->is_pointwise) {
        return false;
    }
    const sn_cuda_byte_window point = {{1, 1}, {1, 1}, {1, 1}, {0, 0}};
    *layer = describe(step, frame, &point);
    int64_t pixels = sn_cuda_pixel_count(&layer->output);
    return pixels > 0 && pixels == sn_cuda_pixel_count(&layer->input) && sn_cuda_is_small(pixels);
}
