/* MaxPool and the nearest Resize of bytes, a pixel of contiguous channels at a time. */
#include <string.h>

#include "backend/cpu/kernels/layer.h"
#include "ops/conv/taps.h"
#include "ops/quantize/layer.h"
#include "ops/resize/resize.h"

static snug_status allow_gaps(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    kernel->strided_output = true;
    return SNUG_OK;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    inputs[0] = sn_axis_is_contiguous(&step->inputs[0].tensor, 1) ? SN_LAYOUT_ANY : outputs[0];
}

static snug_status launch_rows(const sn_step *step, const sn_frame *frame, double cycles_per_byte,
                               sn_cpu_body body) {
    const sn_image_view output = sn_view_image(&step->outputs[0].tensor);
    sn_cpu_parallel(frame->device, output.count * output.height,
                    (double)output.width * (20 + (double)output.channels * cycles_per_byte), body,
                    &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

/* ---- MaxPool ---- */

static bool accepts_pool(const sn_device *device, const sn_node *node) {
    (void)device;
    size_t rank = 0;
    sn_node_ints(node, "kernel_shape", &rank);
    return sn_node_is(node, "MaxPool") && rank >= 1 && rank <= 2 && sn_cpu_one_result(node) &&
           sn_dtype_is_byte(node->outputs[0]->type.dtype);
}

static snug_status plan_pool(sn_step *step) {
    *(sn_window *)step->state = sn_node_window(step->node, &step->inputs[0].tensor, NULL);
    return SNUG_OK;
}

static inline void take_larger(uint8_t *restrict to, const uint8_t *restrict from, int64_t count,
                               uint8_t flip) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        to[i] = (uint8_t)(SN_MAX((uint8_t)(to[i] ^ flip), (uint8_t)(from[i] ^ flip)) ^ flip);
    }
}

static void pool_rows(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_window *window = job->step->state;
    const sn_image_view from = sn_view_image(&job->step->inputs[0].tensor);
    const sn_image_view to = sn_view_image(&job->step->outputs[0].tensor);
    const uint8_t *source = sn_input_address(job->frame, job->step, 0);
    uint8_t *output = sn_address(job->frame, &job->step->outputs[0]);
    uint8_t flip = job->step->outputs[0].tensor.dtype == SNUG_INT8 ? 0x80 : 0;
    for (int64_t line = begin; line < end; line++) {
        int64_t image = line / to.height;
        int64_t y = line % to.height;
        const sn_reach rows = sn_window_reach(window, window->rank == 2 ? 0 : 1, y, 0, from.height);
        for (int64_t x = 0; x < to.width; x++) {
            const sn_reach pixels = sn_window_reach(window, window->rank - 1, x, 0, from.width);
            uint8_t *largest =
                memset(output + sn_pixel_offset(&to, image, y, x), flip, (size_t)to.channels);
            for (int64_t row = 0; row < rows.count; row++) {
                for (int64_t pixel = 0; pixel < pixels.count; pixel++) {
                    int64_t at =
                        sn_pixel_offset(&from, image, rows.position + row * rows.position_step,
                                        pixels.position + pixel * pixels.position_step);
                    take_larger(largest, source + at, to.channels, flip);
                }
            }
        }
    }
}

static snug_status launch_pool(const sn_step *step, const sn_frame *frame) {
    const sn_window *window = step->state;
    return launch_rows(step, frame, (double)window->kernel[0] * (double)window->kernel[1] / 12,
                       pool_rows);
}

const sn_kernel_class sn_cpu_byte_pool = {
    .name = "int8 pool",
    .accepts = accepts_pool,
    .prepare = allow_gaps,
    .arrange = arrange,
    .plan = plan_pool,
    .step_state_size = sizeof(sn_window),
    .launch = launch_pool,
};

/* ---- Resize ---- */

static bool accepts_resize(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Resize") && sn_dtype_is_byte(node->outputs[0]->type.dtype) &&
           node->outputs[0]->type.rank == 4 &&
           strcmp(sn_node_string(node, "mode", "nearest"), "nearest") == 0;
}

static snug_status plan_resize(sn_step *step) {
    sn_tensor inputs[4] = {0};
    for (int index = 0; index < step->input_count; index++) {
        inputs[index] = step->inputs[index].tensor;
    }
    sn_resizing *resizing = step->state;
    *resizing = sn_node_resizing(step->node, inputs);
    return resizing->crops || resizing->axes[0].resized || resizing->axes[1].resized
               ? sn_cpu_decline("a crop, or other axes than those of the picture")
               : SNUG_OK;
}

static void resize_rows(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_resize_axis *axes = ((const sn_resizing *)job->step->state)->axes;
    const sn_image_view from = sn_view_image(&job->step->inputs[0].tensor);
    const sn_image_view to = sn_view_image(&job->step->outputs[0].tensor);
    const uint8_t *source = sn_input_address(job->frame, job->step, 0);
    uint8_t *output = sn_address(job->frame, &job->step->outputs[0]);
    for (int64_t line = begin; line < end; line++) {
        int64_t image = line / to.height;
        int64_t y = sn_resize_nearest(&axes[2], line % to.height);
        for (int64_t x = 0; x < to.width; x++) {
            memcpy(output + sn_pixel_offset(&to, image, line % to.height, x),
                   source + sn_pixel_offset(&from, image, y, sn_resize_nearest(&axes[3], x)),
                   (size_t)to.channels);
        }
    }
}

static snug_status launch_resize(const sn_step *step, const sn_frame *frame) {
    return launch_rows(step, frame, 1.0 / 16, resize_rows);
}

const sn_kernel_class sn_cpu_byte_resize = {
    .name = "int8 resize",
    .accepts = accepts_resize,
    .prepare = allow_gaps,
    .arrange = arrange,
    .plan = plan_resize,
    .step_state_size = sizeof(sn_resizing),
    .launch = launch_resize,
};
