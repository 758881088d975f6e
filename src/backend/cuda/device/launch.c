/* Launches kernels through the driver, which costs the host less than the CUDA runtime does. */
#include "backend/cuda/device/launch.h"

#include "backend/cuda/device/graphs.h"

snug_status sn_cuda_launch(const sn_cuda_launch_config *config, snug_stream stream) {
    if (sn_cuda_is_building_graph()) {
        return sn_cuda_add_kernel_node(config);
    }
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (config->overlaps) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (config->is_clustered) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attributes[count++].value =
            (CUlaunchAttributeValue){.clusterDim = {1, config->blocks[1], 1}};
    }
    const CUlaunchConfig launch = {
        .gridDimX = config->blocks[0],
        .gridDimY = config->blocks[1],
        .gridDimZ = config->blocks[2],
        .blockDimX = config->threads[0],
        .blockDimY = config->threads[1],
        .blockDimZ = config->threads[2],
        .sharedMemBytes = config->shared_bytes,
        .hStream = stream,
        .attrs = attributes,
        .numAttrs = count,
    };
    return SN_DRIVER(cuLaunchKernelEx, &launch, config->function, config->arguments, NULL);
}

void sn_cuda_apply_limits(int *multiprocessors, int *shared_bytes) {
    const sn_cuda_device *device = sn_cuda_current_device();
    if (device != NULL) {
        *multiprocessors = SN_MIN(*multiprocessors, device->multiprocessors);
        *shared_bytes = SN_MIN(*shared_bytes, device->shared_memory_limit);
    }
}
