/* Streams, events, and CUDA graphs. */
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

snug_status sn_cuda_begin_capture(sn_device *device, snug_stream stream) {
    pthread_mutex_lock(&sn_cuda(device)->capturing);
    snug_status status =
        SN_DRIVER_ON(device, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (status != SNUG_OK) {
        pthread_mutex_unlock(&sn_cuda(device)->capturing);
    }
    return status;
}

snug_status sn_cuda_end_capture(sn_device *device, snug_stream stream, sn_replay **replay) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    snug_status status = SN_DRIVER_ON(device, cuStreamEndCapture, stream, &graph);
    pthread_mutex_unlock(&sn_cuda(device)->capturing);
    if (status == SNUG_OK) {
        status = SN_DRIVER_ON(device, cuGraphInstantiateWithFlags, &executable, graph, 0);
    }
    if (graph != NULL) {
        SN_DRIVER_QUIETLY(device, cuGraphDestroy, graph);
    }
    *replay = status == SNUG_OK ? (sn_replay *)executable : NULL;
    return status;
}

/* A point is a node. Where a library leaves several loose ends, an empty node joins them. */
snug_status sn_cuda_capture_point(sn_device *device, snug_stream stream, sn_point **point) {
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = NULL;
    const CUgraphNode *ends = NULL;
    const CUgraphEdgeData *edges = NULL;
    size_t count = 0;
    SN_TRY(SN_DRIVER_ON(device, cuStreamGetCaptureInfo_v3, stream, &state, NULL, &graph, &ends,
                        &edges, &count));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        return sn_fail(SNUG_DEVICE_ERROR, "the capture was broken off");
    }
    CUgraphNode node = count == 1 ? ends[0] : NULL;
    if (node == NULL) {
        SN_TRY(SN_DRIVER_ON(device, cuGraphAddEmptyNode, &node, graph, ends, count));
    }
    *point = (sn_point *)node;
    return count == 1 ? SNUG_OK : sn_cuda_capture_after(device, stream, point, 1);
}

snug_status sn_cuda_capture_after(sn_device *device, snug_stream stream, sn_point **points,
                                  size_t count) {
    return SN_DRIVER_ON(device, cuStreamUpdateCaptureDependencies_v2, stream, (CUgraphNode *)points,
                        NULL, count, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

snug_status sn_cuda_replay(sn_device *device, sn_replay *replay, snug_stream stream) {
    return SN_DRIVER_ON(device, cuGraphLaunch, (CUgraphExec)replay, stream);
}

void sn_cuda_destroy_replay(sn_device *device, sn_replay *replay) {
    if (replay != NULL) {
        SN_DRIVER_QUIETLY(device, cuGraphExecDestroy, (CUgraphExec)replay);
    }
}
