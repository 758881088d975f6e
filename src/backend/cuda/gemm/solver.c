/* Poses a problem to our own kernels. */
#include "backend/cuda/gemm/solver.h"

#include "backend/cuda/gemm/gemm.h"

/* True if the left operand has rows, and the right one lies as a Linear's weights do. */
static bool is_like_linear(const sn_gemm_problem *gemm) {
    const sn_gemm_operand *right = &gemm->right;
    bool has_dense_columns = right->is_column_major
                                 ? right->pitch == gemm->depth
                                 : gemm->depth == 1 || (gemm->columns == 1 && right->pitch == 1);
    return gemm->batch == 1 && !gemm->left.is_column_major && has_dense_columns &&
           SN_MIN(gemm->left.alignment, right->alignment) == SN_LIBRARY_ALIGNMENT;
}

static bool pose(const sn_problem *problem, sn_cuda_gemm *posed) {
    const sn_convolution *convolution = &problem->convolution;
    const sn_gemm_problem *gemm = &problem->gemm;
    int64_t columns = sn_problem_columns(problem);
    *posed = (sn_cuda_gemm){
        .operand_dtype = problem->operand_dtype,
        .dtype = problem->dtype,
        .activation = problem->activation,
        .has_residual = problem->has_residual,
        .residual_use = problem->residual_use,
        .batch = gemm->rows,
        .groups = 1,
        .input_channels = gemm->depth,
        .output_channels = columns,
        .input_pitch = gemm->left.pitch,
        .output_pitch = columns + problem->gaps[SN_ROLE_OUTPUT],
        .residual_pitch = columns + problem->gaps[SN_ROLE_RESIDUAL],
        .axes = {{1, 1, 1, 1, 1, 0}, {1, 1, 1, 1, 1, 0}},
        .gives_moments = problem->gives_moments != 0,
        .norm = problem->norm,
        .chain = problem->chain,
    };
    if (problem->is_strict || gemm->batch != 0) {
        return !problem->is_strict && is_like_linear(gemm);
    }
    posed->batch = convolution->batch;
    posed->groups = convolution->groups;
    posed->input_channels = convolution->input_channels;
    posed->input_pitch = convolution->input_channels + problem->gaps[SN_ROLE_INPUT];
    for (int i = 0; i < 2; i++) {
        const sn_convolution_axis *axis = &convolution->axes[i];
        posed->axes[i] = (sn_cuda_gemm_axis){axis->input,  axis->output,   axis->kernel,
                                             axis->stride, axis->dilation, axis->pad_begin};
    }
    return convolution->rank == 2 && !convolution->is_transposed;
}

int sn_own_gemm_configurations(const sn_problem *problem, int *configurations, int capacity) {
    sn_cuda_gemm posed;
    return pose(problem, &posed) ? sn_cuda_gemm_configurations(&posed, configurations, capacity)
                                 : 0;
}

snug_status sn_own_gemm_find(const sn_problem *problem, const sn_algorithm_search *search,
                             sn_algorithms *algorithms) {
    int configurations[SN_MOST_GEMM_CANDIDATES];
    int wanted = (int)SN_MIN((size_t)search->first_rank + search->count, SN_MOST_GEMM_CANDIDATES);
    int count = sn_own_gemm_configurations(problem, configurations, wanted);
    if (count <= search->first_rank) {
        return sn_fail(SNUG_UNSUPPORTED, "none of our tiles suits this layer");
    }
    for (int rank = search->first_rank; rank < count; rank++) {
        const sn_algorithm_config config = {
            .solver = SN_SOLVER_OWN_GEMM,
            .rank = rank,
            .engine = configurations[rank],
        };
        SN_TRY(sn_algorithms_add(algorithms, &config, NULL));
    }
    return SNUG_OK;
}

snug_status sn_own_gemm_launch(const sn_problem *problem, const sn_algorithm_config *config,
                               const sn_addresses *addresses, snug_stream stream) {
    const sn_cuda_gemm_tensors tensors = {
        .input = addresses->of[SN_ROLE_INPUT],
        .weights = addresses->of[SN_ROLE_WEIGHTS],
        .bias = addresses->of[SN_ROLE_BIAS],
        .residual = addresses->of[SN_ROLE_RESIDUAL],
        .affine = addresses->affine,
        .output = addresses->of[SN_ROLE_OUTPUT],
        .has_constant_weights = problem->has_constant_weights,
        .moments = addresses->moments,
        .result_moments = addresses->result_moments,
        .upcoming = addresses->upcoming,
        .upcoming_bytes = addresses->upcoming_bytes,
    };
    sn_cuda_gemm posed;
    pose(problem, &posed);
    return sn_cuda_gemm_launch(stream, &posed, config->engine, &tensors);
}
