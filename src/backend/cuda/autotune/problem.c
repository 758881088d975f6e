/* The shapes that follow from a problem. */
#include "backend/cuda/autotune/problem.h"

sn_tensor sn_convolution_tensor(const sn_problem *problem, sn_role role) {
    const sn_convolution *convolution = &problem->convolution;
    sn_type type = {
        .dtype = problem->dtype,
        .rank = 2 + convolution->rank,
        .dims = {convolution->batch, convolution->output_channels},
    };
    if (role == SN_ROLE_INPUT) {
        type.dims[1] = convolution->input_channels;
    } else if (role == SN_ROLE_BIAS) {
        type.dims[0] = 1;
    } else if (role == SN_ROLE_WEIGHTS && convolution->is_transposed) {
        type.dims[0] = convolution->input_channels;
        type.dims[1] = convolution->output_channels / convolution->groups;
    } else if (role == SN_ROLE_WEIGHTS) {
        type.dims[0] = convolution->output_channels;
        type.dims[1] = convolution->input_channels / convolution->groups;
    }
    for (int i = 0; i < convolution->rank; i++) {
        const sn_convolution_axis *axis = &convolution->axes[i];
        const int64_t sizes[SN_ROLE_COUNT] = {axis->input, axis->kernel, 1, axis->output,
                                              axis->output};
        type.dims[2 + i] = sizes[role];
    }
    int64_t gap = problem->gaps[role];
    type.dims[1] += gap;
    sn_tensor tensor = sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, NULL);
    tensor.dims[1] -= gap;
    return tensor;
}

int64_t sn_problem_rows(const sn_problem *problem) {
    if (problem->gemm.batch != 0) {
        return problem->gemm.batch * problem->gemm.rows;
    }
    int64_t rows = problem->convolution.batch;
    for (int i = 0; i < problem->convolution.rank; i++) {
        rows *= problem->convolution.axes[i].output;
    }
    return rows;
}

int64_t sn_problem_columns(const sn_problem *problem) {
    return problem->gemm.batch != 0 ? problem->gemm.columns : problem->convolution.output_channels;
}
