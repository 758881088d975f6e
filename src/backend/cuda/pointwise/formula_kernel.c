/* Chooses how a formula's kernel walks its tensors. */
#include "backend/cuda/pointwise/formula_kernel.h"

snug_status sn_formula_kernel_create(sn_device *device, const sn_formula *formula,
                                     snug_dtype output, sn_formula_kernel *kernel) {
    char *source = NULL;
    SN_TRY(sn_pointwise_source(formula, output, &kernel->signature, &source));
    return sn_generated_acquire(device, source, SN_POINTWISE_ENTRY, &kernel->code);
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

bool sn_formula_kernel_describe(const sn_formula_kernel *kernel, sn_tensor *tensors,
                                sn_pointwise_args *args) {
    const sn_pointwise_signature *signature = &kernel->signature;
    sn_tensors_collapse(tensors, (size_t)signature->count);
    int rank = tensors[0].rank;
    int lane_axis = choose_lane_axis(tensors, signature);
    *args = (sn_pointwise_args){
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
