/* MaxPool on bytes, and the casts to and from FP8. */
#include "backend/cuda/quantized/byte_moves.h"
#include "backend/cuda/quantized/codes.cuh"

namespace {

struct BytePool : sn_cuda_byte_pool {
    uint32_t items;
    sn_divisor by_vectors, by_width, by_height;
};

/* Four bytes as two pairs of 16 bits, which one instruction compares. */
struct LargestBytes {
    uint32_t even = 0;
    uint32_t odd = 0;

    __device__ void take(uint32_t bytes) {
        even = __vmaxu2(even, bytes & 0x00ff00ffU);
        odd = __vmaxu2(odd, bytes & 0xff00ff00U);
    }

    __device__ uint32_t bytes() const {
        return even | odd;
    }
};

__global__ void byte_pool_kernel(const __grid_constant__ BytePool job) {
    await_inputs();
    uint32_t image = thread_item();
    if (image >= job.items) {
        return;
    }
    int channel = peel(image, job.by_vectors) * SN_BYTE_VECTOR;
    int column = peel(image, job.by_width);
    int row = peel(image, job.by_height);
    const sn_cuda_byte_window &window = job.window;
    const auto *source =
        static_cast<const char *>(job.input.data) + image * job.input.image + channel;
    uint32_t flip = job.input.dtype == SNUG_INT8 ? 0x80808080U : 0;
    LargestBytes largest[4];
    for (int down = 0; down < window.kernel[0]; down++) {
        int y = row * window.strides[0] - window.pads[0] + down * window.dilations[0];
#pragma unroll 3
        for (int across = 0; across < window.kernel[1]; across++) {
            int x = column * window.strides[1] - window.pads[1] + across * window.dilations[1];
            uint4 bytes = {flip, flip, flip, flip};
            if (uint32_t(y) < uint32_t(job.input.height) &&
                uint32_t(x) < uint32_t(job.input.width)) {
                bytes = *reinterpret_cast<const uint4 *>(source + y * job.input.row +
                                                         x * job.input.pixel);
            }
            largest[0].take(bytes.x ^ flip);
            largest[1].take(bytes.y ^ flip);
            largest[2].take(bytes.z ^ flip);
            largest[3].take(bytes.w ^ flip);
        }
    }
    int64_t at =
        image * job.output.image + row * job.output.row + column * job.output.pixel + channel;
    *reinterpret_cast<uint4 *>(static_cast<char *>(job.output.data) +
                               at) = {largest[0].bytes() ^ flip, largest[1].bytes() ^ flip,
                                      largest[2].bytes() ^ flip, largest[3].bytes() ^ flip};
}

__global__ void fp8_cast_kernel(const sn_cuda_fp8_cast job, ByteGrid grid, sn_divisor runs) {
    await_inputs();
    uint32_t row = thread_item();
    int column = peel(row, runs);
    if (row >= job.rows) {
        return;
    }
    int64_t at = row * job.reals_pitch + int64_t(column) * run_length;
    auto *codes =
        reinterpret_cast<uint2 *>(static_cast<char *>(job.codes) + row * job.codes_pitch) + column;
    if (job.encodes) {
        *codes = encode_run<true>(load_real_run(job.reals, job.dtype, at), grid);
        return;
    }
    Run values = decode_run<true>(*codes, grid);
    UNROLLED_FOR(element, run_length) {
        values[element] *= grid.scale;
    }
    store_real_run(job.reals, job.dtype, at, values);
}

} // namespace

snug_status sn_cuda_run_byte_pool(snug_stream stream, const sn_cuda_byte_pool *pool) {
    int64_t items = sn_cuda_pixel_count(&pool->output) * pool->vectors;
    const BytePool job = {*pool, uint32_t(items), sn_divisor_of(pool->vectors),
                          sn_divisor_of(pool->output.width), sn_divisor_of(pool->output.height)};
    return launch(byte_pool_kernel, grid_over(items), stream, job);
}

snug_status sn_cuda_run_fp8_cast(snug_stream stream, const sn_cuda_fp8_cast *cast) {
    static_assert(SN_FP8_RUN == run_length);
    return launch(fp8_cast_kernel, grid_over(cast->rows * cast->runs), stream, *cast,
                  grid_of({SN_FORMAT_FP8, cast->scale, 0}), sn_divisor_of(cast->runs));
}
