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

constexpr int short_rows_per_block = 128;
constexpr int most_short_vectors = 16;
constexpr int most_short_taps = 15; /* along an axis */

/* Where a byte of a row lies from the window's corner. `needs` has a bit for its tap along each
 * axis. */
struct alignas(8) PackedByte {
    int32_t offset;
    uint32_t needs;
};

__device__ uint32_t taps_inside(const ByteJob &job, int axis, int first, int64_t size) {
    uint32_t inside = 0;
    for (int tap = 0; tap < job.window.kernel[axis]; tap++) {
        inside |= uint32_t(uint32_t(first + tap * job.window.dilations[axis]) < uint32_t(size))
                  << tap;
    }
    return inside;
}

/* For a picture's few channels. A thread gathers a row, so that a warp reads neighbouring pixels,
 * and the block's rows leave together from shared memory. */
__global__ void __launch_bounds__(short_rows_per_block)
    pack_short_rows_kernel(const __grid_constant__ ByteJob job, uint4 *packed, sn_divisor channels,
                           sn_divisor vectors) {
    const sn_cuda_byte_window &window = job.window;
    const sn_cuda_pixels &input = job.input;
    int depth = job.depth_vectors * SN_BYTE_VECTOR;
    int pitch = job.depth_vectors | 1;
    auto *bytes = shared_memory<PackedByte>();
    auto *rows = shared_memory<uint4>(depth * int(sizeof(PackedByte)));
    for (int at = int(threadIdx.x); at < depth; at += short_rows_per_block) {
        uint32_t down = at;
        int channel = peel(down, channels);
        int across = peel(down, job.kernel_width);
        int64_t offset = down * window.dilations[0] * input.row +
                         across * window.dilations[1] * input.pixel + channel * input.channel;
        bytes[at] = {int32_t(offset), 1U << min(int(down), most_short_taps) | 0x10000U << across};
    }
    uint32_t first_row = blockIdx.x * short_rows_per_block;
    const OutputPixel pixel(job, min(first_row + threadIdx.x, job.rows - 1));
    int top = pixel.y * window.strides[0] - window.pads[0];
    int left = pixel.x * window.strides[1] - window.pads[1];
    uint32_t outside =
        ~(taps_inside(job, 0, top, input.height) | taps_inside(job, 1, left, input.width) << 16);
    const uint8_t *corner = static_cast<const uint8_t *>(input.data) + pixel.image * input.image +
                            top * input.row + left * input.pixel;
    __syncthreads();
    await_inputs();
    auto padding = uint8_t(input_zero_of(job));
    for (int vector = 0; vector < job.depth_vectors; vector++) {
        uint32_t words[4] = {};
        UNROLLED_FOR(at, SN_BYTE_VECTOR) {
            const PackedByte byte = bytes[vector * SN_BYTE_VECTOR + at];
            uint32_t value = (byte.needs & outside) == 0 ? corner[byte.offset] : padding;
            words[at / 4] |= value << at % 4 * 8;
        }
        rows[threadIdx.x * pitch + vector] = {words[0], words[1], words[2], words[3]};
    }
    __syncthreads();
    uint32_t count = min(job.rows - first_row, short_rows_per_block) * job.depth_vectors;
    for (uint32_t at = threadIdx.x; at < count; at += short_rows_per_block) {
        uint32_t row = at;
        int vector = peel(row, vectors);
        packed[int64_t(first_row) * job.depth_vectors + at] = rows[row * pitch + vector];
    }
}

/* The bytes past a row's depth become padding, which a sum of the row would count. */
bool has_short_rows(const ByteJob &job) {
    const sn_cuda_byte_window &window = job.window;
    int64_t reach = int64_t(window.kernel[0]) * window.dilations[0] * llabs(job.input.row) +
                    int64_t(window.kernel[1]) * window.dilations[1] * llabs(job.input.pixel) +
                    job.channels * llabs(job.input.channel);
    return job.groups == 1 && job.weight_zeros == nullptr &&
           job.depth_vectors <= most_short_vectors && reach < INT32_MAX &&
           SN_MAX(window.kernel[0], window.kernel[1]) <= most_short_taps;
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
    const sn_divisor channels = sn_divisor_of(job.channels);
    if (has_short_rows(job)) {
        size_t bytes = job.depth_vectors * SN_BYTE_VECTOR * sizeof(PackedByte) +
                       short_rows_per_block * (job.depth_vectors | 1) * sizeof(uint4);
        const Grid grid = {dim3(unsigned(sn_divide_up(job.rows, short_rows_per_block))),
                           dim3(short_rows_per_block), bytes};
        SN_TRY(launch(pack_short_rows_kernel, grid, stream, job, packed, channels,
                      sn_divisor_of(job.depth_vectors)));
    } else {
        const Grid grid = {dim3(unsigned(sn_divide_up(vectors, block_threads)),
                                SN_MIN(job.groups, most_blocks_down)),
                           dim3(block_threads)};
        SN_TRY(launch(pack_windows_kernel, grid, stream, job, packed, channels));
    }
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
