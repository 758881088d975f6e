/* What the kernel classes of the norms share. */
#include "backend/cuda/norm/norm.h"

#include "backend/cuda/common/operands.h"

snug_status sn_cuda_norm_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->overwritable = SN_INPUT(0);
    return SNUG_OK;
}

bool sn_cuda_find_parameter(const sn_step *step, const sn_frame *frame, int index, int64_t length,
                            sn_cuda_parameter *parameter) {
    const sn_tensor given = sn_cuda_input(step, frame, index);
    *parameter = (sn_cuda_parameter){given.data, given.dtype == SNUG_FLOAT32};
    return given.dtype == SNUG_DTYPE_NONE ||
           ((parameter->is_float || given.dtype == step->outputs[0].tensor.dtype) &&
            sn_tensor_count(&given) == length && sn_tensor_has_layout(&given, SN_LAYOUT_ROW_MAJOR));
}
