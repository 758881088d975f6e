/* The example operator's kernels, written for clarity and not for speed. */
#include "moving_average.h"

constexpr int THREADS = 256;

static __global__ void add_up(moving_average job) {
    int64_t row = int64_t{blockIdx.x} * THREADS + threadIdx.x;
    if (row < job.rows) {
        double *sums = job.sums + row * (job.length + 1);
        sums[0] = 0;
        for (int64_t i = 0; i < job.length; i++) {
            sums[i + 1] = sums[i] + job.x[row * job.length + i];
        }
    }
}

static __global__ void subtract(moving_average job, int64_t width) {
    int64_t index = int64_t{blockIdx.x} * THREADS + threadIdx.x;
    if (index < job.rows * width) {
        const double *first = job.sums + index / width * (job.length + 1) + index % width;
        job.y[index] = static_cast<float>((first[job.window] - *first) / job.window);
    }
}

static unsigned blocks_for(int64_t count) {
    return static_cast<unsigned>((count + THREADS - 1) / THREADS);
}

const char *launch_moving_average(moving_average job, snug_stream handle) {
    auto stream = static_cast<cudaStream_t>(handle);
    int64_t width = job.length - job.window + 1;
    add_up<<<blocks_for(job.rows), THREADS, 0, stream>>>(job);
    subtract<<<blocks_for(job.rows * width), THREADS, 0, stream>>>(job, width);
    cudaError_t error = cudaGetLastError();
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
