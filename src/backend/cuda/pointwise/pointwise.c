/* Elementwise operators and fused chains of them, each on a kernel generated for its formula. */
#include "ops/elementwise/pointwise.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/common/operands.h"
#include "backend/cuda/gemm/separate_chain.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return node->op->emit != NULL;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    sn_formula_kernel *self = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    kernel->state = self;
    kernel->overwritable = SN_INPUT(SN_FORMULA_MAX_INPUTS) - 1;
    kernel->strided_output = true;
    sn_formula formula;
    SN_TRY(sn_node_formula(kernel->node, &formula));
    return sn_formula_kernel_create(kernel->device, &formula, kernel->node->outputs[0]->type.dtype,
                                    self);
}

static void release(sn_kernel *kernel) {
    sn_formula_kernel *self = kernel->state;
    if (self != NULL) {
        sn_generated_release(self->code);
    }
    sn_free(self);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_pointwise_args *args) {
    const sn_pointwise_signature *signature =
        &((sn_formula_kernel *)step->kernel->state)->signature;
    sn_tensor tensors[SN_POINTWISE_OPERANDS] = {sn_cuda_output(step, frame)};
    for (int i = 1; i < signature->count; i++) {
        const sn_tensor input = sn_cuda_input(step, frame, signature->inputs[i]);
        tensors[i] = sn_tensor_broadcast(&input, &tensors[0]);
    }
    bool fits = sn_formula_kernel_describe(step->kernel->state, tensors, args);
    args->fault = frame != NULL ? frame->fault : NULL;
    return fits;
}

static snug_status plan(sn_step *step) {
    const sn_formula_kernel *self = step->kernel->state;
    sn_pointwise_args args;
    return sn_cuda_verdict(sn_generated_is_loaded(self->code) && describe(step, NULL, &args));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_formula_kernel *self = step->kernel->state;
    sn_pointwise_args args;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &args)));
    return sn_generated_launch(self->code, frame->stream, args.items, &args);
}

const sn_kernel_class sn_cuda_pointwise_kernel = {
    .name = "pointwise",
    .accepts = accepts,
    .prepare = prepare,
    .release = release,
    .plan = plan,
    .launch = launch,
};

snug_status sn_cuda_finish_kernels(sn_device *device, sn_kernel *const *kernels, size_t count) {
    sn_generated **codes = sn_alloc(count, sizeof(sn_generated *));
    if (codes == NULL) {
        return sn_fail_host_memory();
    }
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (sn_cuda_class_of(kernels[i]) == &sn_cuda_pointwise_kernel) {
            codes[found++] = ((sn_formula_kernel *)kernels[i]->state)->code;
        } else if (sn_cuda_separate_chain(kernels[i]) != NULL) {
            codes[found++] = sn_cuda_separate_chain(kernels[i])->kernel.code;
        }
    }
    snug_status status = sn_generated_load(codes, found);
    sn_free(codes);
    if (status == SNUG_DEVICE_UNAVAILABLE) {
        sn_cuda_warn(sn_cuda(device), SN_CUDA_WARN_OF_NVRTC,
                     "elementwise operators are interpreted, which is much slower");
        return SNUG_OK;
    }
    return status;
}
