/* The kernel class of ScaledAttention. */
#include "backend/cuda/attention/attention.h"

#include "backend/cuda/common/operands.h"

enum {
    MASK_INPUT = 3
};

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ScaledAttention") &&
           (sn_cuda_takes_reals(node) || (sn_node_attribute(node, "fp8_scale") != NULL &&
                                          sn_dtype_is_half(node->inputs[0]->type.dtype)));
}

/* A mask keeps its dtype, since its lowest values may not fit in a narrower one. */
static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    for (int i = 0; i < MASK_INPUT; i++) {
        kernel->packing[i].dtype = kernel->node->inputs[0]->type.dtype;
    }
    return SNUG_OK;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int i = 0; i < MASK_INPUT; i++) {
        const sn_tensor *input = &step->inputs[i].tensor;
        inputs[i] = sn_cuda_unless_innermost(input, input->rank - 1, SN_LAYOUT_ROW_MAJOR);
    }
    sn_layout wish = step->node->outputs[0]->layout;
    outputs[0] = wish == SN_LAYOUT_HEADS_INNER ? wish : SN_LAYOUT_ROW_MAJOR;
}

static bool suits_mask(const sn_tensor *mask, snug_dtype dtype) {
    return mask->dtype == SNUG_DTYPE_NONE || mask->dtype == SNUG_FLOAT32 || mask->dtype == dtype;
}

static bool uses_tensor_cores(const sn_step *step, const sn_attend_args *args) {
    return !sn_cuda_is_strict(step->kernel, args->queries.dtype) &&
           sn_cuda_tensor_cores_attend(args);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_attend_args *args) {
    if (!sn_cuda_reference_arguments(step, frame, args, sizeof *args)) {
        return false;
    }
    snug_dtype dtype = args->queries.dtype;
    const int64_t *keys = &args->keys.dims[args->keys.rank - 2];
    return args->keys.dtype == dtype && args->values.dtype == dtype &&
           suits_mask(&args->mask, dtype) && suits_mask(&args->column_mask, dtype) &&
           SN_MAX(sn_tensor_count(&args->output), SN_MAX(keys[0], keys[1])) < SN_CUDA_MAX_ITEMS / 2;
}

static snug_status plan(sn_step *step) {
    sn_attend_args args;
    SN_TRY(sn_cuda_verdict(describe(step, NULL, &args)));
    step->variant = uses_tensor_cores(step, &args) ? "attention on tensor cores" : NULL;
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_attend_args args;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &args)));
    if (sn_cuda_wgmma_attends(&args)) {
        return sn_cuda_attend_with_wgmma(frame->stream, &args);
    }
    return uses_tensor_cores(step, &args) ? sn_cuda_attend_on_tensor_cores(frame->stream, &args)
                                          : sn_cuda_attend_plainly(frame->stream, &args);
}

const sn_kernel_class sn_cuda_attention_kernel = {
    .name = "attention",
    .accepts = accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
