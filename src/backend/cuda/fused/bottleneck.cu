/* The expansion and the depthwise convolution of an inverted bottleneck, in registers.
 *
 * A block brings the input under a tile into shared memory. Each warp then walks down a strip with
 * 16 channels, a line of the input at a time. It expands the line on tensor cores, and the results
 * are at once the left operands of the depthwise convolution, whose right operands are diagonal
 * matrices of weights. Neighbouring pixels come by shuffles. The line adds to every output row
 * whose window it lies in, and completes one of them. So the expanded picture is never stored at
 * all.
 *
 * Finished rows go to memory, or else to shared memory, from where the block projects them. */
#include "backend/cuda/fused/bottleneck_walk.cuh"

namespace {

template <typename T> __device__ void start_weights(const BottleneckTile &tile) {
    const Bottleneck &work = tile.work;
    const sn_cuda_bottleneck_job &job = work.job;
    if (job.depth > 0) {
        const MatrixPart<T> part = {static_cast<const T *>(job.expansion.weights) +
                                        tile.channel * job.depth,
                                    job.depth, job.shape.channels - tile.channel, job.depth};
        start_rows<true>(0, part, work.tiling.groups * unit_side, work.input_vectors);
    }
    const sn_cuda_dense_layer &projection = job.projection;
    if (projection.columns > 0) {
        const MatrixPart<T> part = {static_cast<const T *>(projection.weights), projection.depth,
                                    projection.columns, projection.depth};
        start_rows<true>(work.memory.projection_at, part,
                         int(work.projected_units.value) * unit_side, work.result_vectors);
    }
}

template <typename T, int Stride> __device__ void start_patch(const BottleneckTile &tile) {
    constexpr int planes = 2 * Stride;
    const Bottleneck &work = tile.work;
    const BottleneckMemory &memory = work.memory;
    const sn_cuda_fused_shape &shape = tile.shape;
    int channels = work.job.depth > 0 ? work.job.depth : shape.channels;
    int first_channel = work.job.depth > 0 ? 0 : tile.channel;
    int line_pitch = shape.input_size[1] * channels;
    for_own_items(work.line_vectors, [&](uint32_t pixel, int line, int step) {
        int vector = peel(pixel, work.input_vectors);
        int group = int(pixel / planes);
        int image = tile.image + (group > tile.ring);
        int column = tile.first_column + (group & tile.ring) * planes + int(pixel % planes);
        int channel = first_channel + vector * 8;
        bool exists =
            uint32_t(column) < shape.input_size[1] && channel < channels && image < shape.images;
        const T *from = static_cast<const T *>(work.job.input) + column * channels + channel +
                        int64_t(image * shape.input_size[0] + tile.first_line + line) * line_pitch;
        SharedPlace to = SharedPlace::at(memory.patch_at + int(pixel % planes) * memory.plane +
                                         (line * 8 + group) * memory.input_pitch + vector);
#pragma unroll 2
        for (; line < tile.lines; line += step, from += step * line_pitch) {
            start_copy(to.pointer(), from, exists);
            to = to + step * 8 * memory.input_pitch;
        }
    });
}

/* The warps take the units of the tile in turn. */
template <typename T> __device__ void project(const BottleneckTile &tile) {
    const Bottleneck &work = tile.work;
    int pitch = work.memory.results_pitch;
#pragma unroll 1
    for (uint32_t unit = threadIdx.x / warp_threads;
         unit < tile.height * work.projected_units.value; unit += blockDim.x / warp_threads) {
        uint32_t row = unit;
        int column = peel(row, work.projected_units) * unit_side;
        int first = tile.corner + int(row) * tile.shape.output_size[1];
        const ProjectedUnit<T> result(work.job.projection, column,
                                      first + int(threadIdx.x) % warp_threads / 4 * 2, 1,
                                      first + tile.width);
        const SharedPlace pixels = SharedPlace::at(work.memory.results_at + pixels_offset(pitch) +
                                                   int(row) * unit_side * pitch);
        const SharedPlace weights =
            SharedPlace::at(work.memory.projection_at + column * pitch + weights_offset(pitch));
        UnitSums sums = {};
#pragma unroll 4
        for (int vector = 0; vector < pitch - 1; vector += 2) {
            uint32_t left[4];
            uint32_t right[4];
            load_unit(left, pixels + vector);
            load_unit(right, weights + vector);
            multiply_unit<T>(sums, left, right);
        }
        result.finish(sums, work.bounds);
    }
}

template <typename T, int Size, int Stride, bool IsSilu>
__global__ void __launch_bounds__(most_bottleneck_warps(Size) * warp_threads, 1)
    bottleneck_kernel(const __grid_constant__ Bottleneck work) {
    const BottleneckTile tile = {work};
    StripWalk<T, Size, Stride, IsSilu> strip = {tile};
    start_weights<T>(tile);
    strip.read_weights();
    strip.aim();
    await_inputs();
    start_patch<T, Stride>(tile);
    finish_copies();
    __syncthreads();
    strip.walk();
    if (work.job.projection.columns > 0) {
        __syncthreads();
        project<T>(tile);
    } else if (work.job.sums_tiles) {
        strip.write_sums();
    }
}

template <typename T, bool IsSilu> auto kernel_for(const sn_cuda_fused_shape &shape) {
    if (shape.window == 3) {
        return shape.stride == 1 ? bottleneck_kernel<T, 3, 1, IsSilu>
                                 : bottleneck_kernel<T, 3, 2, IsSilu>;
    }
    return shape.stride == 1 ? bottleneck_kernel<T, 5, 1, IsSilu>
                             : bottleneck_kernel<T, 5, 2, IsSilu>;
}

template <typename T> auto kernel_for(const sn_cuda_bottleneck_job &job) {
    return has_only_silu(job) ? kernel_for<T, true>(job.shape) : kernel_for<T, false>(job.shape);
}

} // namespace

snug_status sn_cuda_bottleneck(snug_stream stream, const sn_cuda_bottleneck_job *job,
                               const sn_cuda_bottleneck_tiling *tiling) {
    const sn_cuda_fused_shape &shape = job->shape;
    const BottleneckMemory memory(*job, *tiling);
    const StripShape strip(*job);
    const Bottleneck work = {
        *job,
        *tiling,
        memory,
        {SteppedActivation::of(job->expansion.activation),
         SteppedActivation::of(job->depthwise.activation)},
        ProjectionBounds(job->projection),
        strip,
        sn_divisor_of(tiling->groups),
        sn_divisor_of(sn_divide_up(shape.channels, tiling->groups * unit_side)),
        sn_divisor_of(sn_divide_up(shape.output_size[1], strip.width)),
        sn_divisor_of(sn_divide_up(shape.output_size[0], tiling->bands * tiling->rows)),
        sn_divisor_of(memory.input_pitch - 1),
        sn_divisor_of(memory.results_pitch - 1),
        sn_divisor_of((memory.input_pitch - 1) * unit_side * shape.stride),
        sn_divisor_of(SN_MAX(sn_divide_up(job->projection.columns, unit_side), 1))};
    const Grid grid = {dim3(unsigned(sn_divide_up(shape.images, strip.images)) * tiling->tiles *
                            work.slices.value),
                       dim3(tiling->groups * tiling->bands * warp_threads),
                       size_t(memory.vectors) * 16};
    return launch(shape.dtype == SNUG_FLOAT16 ? kernel_for<__half>(*job)
                                              : kernel_for<__nv_bfloat16>(*job),
                  grid, stream, work);
}
