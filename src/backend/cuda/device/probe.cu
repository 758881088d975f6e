/* The kernel that a GPU must run before it counts as open. */
#include "backend/cuda/common/launch.cuh"
#include "backend/cuda/device/probe.h"

namespace {

__global__ void empty_kernel(int) {
}

} // namespace

snug_status sn_cuda_probe(snug_stream stream, sn_cuda_code *code) {
    SN_TRY(launch(empty_kernel, {dim3(1), dim3(1)}, stream, 0));
    cudaFuncAttributes attributes;
    cudaError_t error = cudaFuncGetAttributes(&attributes, empty_kernel);
    if (error != cudaSuccess) {
        return sn_fail(SNUG_DEVICE_ERROR, "%s", cudaGetErrorString(error));
    }
    *code = {attributes.ptxVersion, current_chip().has_warpgroups};
    return SNUG_OK;
}
