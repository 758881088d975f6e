/* Three-dimensional MaxPool and AveragePool through oneDNN. */
#include "backend/cpu/dnn/primitive.h"
#include "backend/cpu/kernels.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "MaxPool") || sn_node_is(node, "AveragePool")) &&
           sn_cpu_one_result(node) && sn_cpu_all_float32(node);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

/* oneDNN would count an overhang as padding, and has no answer for a window that misses the
 * input, which a wide pad or a dilation can bring about. */
static bool dnn_agrees(const sn_window *window, const sn_tensor *input) {
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t end = window->pads_end[axis] + window->overhang[axis];
        if (SN_MAX(window->pads_begin[axis], end) >= window->kernel[axis] ||
            window->dilations[axis] > input->dims[2 + axis] || window->kernel[axis] > INT16_MAX ||
            window->strides[axis] > INT16_MAX ||
            (window->count_include_pad && window->overhang[axis] > 0)) {
            return false;
        }
    }
    return window->rank <= 3;
}

static dnnl_alg_kind_t algorithm(const sn_node *node, const sn_window *window) {
    if (sn_node_is(node, "MaxPool")) {
        return dnnl_pooling_max;
    }
    return window->count_include_pad ? dnnl_pooling_avg_include_padding
                                     : dnnl_pooling_avg_exclude_padding;
}

static snug_status plan(sn_step *step) {
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    sn_window window = sn_node_window(step->node, input, NULL);
    if (!dnn_agrees(&window, input)) {
        return sn_cpu_decline("this window");
    }
    sn_dnn_problem problem = {.operation = SN_DNN_POOLING,
                              .pooling = algorithm(step->node, &window)};
    sn_dnn_set_window(&problem, &window);
    snug_status status = sn_dnn_set_images(&problem, input, output);
    if (status == SNUG_OK) {
        double taps = (double)sn_dims_product(window.kernel, window.rank);
        status = sn_dnn_plan_step(step, &problem, (double)sn_tensor_count(output) * taps / 8);
    }
    sn_dnn_problem_release(&problem);
    return status;
}

const sn_kernel_class sn_cpu_dnn_pool = {
    .name = "onednn",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_dnn_release_step,
    .launch = sn_dnn_launch_step,
};
