/* Streams and events. */
#include "backend/cuda/device/calls.h"

snug_status sn_cuda_create_stream(sn_device *device, snug_stream *stream) {
    CUstream created = NULL;
    SN_TRY(SN_DRIVER_ON(device, cuStreamCreate, &created, CU_STREAM_NON_BLOCKING));
    *stream = created;
    return SNUG_OK;
}

void sn_cuda_destroy_stream(sn_device *device, snug_stream stream) {
    if (stream != NULL) {
        SN_DRIVER_QUIETLY(device, cuStreamDestroy, stream);
    }
}

snug_status sn_cuda_wait_stream(sn_device *device, snug_stream stream) {
    return SN_DRIVER_ON(device, cuStreamSynchronize, stream);
}

bool sn_cuda_stream_done(sn_device *device, snug_stream stream) {
    sn_cuda_scope scope = sn_cuda_enter(device);
    CUresult result = sn_driver.cuStreamQuery(stream);
    sn_cuda_leave(scope);
    return result == CUDA_SUCCESS;
}

snug_status sn_cuda_create_event(sn_device *device, bool timed, sn_event **event) {
    CUevent created = NULL;
    SN_TRY(SN_DRIVER_ON(device, cuEventCreate, &created,
                        timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
    *event = (sn_event *)created;
    return SNUG_OK;
}

void sn_cuda_destroy_event(sn_device *device, sn_event *event) {
    if (event != NULL) {
        SN_DRIVER_QUIETLY(device, cuEventDestroy, (CUevent)event);
    }
}

snug_status sn_cuda_record_event(sn_device *device, sn_event *event, snug_stream stream) {
    return SN_DRIVER_ON(device, cuEventRecord, (CUevent)event, stream);
}

snug_status sn_cuda_order_after(sn_device *device, snug_stream stream, sn_event *event) {
    return SN_DRIVER_ON(device, cuStreamWaitEvent, stream, (CUevent)event, 0);
}

snug_status sn_cuda_wait_event(sn_device *device, sn_event *event) {
    return SN_DRIVER_ON(device, cuEventSynchronize, (CUevent)event);
}

/* Work that failed is over too. The next call that can report the failure does. */
bool sn_cuda_event_done(sn_device *device, sn_event *event) {
    sn_cuda_scope scope = sn_cuda_enter(device);
    CUresult result = sn_driver.cuEventQuery((CUevent)event);
    sn_cuda_leave(scope);
    return result != CUDA_ERROR_NOT_READY;
}

snug_status sn_cuda_elapsed(sn_device *device, sn_event *start, sn_event *end,
                            double *microseconds) {
    float milliseconds = 0;
    SN_TRY(SN_DRIVER_ON(device, cuEventElapsedTime, &milliseconds, (CUevent)start, (CUevent)end));
    *microseconds = 1000.0 * milliseconds;
    return SNUG_OK;
}

/* The legacy stream is unusable, and says so, while a stream that it waits for is captured. */
bool sn_cuda_is_captured(sn_device *device, snug_stream stream) {
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    sn_cuda_scope scope = sn_cuda_enter(device);
    CUresult result = sn_driver.cuStreamIsCapturing(stream, &state);
    sn_cuda_leave(scope);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || state != CU_STREAM_CAPTURE_STATUS_NONE;
}
