/* Packs the windows of a layer on bytes into rows, for inputs that its GEMM cannot copy in vectors,
 * such as a picture's three channels. Weights with zero points also need each row's sum. */
#include "backend/cuda/quantized/job.cuh"

namespace {

/* A thread for each vector of a row. The grid's y counts through the groups. */
__global__ void pack_windows_kernel(const __grid_constant__ ByteJob job, uint4 *packed,
                                    sn_divisor channels) {
    await_inputs();
    int64_t item = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    int64_t count = int64_t(job.rows) * job.depth_vectors;
    if (item >= count) {
        return;
    }
    auto row = uint32_t(item / job.depth_vectors);
    const OutputPixel pixel(job, row);
    const sn_cuda_byte_window &window = job.window;
    auto padding = uint8_t(input_zero_of(job));
    for (int group = blockIdx.y; group < job.groups; group += gridDim.y) {
        const uint8_t *image = static_cast<const uint8_t *>(job.input.data) +
                               pixel.image * job.input.image +
                               int64_t(group) * job.channels * job.input.channel;
        auto tap = uint32_t(item - int64_t(row) * job.depth_vectors) * SN_BYTE_VECTOR;
        int channel = peel(tap, channels);
        int across = peel(tap, job.kernel_width);
        int down = int(tap);
        uint32_t words[4] = {};
        UNROLLED_FOR(at, SN_BYTE_VECTOR) {
            int y = pixel.y * window.strides[0] - window.pads[0] + down * window.dilations[0];
            int x = pixel.x * window.strides[1] - window.pads[1] + across * window.dilations[1];
            bool inside =
                uint32_t(y) < uint32_t(job.input.height) && uint32_t(x) < uint32_t(job.input.width);
            uint32_t byte =
                down >= window.kernel[0] ? 0
                : inside
                    ? image[y * job.input.row + x * job.input.pixel + channel * job.input.channel]
                    : padding;
            words[at / 4] |= byte << at % 4 * 8;
            if (++channel == job.channels) {
                channel = 0;
                down += across == window.kernel[1] - 1;
                across = across == window.kernel[1] - 1 ? 0 : across + 1;
            }
        }
        packed[group * count + item] = {words[0], words[1], words[2], words[3]};
    }
}

/* A warp for each row. */
__global__ void sum_rows_kernel(const uint32_t *packed, int32_t *sums, int64_t rows, int words,
                                bool is_signed) {
    await_inputs();
    int64_t row = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) / warp_threads;
    if (row >= rows) {
        return;
    }
    int sum = 0;
    for (int at = int(threadIdx.x) % warp_threads; at < words; at += warp_threads) {
        uint32_t word = packed[row * words + at];
        sum += is_signed ? __dp4a(int(word), 0x01010101, 0) : int(__dp4a(word, 0x01010101U, 0U));
    }
    for (int apart = 1; apart < warp_threads; apart *= 2) {
        sum += __shfl_xor_sync(~0U, sum, apart);
    }
    if (threadIdx.x % warp_threads == 0) {
        sums[row] = sum;
    }
}

} // namespace

snug_status pack_byte_windows(snug_stream stream, ByteJob &job, void *workspace) {
    constexpr int most_blocks_down = 65535;
    int64_t vectors = int64_t(job.rows) * job.depth_vectors;
    auto *packed = static_cast<uint4 *>(workspace);
    job.kernel_width = sn_divisor_of(job.window.kernel[1]);
    const Grid grid = {
        dim3(unsigned(sn_divide_up(vectors, block_threads)), SN_MIN(job.groups, most_blocks_down)),
        dim3(block_threads)};
    SN_TRY(launch(pack_windows_kernel, grid, stream, job, packed, sn_divisor_of(job.channels)));
    if (job.weight_zeros != nullptr) {
        auto *sums = reinterpret_cast<int32_t *>(packed + vectors * job.groups);
        int64_t rows = int64_t(job.rows) * job.groups;
        const Grid by_rows = {dim3(unsigned(sn_divide_up(rows, block_threads / warp_threads))),
                              dim3(block_threads)};
        SN_TRY(launch(sum_rows_kernel, by_rows, stream, static_cast<const uint32_t *>(workspace),
                      sums, rows, job.depth_vectors * 4, job.format == SN_FORMAT_INT8));
        job.row_sums = sums;
    }
    job.channels = job.depth_vectors * SN_BYTE_VECTOR;
    job.input = {workspace, job.input.dtype, 1, 1, job.rows, 0, 0, job.channels, 1};
    job.window = {{1, 1}, {1, 1}, {1, 1}, {0, 0}};
    job.group_step = vectors * SN_BYTE_VECTOR;
    job.is_packed = true;
    return SNUG_OK;
}
