/* Borrows the calling thread for calls into the driver. */
#include "backend/cuda/device/calls.h"
#include "backend/cuda/device/launch.h"

static _Thread_local const sn_cuda_device *current;
static _Thread_local sn_cuda_scope lasting_scope;

/* The relaxed mode lets this thread allocate and wait while the application captures a stream. */
sn_cuda_scope sn_cuda_enter(const sn_device *device) {
    sn_cuda_scope scope = {.outer = current, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    scope.pushed = current != sn_cuda(device) &&
                   sn_driver.cuCtxPushCurrent(sn_cuda(device)->context) == CUDA_SUCCESS;
    if (scope.pushed) {
        sn_driver.cuThreadExchangeStreamCaptureMode(&scope.mode);
    }
    current = sn_cuda(device);
    return scope;
}

void sn_cuda_leave(sn_cuda_scope scope) {
    if (scope.pushed) {
        CUcontext context = NULL;
        sn_driver.cuThreadExchangeStreamCaptureMode(&scope.mode);
        sn_driver.cuCtxPopCurrent(&context);
    }
    current = scope.outer;
}

void sn_cuda_begin_calls(sn_device *device) {
    lasting_scope = sn_cuda_enter(device);
}

void sn_cuda_end_calls(sn_device *device) {
    (void)device;
    sn_cuda_leave(lasting_scope);
}

const sn_cuda_device *sn_cuda_current_device(void) {
    return current;
}

uint64_t sn_cuda_current_serial(void) {
    return current != NULL ? current->serial : 0;
}
