/* NVTX ranges, which Nsight shows in the domain "Snug". Without a profiler they cost a few
 * nanoseconds. */
#include <nvtx3/nvToolsExt.h>

#include "backend/cuda/device/calls.h"

static nvtxDomainHandle_t domain;

static void create_domain(void) {
    domain = nvtxDomainCreateA("Snug");
}

void sn_cuda_begin_range(sn_device *device, const char *name) {
    (void)device;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    const nvtxEventAttributes_t attributes = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = name,
    };
    nvtxDomainRangePushEx(domain, &attributes);
}

void sn_cuda_end_range(sn_device *device) {
    (void)device;
    nvtxDomainRangePop(domain);
}
