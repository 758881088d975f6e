/* Elementwise operators and fused chains of them, each on a kernel generated for its formula. */
#include "ops/elementwise/pointwise.h"

#include "backend/cuda/common/operands.h"
#include "backend/cuda/pointwise/generated.h"
#include "backend/cuda/pointwise/source.h"

typedef struct pointwise {
    sn_generated *code;
    sn_pointwise_signature signature;
} pointwise;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return node->op->emit != NULL;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    pointwise *self = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    kernel->state = self;
    kernel->overwritable = SN_INPUT(SN_FORMULA_MAX_INPUTS) - 1;
    kernel->strided_output = true;
    sn_formula formula;
    char *source = NULL;
    SN_TRY(sn_node_formula(kernel->node, &formula));
    SN_TRY(sn_pointwise_source(&formula, kernel->node->outputs[0]->type.dtype, &self->signature,
                               &source));
    return sn_generated_acquire(kernel->device, source, SN_POINTWISE_ENTRY, &self->code);
}

static void release(sn_kernel *kernel) {
    pointwise *self = kernel->state;
    if (self != NULL) {
        sn_generated_release(self->code);
    }
    sn_free(self);
}

static bool is_vector(const sn_tensor *tensor, int lane_axis, int lanes) {
    uint64_t size = snug_dtype_size(tensor->dtype);
    uint64_t bits = (uintptr_t)tensor->data;
    for (int axis = 0; axis < tensor->rank; axis++) {
        bits |= axis == lane_axis ? 0 : (uint64_t)tensor->strides[axis] * size;
    }
    return tensor->strides[lane_axis] == 1 && bits % SN_MIN(16, size * (uint64_t)lanes) == 0;
}

/* Threads follow the output's innermost axis, which suits lanes too if they make vectors. Any
 * other lane axis leaves the stores coalesced, and may serve an input that lies transposed. */
static int choose_lane_axis(const sn_tensor *tensors, const sn_pointwise_signature *signature) {
    int inner = tensors[0].rank - 1;
    for (int i = 1; i < signature->count; i++) {
        const sn_tensor *input = &tensors[i];
        for (int axis = 0; axis < inner && input->strides[inner] > 1; axis++) {
            if (input->strides[axis] == 1 && 2 * input->dims[axis] > signature->lanes) {
                return axis;
            }
        }
    }
    if (is_vector(&tensors[0], inner, signature->lanes)) {
        return inner;
    }
    int longest = 0;
    for (int axis = 1; axis < inner; axis++) {
        longest = tensors[0].dims[axis] > tensors[0].dims[longest] ? axis : longest;
    }
    return 2 * tensors[0].dims[longest] > signature->lanes ? longest : inner;
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_pointwise_args *args) {
    const sn_pointwise_signature *signature = &((pointwise *)step->kernel->state)->signature;
    sn_tensor tensors[SN_POINTWISE_OPERANDS] = {sn_cuda_output(step, frame)};
    for (int i = 1; i < signature->count; i++) {
        const sn_tensor input = sn_cuda_input(step, frame, signature->inputs[i]);
        tensors[i] = sn_tensor_broadcast(&input, &tensors[0]);
    }
    sn_tensors_collapse(tensors, (size_t)signature->count);
    int rank = tensors[0].rank;
    int lane_axis = choose_lane_axis(tensors, signature);
    *args = (sn_pointwise_args){
        .fault = frame != NULL ? frame->fault : NULL,
        .length = tensors[0].dims[lane_axis],
        .rank = rank,
        .lane_axis = rank - 1 - lane_axis,
    };
    int64_t items = 1;
    for (int axis = 0; axis < rank; axis++) {
        int group = axis == lane_axis ? signature->lanes : 1;
        int64_t size = sn_divide_up(tensors[0].dims[axis], group);
        items *= size;
        if (items >= SN_CUDA_MAX_ITEMS) {
            return false;
        }
        args->sizes[rank - 1 - axis] = sn_divisor_of(size);
        for (int i = 0; i < signature->count; i++) {
            args->operands[i].strides[rank - 1 - axis] = tensors[i].strides[axis] * group;
        }
    }
    args->items = (uint32_t)items;
    for (int i = 0; i < signature->count; i++) {
        if (tensors[i].dtype != signature->dtypes[i]) {
            return false;
        }
        args->operands[i].data = tensors[i].data;
        args->operands[i].is_vector = is_vector(&tensors[i], lane_axis, signature->lanes);
        args->operands[i].lane_stride = tensors[i].strides[lane_axis];
    }
    return true;
}

static snug_status plan(sn_step *step) {
    const pointwise *self = step->kernel->state;
    sn_pointwise_args args;
    return sn_cuda_verdict(sn_generated_is_loaded(self->code) && describe(step, NULL, &args));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const pointwise *self = step->kernel->state;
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
            codes[found++] = ((pointwise *)kernels[i]->state)->code;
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
