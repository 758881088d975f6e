/* Finds the driver's function behind a precompiled kernel, and launches it. */
#include "backend/cuda/common/launch.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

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

/* Asking the CUDA runtime takes as long as a launch, so each thread remembers its answers. */
struct KnownFunction {
    const void *kernel;
    uint64_t device;
    cudaFunction_t function;
    bool has_large_shared;
};

constexpr int known_function_bits = 10;

KnownFunction &remembered(const void *kernel) {
    thread_local KnownFunction known[1 << known_function_bits];
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return known[reinterpret_cast<uintptr_t>(kernel) * golden_ratio >> (64 - known_function_bits)];
}

snug_status find_function(const void *kernel, size_t shared_bytes, cudaFunction_t &function) {
    KnownFunction &known = remembered(kernel);
    uint64_t device = sn_cuda_current_serial();
    if (known.kernel != kernel || known.device != device) {
        SN_TRY(status_of(cudaGetFuncBySymbol(&function, kernel)));
        known = {kernel, device, function, false};
    }
    constexpr size_t shared_without_asking = 48 << 10;
    if (shared_bytes > shared_without_asking && !known.has_large_shared) {
        /* Always the most, since another thread may be launching this kernel with another size. */
        SN_TRY(status_of(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              current_chip().shared_bytes)));
        known.has_large_shared = true;
    }
    function = known.function;
    return SNUG_OK;
}

/* Small cards, and slices of large ones, may have fewer multiprocessors in a group than usual. */
int ask_cluster_size() {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(8);
    config.blockDim = dim3(warp_threads);
    int blocks = 1;
    cudaError_t error = cudaOccupancyMaxPotentialClusterSize(&blocks, probe_kernel, &config);
    return error == cudaSuccess ? SN_MAX(blocks, 1) : 1;
}

} // namespace

Chip current_chip() {
    thread_local uint64_t known_device;
    thread_local Chip known;
    uint64_t device = sn_cuda_current_serial();
    if (device != 0 && device == known_device) {
        return known;
    }
    int ordinal = 0;
    cudaGetDevice(&ordinal);
    auto ask = [&](cudaDeviceAttr attribute, int &value) {
        return cudaDeviceGetAttribute(&value, attribute, ordinal) == cudaSuccess;
    };
    Chip chip = {};
    cudaFuncAttributes probe;
    if (!ask(cudaDevAttrMultiProcessorCount, chip.multiprocessors) ||
        !ask(cudaDevAttrMaxSharedMemoryPerBlockOptin, chip.shared_bytes) ||
        cudaFuncGetAttributes(&probe, probe_kernel) != cudaSuccess) {
        return {1, 0, false, false, false, 1}; /* the launch that follows reports the cause */
    }
    chip.is_hopper = probe.ptxVersion >= 90;
    chip.has_warpgroups = probe.maxThreadsPerBlock == block_threads;
    chip.has_async_copies = probe.ptxVersion >= 80;
    chip.cluster_blocks = chip.is_hopper ? ask_cluster_size() : 1;
    sn_cuda_apply_limits(&chip.multiprocessors, &chip.shared_bytes);
    known_device = device;
    known = chip;
    return known;
}

Chip usable_chip() {
    Chip chip = current_chip();
    if (sn_cuda_is_crowded()) {
        chip.multiprocessors = SN_MAX(chip.multiprocessors / 5, 1);
    }
    return chip;
}

unsigned persistent_blocks(int64_t tiles, int64_t at_once) {
    if (sn_cuda_is_crowded()) {
        constexpr int64_t enough_tiles = 16;
        at_once = SN_MIN(at_once, SN_MAX(at_once / 4 + 1, tiles / enough_tiles));
    }
    return unsigned(SN_MIN(tiles, at_once));
}

Grid grid_over(int64_t items) {
    int threads = sn_threads_per_block(items, current_chip().multiprocessors);
    return {dim3(unsigned(sn_divide_up(items, threads))), dim3(threads)};
}

snug_status launch_kernel(const void *kernel, const Grid &grid, snug_stream stream,
                          const void **arguments) {
    const Chip chip = current_chip();
    cudaFunction_t function = nullptr;
    SN_TRY(find_function(kernel, grid.shared_bytes, function));
    if (grid.shared_bytes > size_t(chip.shared_bytes) ||
        (grid.is_clustered && int(grid.blocks.y) > chip.cluster_blocks)) {
        return sn_fail(
            SNUG_INTERNAL_ERROR,
            "a kernel with %zu bytes of shared memory and %u blocks down exceeds the GPU",
            grid.shared_bytes, grid.blocks.y);
    }
    bool is_hopper = chip.is_hopper;
    const sn_cuda_launch_config config = {function,
                                          {grid.blocks.x, grid.blocks.y, grid.blocks.z},
                                          {grid.threads.x, grid.threads.y, grid.threads.z},
                                          unsigned(grid.shared_bytes),
                                          is_hopper,
                                          is_hopper && grid.is_clustered,
                                          const_cast<void **>(arguments)};
    return sn_cuda_launch(&config, stream);
}
