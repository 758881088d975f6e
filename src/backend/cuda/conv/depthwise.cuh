/* The arguments and the epilogue of the depthwise kernels. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/conv/depthwise.h"

struct Depthwise {
    Picture output;
    Picture input;
    Picture residual;
    const void *weights;
    const float *bias;
    int64_t channels;
    sn_cuda_window window;
    sn_activation activation;

    explicit Depthwise(const sn_cuda_depthwise_job &job)
        : output(job.output), input(job.input), residual(job.residual), weights(job.weights),
          bias(job.bias), channels(job.output.dims[1]), window(job.window),
          activation(job.activation) {
    }

    /* Takes sums that include the bias. */
    template <typename T, int N> __device__ void finish(const Place &place, Floats<N> sums) const {
        if (residual.data != nullptr) {
            Floats<N> addend =
                load<N>(residual.pixel<T>(place.image, place.y, place.x) + place.channel);
            UNROLLED_FOR(element, N) {
                sums[element] += addend[element];
            }
        }
        activate_compactly<T>(sums, activation);
        store(output.pixel<T>(place.image, place.y, place.x) + place.channel, sums);
    }
};
