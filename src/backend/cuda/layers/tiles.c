/* Poses a problem to our own kernels. */
#include "backend/cuda/layers/tiles.h"

#include "backend/cuda/kernels/product.h"

/* True if the left factor has rows, and the right one lies as a Linear's weights do. */
static bool is_like_linear(const sn_product *product) {
    const sn_factor *right = &product->right;
    bool has_dense_columns =
        right->is_column_major
            ? right->pitch == product->depth
            : product->depth == 1 || (product->columns == 1 && right->pitch == 1);
    return product->batch == 1 && !product->left.is_column_major && has_dense_columns &&
           SN_MIN(product->left.alignment, right->alignment) == SN_LIBRARY_ALIGNMENT;
}

static bool pose(const sn_problem *problem, sn_cuda_product *posed) {
    const sn_convolution *convolution = &problem->convolution;
    const sn_product *product = &problem->product;
    int64_t columns = sn_problem_columns(problem);
    *posed = (sn_cuda_product){
        .factor_dtype = problem->factor_dtype,
        .dtype = problem->dtype,
        .activation = problem->activation,
        .has_residual = problem->has_residual,
        .batch = product->rows,
        .groups = 1,
        .input_channels = product->depth,
        .output_channels = columns,
        .input_pitch = product->left.pitch,
        .output_pitch = columns + problem->output_gap,
        .residual_pitch = columns,
        .axes = {{1, 1, 1, 1, 1, 0}, {1, 1, 1, 1, 1, 0}},
    };
    if (problem->is_strict || product->batch != 0) {
        return !problem->is_strict && is_like_linear(product);
    }
    posed->batch = convolution->batch;
    posed->groups = convolution->groups;
    posed->input_channels = convolution->input_channels;
    posed->input_pitch = convolution->input_channels;
    for (int i = 0; i < 2; i++) {
        const sn_convolution_axis *axis = &convolution->axes[i];
        posed->axes[i] = (sn_cuda_product_axis){axis->input,  axis->output,   axis->kernel,
                                                axis->stride, axis->dilation, axis->pad_begin};
    }
    return convolution->rank == 2 && !convolution->is_transposed;
}

snug_status sn_tiles_find(const sn_problem *problem, const sn_search *search, sn_methods *methods) {
    int configurations[SN_MOST_TILES];
    int wanted = (int)SN_MIN((size_t)search->first_rank + search->count, SN_MOST_TILES);
    sn_cuda_product posed;
    int count =
        pose(problem, &posed) ? sn_cuda_product_configurations(&posed, configurations, wanted) : 0;
    if (count <= search->first_rank) {
        return sn_fail(SNUG_UNSUPPORTED, "none of our tiles suits this layer");
    }
    for (int rank = search->first_rank; rank < count; rank++) {
        const sn_recipe recipe = {
            .solver = SN_SOLVER_TILES,
            .rank = rank,
            .engine = configurations[rank],
        };
        SN_TRY(sn_methods_add(methods, &recipe, NULL));
    }
    return SNUG_OK;
}

snug_status sn_tiles_launch(const sn_problem *problem, const sn_recipe *recipe,
                            const sn_addresses *addresses, snug_stream stream) {
    const sn_cuda_product_tensors tensors = {
        .input = addresses->of[SN_ROLE_INPUT],
        .weights = addresses->of[SN_ROLE_WEIGHTS],
        .bias = addresses->of[SN_ROLE_BIAS],
        .residual = addresses->of[SN_ROLE_RESIDUAL],
        .output = addresses->of[SN_ROLE_OUTPUT],
        .has_constant_weights = problem->has_constant_weights,
    };
    sn_cuda_product posed;
    pose(problem, &posed);
    return sn_cuda_product_launch(stream, &posed, recipe->engine, &tensors);
}
