/* Convolutions and GEMMs from Turing on: a pipeline of steps, then the epilogue. */
#include <utility>

#include "backend/cuda/gemm/accumulators.cuh"
#include "backend/cuda/gemm/direct_conv.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/loaders.cuh"
#include "backend/cuda/gemm/patch_conv.cuh"

namespace {

/* Fills all stages but one, a batch of copies for each. The filters go first, so that constant ones
 * arrive while the kernel before this one still runs. */
template <typename Tile, typename WindowLoader, typename FilterLoader>
__device__ void fill_pipeline(const Gemm &job, const TilePlace &place, const WindowLoader &windows,
                              const FilterLoader &filters) {
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
    int ahead = min(Tile::stages - 1, place.steps);
    if (!job.tensors.has_constant_weights) {
        await_inputs();
    }
#pragma unroll 1
    for (int step = 0; step < ahead; step++) {
        filters.start(stages[step].filters, place.first_step + step).land(stages[step].filters);
    }
    if (place.row == 0) {
        filters.prefetch(place.first_step + ahead, place.first_step + place.steps);
    }
    await_inputs();
#pragma unroll 1
    for (int step = 0; step < Tile::stages - 1; step++) {
        if (step < ahead) {
            windows.start(stages[step].windows, place.first_step + step).land(stages[step].windows);
        }
        batch_copies();
    }
}

template <typename T, typename Tile, bool HasChain>
__global__ void __launch_bounds__(block_threads, sizeof(T) == 2 && !HasChain ? Tile::occupancy : 2)
    gemm_kernel(const __grid_constant__ Gemm job) {
    const TilePlace place = Tile::place(job);
    const WindowLoader<T, Tile::rows, Tile::is_ragged> windows(job, place);
    const FilterLoader<T, Tile::columns, Tile::is_ragged> filters(job, place);
    Epilogue<T, Tile::rows, Tile::columns, Tile::is_ragged, HasChain> epilogue(job, place);
    Accumulators<T, Tile::rows, Tile::columns, 4> accumulators;
    epilogue.prepare();
    fill_pipeline<Tile>(job, place, windows, filters);
    epilogue.begin();
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
    int current = 0;
    int vacant = Tile::stages - 1;
#pragma unroll 1
    for (int step = 0; step < place.steps; step++) {
        /* Past the barrier, this step has arrived and nobody reads the one before it any more. */
        finish_batches<Tile::stages - 2>();
        __syncthreads();
        int coming = step + Tile::stages - 1;
        StepCopies<Tile::rows / rows_per_pass> left = {};
        StepCopies<Tile::columns / rows_per_pass> right = {};
        if (coming < place.steps) {
            left = windows.start(stages[vacant].windows, place.first_step + coming);
            right = filters.start(stages[vacant].filters, place.first_step + coming);
        }
        batch_copies();
        accumulators.add(stages[current].windows, stages[current].filters);
        if (coming < place.steps) {
            left.land(stages[vacant].windows);
            right.land(stages[vacant].filters);
        }
        vacant = current;
        current = current + 1 < Tile::stages ? current + 1 : 0;
    }
    epilogue.end(accumulators);
}

using Kernel = void (*)(Gemm);

template <typename T, int... Index>
Kernel kernel_for(int shape, const Gemm &job, std::integer_sequence<int, Index...>) {
    const Kernel plain[] = {gemm_kernel<T, Tile<Index>, false>...};
    const Kernel chained[] = {gemm_kernel<T, Tile<Index>, Tile<Index>::template chains<T>>...};
    return sn_chain_is_empty(&job.chain) ? plain[shape] : chained[shape];
}

Gemm describe(const sn_cuda_gemm &gemm, Configuration configuration) {
    const GemmSize size(gemm);
    const sn_cuda_gemm_axis *axes = gemm.axes;
    Gemm job = {};
    job.activation = gemm.activation;
    job.residual_use = gemm.residual_use;
    job.output_channels = int(gemm.output_channels);
    job.is_float_result = gemm.dtype != gemm.operand_dtype;
    job.has_wide_operands = size.has_wide_operands;
    job.rows = int(size.rows);
    job.columns = int(size.columns);
    job.depth = int(size.depth);
    job.steps = int(size.steps);
    job.split_bits = configuration.split_bits;
    job.channels = sn_divisor_of(size.channels);
    job.kernel_width = sn_divisor_of(axes[1].kernel);
    job.output_width = sn_divisor_of(axes[1].output);
    job.output_height = sn_divisor_of(axes[0].output);
    job.height = int(axes[0].input);
    job.width = int(axes[1].input);
    for (int i = 0; i < 2; i++) {
        job.output_gaps[i] = gemm.output_gaps[i];
        job.spread_pitches[i] = gemm.spread_pitches[i];
        job.has_gaps |= gemm.output_gaps[i] != 0;
        job.strides[i] = int(axes[i].stride);
        job.dilations[i] = int(axes[i].dilation);
        job.pads[i] = int(axes[i].pad_begin);
    }
    if (job.has_gaps) {
        job.spread_channels =
            sn_divisor_of(gemm.spread_channels > 0 ? gemm.spread_channels : gemm.output_channels);
        job.spread_across = sn_divisor_of(SN_MAX(gemm.spread_across, 1));
        job.spread_moves_windows = gemm.spread_moves_windows;
    }
    int64_t normed_length = gemm.norm.input == SN_NORMS_ROWS ? size.depth : size.columns;
    job.norm = gemm.norm;
    job.normed_parts = int(sn_moments_parts(normed_length));
    job.normed_share = 1 / float(normed_length);
    job.chain = gemm.chain;
    job.input_pitch = int(gemm.input_pitch);
    job.output_pitch = gemm.output_pitch;
    job.residual_pitch = gemm.residual_pitch;
    return job;
}

} // namespace

bool sn_cuda_gemm_runs_chains(int number) {
    return Configuration::from_number(number).shape < first_persistent_shape;
}

snug_status sn_cuda_gemm_launch(snug_stream stream, const sn_cuda_gemm *gemm, int number,
                                const sn_cuda_gemm_tensors *tensors) {
    const Configuration configuration = Configuration::from_number(number);
    if (!can_solve(*gemm, configuration) ||
        (!sn_chain_is_empty(&gemm->chain) && !sn_cuda_gemm_runs_chains(number))) {
        return sn_fail(SNUG_UNSUPPORTED, "tiles of %s cannot compute this product",
                       sn_cuda_name_gemm(number).chars);
    }
    Gemm job = describe(*gemm, configuration);
    job.tensors = *tensors;
    job.tensors.residual = gemm->has_residual ? tensors->residual : nullptr;
    if (number == direct_configuration) {
        return launch_direct_conv(stream, *gemm, job);
    }
    if (number == patch_configuration) {
        return launch_patch_conv(stream, *gemm, job);
    }
    const TileShape &shape = tile_shapes[configuration.shape];
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, shape.columns));
    if (configuration.shape >= first_tma_shape) {
        return launch_tma_gemm(stream, *gemm, configuration.shape, job);
    }
    const Grid grid = grid_of_tiles(shape, job, gemm->groups, block_threads);
    return with_real(gemm->operand_dtype, [&](auto real) {
        auto shapes = std::make_integer_sequence<int, first_tma_shape>();
        return launch(kernel_for<decltype(real)>(configuration.shape, job, shapes), grid, stream,
                      job);
    });
}
