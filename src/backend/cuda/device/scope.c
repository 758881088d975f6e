/* Borrows the calling thread for a call into the driver. */
#include "backend/cuda/device/device.h"

/* The relaxed mode lets this thread allocate and wait while another one captures. */
sn_cuda_scope sn_cuda_enter(const sn_device *device) {
    sn_cuda_scope scope = {.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    scope.pushed = sn_driver.cuCtxPushCurrent(sn_cuda(device)->context) == CUDA_SUCCESS;
    if (scope.pushed) {
        sn_driver.cuThreadExchangeStreamCaptureMode(&scope.mode);
    }
    return scope;
}

void sn_cuda_leave(sn_cuda_scope scope) {
    if (scope.pushed) {
        CUcontext context = NULL;
        sn_driver.cuThreadExchangeStreamCaptureMode(&scope.mode);
        sn_driver.cuCtxPopCurrent(&context);
    }
}
