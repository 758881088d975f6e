/* Estimates a step's time by the roofline model: a launch, plus the longer of its arithmetic and
 * its memory traffic. The figures only have to tell small requests from large ones. */
#include "ops/conv/window.h"
#include "plan/template.h"

typedef struct device_rates {
    double launch_seconds;
    double bytes_per_second;
    double flops_per_second;
} device_rates;

/* What whole networks sustain on a data-centre GPU with 16-bit operands, and on one CPU core. */
static const device_rates gpu_rates = {3e-6, 2.5e12, 400e12};
static const device_rates core_rates = {2e-6, 8e9, 60e9};

static double count_of(const sn_operand *operand) {
    const sn_tensor *tensor = &operand->tensor;
    return tensor->dtype != SNUG_DTYPE_NONE ? (double)sn_tensor_count(tensor) : 0;
}

static double size_from_end(const sn_operand *operand, int from_end) {
    const sn_tensor *tensor = &operand->tensor;
    return tensor->rank >= from_end ? (double)tensor->dims[tensor->rank - from_end] : 1;
}

/* Each weight meets each pixel of `picture` once. */
static double convolution_products(const sn_operand *picture, const sn_operand *weights) {
    return count_of(picture) / (double)SN_MAX(picture->tensor.dims[1], 1) * count_of(weights);
}

/* Multiply-adds. The operators that are not listed are bound by memory. */
static double products_of(const sn_step *step) {
    const sn_operand *inputs = step->inputs;
    if (sn_node_is(step->node, "Conv") || sn_node_is(step->node, "QuantizedConv")) {
        return convolution_products(&step->outputs[0], &inputs[1]);
    }
    if (sn_node_is(step->node, "Stem")) {
        const sn_window window = sn_node_window(step->node, &inputs[0].tensor, &inputs[1].tensor);
        return convolution_products(&inputs[0], &inputs[1]) /
               (double)(window.strides[0] * window.strides[1]);
    }
    if (sn_node_is(step->node, "ConvTranspose")) {
        return convolution_products(&inputs[0], &inputs[1]);
    }
    if (step->node != NULL && step->node->op->precision == SN_PRECISION_GEMM) {
        return count_of(&step->outputs[0]) * size_from_end(&inputs[0], 1);
    }
    if (sn_node_is(step->node, "ScaledAttention")) {
        return (count_of(&inputs[0]) + count_of(&step->outputs[0])) * size_from_end(&inputs[1], 2);
    }
    return 0;
}

double sn_step_cost(const sn_step *step, const sn_device *device) {
    double bytes = 0;
    for (int i = 0; i < step->input_count + step->output_count; i++) {
        bytes += count_of(&step->inputs[i]) * (double)snug_dtype_size(step->inputs[i].tensor.dtype);
    }
    const device_rates *rates = device->is_host ? &core_rates : &gpu_rates;
    bool is_wide = !device->is_host && snug_dtype_size(step->outputs[0].tensor.dtype) > 2;
    double arithmetic = (is_wide ? 4 : 2) * products_of(step) / rates->flops_per_second;
    double traffic = bytes / rates->bytes_per_second;
    return rates->launch_seconds + SN_MAX(arithmetic, traffic) / SN_MAX(device->threads, 1);
}
