/* What the CPU's kernels for QuantizedConv and QuantizedLinear have in common. */
#include "backend/cpu/quantized/byte_layer.h"

#include <oneapi/dnnl/dnnl.h>

const sn_byte_routines *sn_choose_byte_routines(void) {
#ifdef __x86_64__
    const struct {
        dnnl_cpu_isa_t needed;
        const sn_byte_routines *routines;
    } choices[] = {
        {dnnl_cpu_isa_avx512_core_vnni, &sn_byte_routines_bytes_avx512_vnni},
        {dnnl_cpu_isa_avx512_core, &sn_byte_routines_bytes_avx512},
        {dnnl_cpu_isa_avx2_vnni, &sn_byte_routines_bytes_avx2_vnni},
        {dnnl_cpu_isa_avx2, &sn_byte_routines_bytes_avx2},
    };
    dnnl_cpu_isa_t allowed = dnnl_get_effective_cpu_isa();
    for (size_t i = 0; i < SN_COUNT_OF(choices) && __builtin_cpu_supports("fma"); i++) {
        if ((allowed & choices[i].needed) == choices[i].needed) {
            return choices[i].routines;
        }
    }
#endif
    return NULL;
}

bool sn_byte_layer_suits(const sn_device *device, const sn_node *node) {
    return device->has_int8 && sn_has_constant_byte_weights(node);
}

static snug_status pack_vector(const sn_node *node, int input, float fallback,
                               const sn_byte_columns *columns, sn_weights *image, size_t *offset) {
    const float *given = sn_layer_constant(node, input);
    float *packed = NULL;
    SN_TRY(sn_layer_add_floats(image, columns->groups, columns->pitch, offset, &packed));
    for (int64_t i = 0; i < columns->groups * columns->count; i++) {
        packed[sn_padded_column(columns, i)] = given != NULL ? given[i] : fallback;
    }
    return SNUG_OK;
}

snug_status sn_byte_layer_prepare(sn_kernel *kernel, sn_weights *image, int64_t groups,
                                  int64_t multiple, sn_byte_columns *columns) {
    const sn_node *node = kernel->node;
    kernel->packing[SN_LAYER_WEIGHTS].is_private = true;
    kernel->overwritable = SN_INPUT(SN_LAYER_RESIDUAL);
    kernel->strided_output = sn_node_is(node, "QuantizedConv");
    int64_t count = node->inputs[SN_LAYER_WEIGHTS]->type.dims[0] / groups;
    *columns = (sn_byte_columns){
        .groups = groups, .count = count, .pitch = sn_divide_up(count, multiple) * multiple};
    SN_TRY(pack_vector(node, SN_SCALES_INPUT, 1, columns, image, &columns->scales));
    return pack_vector(node, SN_LAYER_BIAS, 0, columns, image, &columns->bias);
}

snug_status sn_pack_column_numbers(const sn_kernel *kernel, sn_weights *image,
                                   const sn_byte_columns *columns,
                                   int32_t (*number_of)(sn_weight_column), size_t *offset) {
    void *numbers = NULL;
    SN_TRY(image->add(image, (size_t)(columns->groups * columns->pitch) * sizeof(int32_t), offset,
                      &numbers));
    for (int64_t i = 0; i < columns->groups * columns->count; i++) {
        ((int32_t *)numbers)[sn_padded_column(columns, i)] =
            number_of(sn_weight_column_of(kernel->node, i));
    }
    return SNUG_OK;
}

void sn_byte_layer_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (sn_node_is(step->node, "QuantizedConv")) {
        sn_layer_arrange(step, inputs, outputs);
        return;
    }
    outputs[0] = inputs[SN_LAYER_SOURCE] = SN_LAYOUT_ROW_MAJOR;
    if (sn_step_has_input(step, SN_LAYER_RESIDUAL)) {
        inputs[SN_LAYER_RESIDUAL] = SN_LAYOUT_ROW_MAJOR;
    }
}

static sn_image_view view_rows(const sn_tensor *tensor) {
    int64_t length = tensor->dims[tensor->rank - 1];
    return (sn_image_view){.count = 1,
                           .height = 1,
                           .width = sn_tensor_count(tensor) / length,
                           .channels = length,
                           .pixel = length};
}

sn_layer_images sn_byte_layer_view(const sn_step *step) {
    if (sn_node_is(step->node, "QuantizedConv")) {
        return sn_layer_view(step);
    }
    const sn_window_axis point = {.kernel = 1, .stride = 1, .dilation = 1};
    const sn_image_view output = view_rows(&step->outputs[0].tensor);
    return (sn_layer_images){view_rows(&step->inputs[SN_LAYER_SOURCE].tensor), output, output,
                             point, point};
}

sn_byte_launch sn_byte_layer_bind(const sn_step *step, const sn_frame *frame,
                                  const sn_byte_columns *columns, const sn_layer_images *images,
                                  const sn_quantized_epilogue *stages) {
    const uint8_t *zero = sn_input_address(frame, step, SN_INPUT_ZERO_INPUT);
    const float *scale = sn_input_address(frame, step, SN_INPUT_SCALE_INPUT);
    uint8_t flip = step->inputs[SN_LAYER_SOURCE].tensor.dtype == SNUG_INT8 ? 0x80 : 0;
    uint8_t padding = (zero != NULL ? *zero : 0) ^ flip;
    return (sn_byte_launch){
        .step = step,
        .frame = frame,
        .routines = sn_cpu(frame->device)->bytes,
        .columns = columns,
        .windows = {images, sn_input_address(frame, step, SN_LAYER_SOURCE), images->source.channels,
                    flip, padding},
        .epilogue = {*stages, step->outputs[0].tensor.dtype, padding, scale != NULL ? *scale : 1,
                     sn_cpu_routines(step)->activate},
    };
}

/* True if all pixels lie one stride apart, across the ends of rows and images too. */
static bool is_flat(const sn_image_view *view) {
    int64_t row = view->width * view->pixel;
    return (view->height <= 1 || view->row == row) &&
           (view->count <= 1 || view->image == view->height * row);
}

/* The address of a pixel's channel. Sets the bytes from one pixel to the next. */
static char *locate(const sn_frame *frame, const sn_operand *operand, const sn_image_view *view,
                    int64_t pixel, int64_t channel, int64_t *step) {
    int64_t size = (int64_t)snug_dtype_size(operand->tensor.dtype);
    int64_t line = pixel / view->width;
    int64_t at =
        sn_pixel_offset(view, line / view->height, line % view->height, pixel - line * view->width);
    *step = view->pixel * size;
    return (char *)sn_address(frame, operand) + (at + channel) * size;
}

const char *sn_byte_layer_floats(const sn_byte_launch *launch, int64_t pixel, int64_t group,
                                 int64_t column, int64_t *step) {
    return launch->epilogue.output_dtype == SNUG_FLOAT32
               ? locate(launch->frame, &launch->step->outputs[0], &launch->windows.images->output,
                        pixel, group * launch->columns->count + column, step)
               : NULL;
}

void sn_byte_layer_finish(const sn_byte_launch *launch, int64_t first, int64_t group,
                          int64_t column, sn_sums block) {
    const sn_step *step = launch->step;
    const sn_layer_images *images = launch->windows.images;
    const sn_byte_columns *columns = launch->columns;
    block.scales =
        sn_layer_weights(launch->frame, columns->scales) + group * columns->pitch + column;
    block.bias = sn_layer_weights(launch->frame, columns->bias) + group * columns->pitch + column;
    int64_t channel = group * columns->count + column;
    int64_t width = images->output.width;
    bool flat = is_flat(&images->output) && is_flat(&images->residual);
    for (int64_t pixel = first, end = first + block.rows; pixel < end; pixel += block.rows) {
        block.rows = flat ? end - pixel : SN_MIN(end - pixel, width - pixel % width);
        block.output = locate(launch->frame, &step->outputs[0], &images->output, pixel, channel,
                              &block.output_step);
        if (sn_step_has_input(step, SN_LAYER_RESIDUAL)) {
            block.residual = locate(launch->frame, &step->inputs[SN_LAYER_RESIDUAL],
                                    &images->residual, pixel, channel, &block.residual_step);
        }
        launch->routines->finish(&launch->epilogue, &block);
        block.sums = (int32_t *)block.sums + block.rows * block.pitch;
        block.row_sums = block.row_sums != NULL ? block.row_sums + block.rows : NULL;
    }
}
