/* How requests share the multiprocessors. A confined stream belongs to a green context: a share of
 * the multiprocessors that has the primary context's memory and kernels. */
#include "backend/cuda/device/graphs.h"

/* The share is rounded down to whole groups of this many, which clusters need. */
#define MULTIPROCESSORS_PER_GROUP 8
#define CONFINED_PERCENT 80

static _Thread_local bool crowded;

static snug_status create_partition(sn_cuda_device *device) {
    CUdevResource whole;
    SN_TRY(SN_DRIVER(cuDeviceGetDevResource, device->handle, &whole, CU_DEV_RESOURCE_TYPE_SM));
    unsigned wanted = whole.sm.smCount * CONFINED_PERCENT / 100;
    wanted -= wanted % MULTIPROCESSORS_PER_GROUP;
    CUdevResource share;
    unsigned count = 1;
    SN_TRY(SN_DRIVER(cuDevSmResourceSplitByCount, &share, &count, &whole, NULL, 0, wanted));
    if (count == 0 || share.sm.smCount >= whole.sm.smCount) {
        return sn_fail(SNUG_UNSUPPORTED, "its %u multiprocessors do not divide", whole.sm.smCount);
    }
    CUdevResourceDesc description = NULL;
    CUgreenCtx partition = NULL;
    SN_TRY(SN_DRIVER(cuDevResourceGenerateDesc, &description, &share, 1));
    SN_TRY(SN_DRIVER(cuGreenCtxCreate, &partition, description, device->handle,
                     CU_GREEN_CTX_DEFAULT_STREAM));
    device->partition_size = (int)share.sm.smCount;
    device->partition = partition;
    return SNUG_OK;
}

static snug_status create_confined(sn_cuda_device *device, CUstream *stream) {
    pthread_mutex_lock(&device->partitioning);
    bool failed = !device->has_tried_partition && create_partition(device) != SNUG_OK;
    device->has_tried_partition = true;
    pthread_mutex_unlock(&device->partitioning);
    if (failed) {
        sn_cuda_warn(device, SN_CUDA_WARN_OF_PARTITION,
                     "the GPU cannot be partitioned, so large requests will delay small ones");
    }
    if (device->partition == NULL) {
        return SN_DRIVER(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
    }
    return SN_DRIVER(cuGreenCtxStreamCreate, stream, device->partition, CU_STREAM_NON_BLOCKING, 0);
}

static snug_status create_urgent(CUstream *stream) {
    int lowest = 0;
    int highest = 0;
    SN_TRY(SN_DRIVER(cuCtxGetStreamPriorityRange, &lowest, &highest));
    return SN_DRIVER(cuStreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING, highest);
}

snug_status sn_cuda_create_stream_of_kind(sn_device *device, sn_stream_kind kind,
                                          snug_stream *stream) {
    if (kind == SN_STREAM_PLAIN) {
        return sn_cuda_create_stream(device, stream);
    }
    CUstream created = NULL;
    sn_cuda_scope scope = sn_cuda_enter(device);
    snug_status status = kind == SN_STREAM_URGENT ? create_urgent(&created)
                                                  : create_confined(sn_cuda(device), &created);
    sn_cuda_leave(scope);
    *stream = created;
    return status;
}

int sn_cuda_multiprocessors_of(snug_stream stream) {
    const sn_cuda_device *device = sn_cuda_current_device();
    CUgreenCtx context = NULL;
    bool is_confined = device->partition != NULL && stream != NULL &&
                       sn_driver.cuStreamGetGreenCtx(stream, &context) == CUDA_SUCCESS &&
                       context == device->partition;
    return is_confined ? SN_MIN(device->partition_size, device->multiprocessors)
                       : device->multiprocessors;
}

void sn_cuda_set_crowded(sn_device *device, bool is_crowded) {
    (void)device;
    crowded = is_crowded;
}

/* A graph outlasts the crowd. */
bool sn_cuda_is_crowded(void) {
    return crowded && !sn_cuda_is_building_graph();
}
