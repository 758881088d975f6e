/* The one place where precompiled kernels reach the CUDA runtime. */
#include "backend/cuda/common/launch.cuh"

namespace {

/* Its attributes tell which of the architectures that were built the device runs. */
__global__ void __launch_bounds__(has_warpgroups ? block_threads : warp_threads) probe_kernel() {
}

snug_status status_of(cudaError_t error) {
    if (error == cudaSuccess) {
        return SNUG_OK;
    }
    snug_status status =
        error == cudaErrorMemoryAllocation ? SNUG_OUT_OF_MEMORY : SNUG_DEVICE_ERROR;
    return sn_fail(status, "cannot launch a kernel: %s (%s)", cudaGetErrorString(error),
                   cudaGetErrorName(error));
}

} // namespace

Chip current_chip() {
    thread_local int known_ordinal = -1;
    thread_local Chip known;
    int ordinal = 0;
    if (cudaGetDevice(&ordinal) == cudaSuccess && ordinal == known_ordinal) {
        return known;
    }
    auto ask = [&](cudaDeviceAttr attribute, int &value) {
        return cudaDeviceGetAttribute(&value, attribute, ordinal) == cudaSuccess;
    };
    Chip chip = {};
    cudaFuncAttributes probe;
    if (!ask(cudaDevAttrMultiProcessorCount, chip.multiprocessors) ||
        !ask(cudaDevAttrMaxSharedMemoryPerBlockOptin, chip.shared_bytes) ||
        cudaFuncGetAttributes(&probe, probe_kernel) != cudaSuccess) {
        return {1, 0, false, false}; /* the launch that follows reports the cause */
    }
    chip.is_hopper = probe.ptxVersion >= 90;
    chip.has_warpgroups = probe.maxThreadsPerBlock == block_threads;
    known_ordinal = ordinal;
    known = chip;
    return known;
}

Grid grid_over(int64_t items) {
    int threads = sn_threads_per_block(items, current_chip().multiprocessors);
    return {dim3(unsigned(sn_divide_up(items, threads))), dim3(threads)};
}

snug_status launch_kernel(const void *kernel, const Grid &grid, snug_stream stream,
                          const void **arguments) {
    const Chip chip = current_chip();
    constexpr size_t shared_without_asking = 48 << 10;
    if (grid.shared_bytes > shared_without_asking) {
        /* Always the most, since another thread may be launching this kernel with another size. */
        SN_TRY(status_of(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              chip.shared_bytes)));
    }
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {1, grid.blocks.y, 1};
    cudaLaunchConfig_t config = {};
    config.gridDim = grid.blocks;
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream);
    config.attrs = attributes;
    config.numAttrs = chip.is_hopper ? 1 + grid.is_clustered : 0;
    return status_of(cudaLaunchKernelExC(&config, kernel, const_cast<void **>(arguments)));
}
