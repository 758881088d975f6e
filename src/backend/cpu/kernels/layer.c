/* What our own kernels for Conv and Linear have in common. */
#include "backend/cpu/kernels/layer.h"

bool sn_layer_suits(const sn_device *device, const sn_node *node) {
    const sn_value *weights = node->inputs[SN_LAYER_WEIGHTS];
    return sn_cpu(device)->routines->has_fma && sn_cpu_all_float32(node) && weights->is_constant &&
           sn_type_count(&weights->type) > 0 && sn_cpu_constant_or_omitted(node, SN_LAYER_BIAS);
}

void sn_layer_declare(sn_kernel *kernel) {
    kernel->packing[SN_LAYER_WEIGHTS].is_private = true;
    kernel->packing[SN_LAYER_BIAS].is_private = true;
    kernel->overwritable = SN_INPUT(SN_LAYER_RESIDUAL);
    kernel->strided_output = true;
}

snug_status sn_layer_add_floats(sn_weights *image, int64_t count, int64_t length, size_t *offset,
                                float **floats) {
    size_t size = 0;
    if (!sn_mul_size((size_t)count * sizeof(float), (size_t)length, &size) || size > SN_MAX_BYTES) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "the packed weights would be too large");
    }
    void *memory = NULL;
    SN_TRY(image->add(image, size, offset, &memory));
    *floats = memory;
    return SNUG_OK;
}

const float *sn_layer_constant(const sn_node *node, int index) {
    const sn_value *value = sn_node_input(node, index);
    return value != NULL ? value->data->data : NULL;
}

void sn_layer_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    bool is_linear = sn_node_is(step->node, "Linear");
    int channels = is_linear ? step->outputs[0].tensor.rank - 1 : 1;
    outputs[0] = is_linear ? SN_LAYOUT_ROW_MAJOR : SN_LAYOUT_CHANNELS_LAST;
    if (!sn_axis_is_contiguous(&step->inputs[SN_LAYER_SOURCE].tensor, channels)) {
        inputs[SN_LAYER_SOURCE] = outputs[0];
    }
    if (sn_step_has_input(step, SN_LAYER_RESIDUAL) &&
        !sn_axis_is_contiguous(&step->inputs[SN_LAYER_RESIDUAL].tensor, channels)) {
        inputs[SN_LAYER_RESIDUAL] = outputs[0];
    }
}

sn_layer_images sn_layer_view(const sn_step *step) {
    const sn_tensor *source = &step->inputs[SN_LAYER_SOURCE].tensor;
    const sn_tensor *weights =
        sn_step_has_input(step, SN_LAYER_WEIGHTS) ? &step->inputs[SN_LAYER_WEIGHTS].tensor : NULL;
    sn_window window = sn_node_window(step->node, source, weights);
    sn_layer_images images = {
        .source = sn_view_image(source),
        .output = sn_view_image(&step->outputs[0].tensor),
        .y = sn_window_along(&window, window.rank == 2 ? 0 : 1), /* past its rank, the size is 1 */
        .x = sn_window_along(&window, window.rank - 1),
    };
    if (sn_step_has_input(step, SN_LAYER_RESIDUAL)) {
        images.residual = sn_view_image(&step->inputs[SN_LAYER_RESIDUAL].tensor);
    }
    return images;
}

void sn_grid_run(const sn_grid *grid, int64_t pieces, sn_cpu_taker taker, const sn_step *step,
                 const sn_frame *frame) {
    sn_cpu_share_out(frame->device, sn_grid_tasks(grid), sn_grid_tasks(grid) * pieces, taker,
                     &(sn_cpu_job){step, frame});
}

sn_grid sn_layer_choose_grid(const sn_step *step, int64_t rows, int64_t columns,
                             double (*cycles)(const sn_step *step, int64_t rows, int64_t columns)) {
    sn_grid best = {rows, columns, 1, 1, cycles(step, rows, columns)};
    int workers = sn_cpu_workers(step->kernel->device, rows * columns,
                                 best.task_cycles / (double)(rows * columns));
    for (int64_t column_parts = 1; column_parts <= SN_MIN(workers, columns); column_parts++) {
        int64_t row_parts = SN_MIN(workers / column_parts, rows);
        double task =
            cycles(step, sn_divide_up(rows, row_parts), sn_divide_up(columns, column_parts));
        if (task < best.task_cycles) {
            best = (sn_grid){rows, columns, row_parts, column_parts, task};
        }
    }
    return best;
}
