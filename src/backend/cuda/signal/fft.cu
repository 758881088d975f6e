/* Stockham's FFT in mixed radices. A block takes one signal, and each stage takes one factor of its
 * length. A thread computes an element of a stage as a direct sum, so any factor will do. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/signal/fft.h"

namespace {

constexpr int most_stages = 30;

struct Transform {
    sn_fourier_args args;
    Walk<2> signals; /* the output, then the input */
    float2 *workspace;
    int stages;
    sn_divisor spans[most_stages + 1]; /* the length of the transforms done before each stage */
};

__device__ float2 sample(const sn_fourier_args &args, int64_t start, int index) {
    const sn_tensor &input = args.input;
    int axis = input.rank - 2;
    bool is_mirrored = args.hermitian && index > args.length / 2;
    int own = is_mirrored ? int(args.length) - index : index;
    if (own >= input.dims[axis]) {
        return {0, 0};
    }
    int64_t at = start + own * input.strides[axis];
    float weight = sn_is_present(&args.window) ? float(sn_get(&args.window, own, 0, 0, 0)) : 1;
    float real = float(sn_load_real(&input, at));
    float imaginary =
        input.dims[axis + 1] == 2 ? float(sn_load_real(&input, at + input.strides[axis + 1])) : 0;
    return {weight * real, weight * (is_mirrored ? -imaginary : imaginary)};
}

/* Joins transforms of length `before` into ones of length `after`. */
__device__ void run_stage(float2 *to, const float2 *from, const float2 *roots, int length,
                          const sn_divisor &before, const sn_divisor &after) {
    int radix = int(quotient(after.value, before));
    int transforms = int(quotient(length, after));
    int apart = transforms * int(before.value);
    for (int index = int(threadIdx.x); index < length; index += int(blockDim.x)) {
        uint32_t transform = index;
        uint32_t frequency = peel(transform, after);
        int turn = int(frequency) * transforms;
        const float2 *terms = from + transform * before.value + peel(frequency, before);
        float2 sum = terms[0];
        int phase = 0;
#pragma unroll 1
        for (int term = 1; term < radix; term++) {
            phase += phase + turn < length ? turn : turn - length;
            float2 value = terms[term * apart];
            float2 root = roots[phase];
            sum.x += value.x * root.x - value.y * root.y;
            sum.y += value.x * root.y + value.y * root.x;
        }
        to[index] = sum;
    }
}

__global__ void __launch_bounds__(1024) fft_kernel(const __grid_constant__ Transform job) {
    extern __shared__ float2 fft_arrays[];
    const sn_fourier_args &args = job.args;
    int length = int(args.length);
    float2 *roots =
        job.workspace != nullptr ? job.workspace + int64_t(blockIdx.x) * 3 * length : fft_arrays;
    float2 *from = roots + length;
    float2 *to = from + length;
    int64_t starts[2] = {};
    job.signals.locate(blockIdx.x, starts);
    await_inputs();
    for (int index = int(threadIdx.x); index < length; index += int(blockDim.x)) {
        int nearest = 2 * index > length ? index - length : index;
        float2 root;
        sincospif(float(args.inverse ? 2 * nearest : -2 * nearest) / float(length), &root.y,
                  &root.x);
        roots[index] = root;
        from[index] = sample(args, starts[1], index);
    }
    __syncthreads();
    for (int stage = 0; stage < job.stages; stage++) {
        run_stage(to, from, roots, length, job.spans[stage], job.spans[stage + 1]);
        __syncthreads();
        float2 *written = to;
        to = from;
        from = written;
    }
    const sn_tensor &output = args.output;
    int axis = output.rank - 2;
    float divisor = args.inverse ? float(length) : 1;
    for (int index = int(threadIdx.x); index < output.dims[axis]; index += int(blockDim.x)) {
        int64_t at = starts[0] + index * output.strides[axis];
        sn_store_real(&output, at, from[index].x / divisor);
        if (output.dims[axis + 1] == 2) {
            sn_store_real(&output, at + output.strides[axis + 1], from[index].y / divisor);
        }
    }
}

int next_radix(int64_t rest) {
    int radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) {
        radix++;
    }
    return radix;
}

} // namespace

snug_status sn_cuda_fft(snug_stream stream, const sn_fourier_args *args, void *workspace) {
    Transform job = {*args};
    job.workspace = static_cast<float2 *>(workspace);
    for (int axis = args->output.rank - 3; axis >= 0; axis--) {
        job.signals.add(args->output.dims[axis],
                        {args->output.strides[axis], args->input.strides[axis]});
    }
    job.spans[0] = sn_divisor_of(1);
    for (int64_t span = 1; span < args->length;) {
        span *= next_radix(args->length / span);
        job.spans[++job.stages] = sn_divisor_of(span);
    }
    int64_t most_threads = workspace != nullptr ? 1024 : block_threads;
    int64_t threads = SN_MIN(sn_divide_up(args->length, warp_threads) * warp_threads, most_threads);
    Grid grid = {dim3(unsigned(job.signals.items)), dim3(unsigned(threads))};
    grid.shared_bytes = workspace != nullptr ? 0 : args->length * SN_CUDA_FFT_BYTES_PER_SAMPLE;
    return launch(fft_kernel, grid, stream, job);
}
