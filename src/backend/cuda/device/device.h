/* An open GPU, as the files of the CUDA back end see it. For C only.
 *
 * The device's primary context is current, and the thread's capture mode relaxed, during every call
 * of a kernel class but `accepts`, `arrange` and `release_step`, and during copy_tensor,
 * launch_elements and finish_kernels. Only a thread that the back end starts itself needs
 * sn_cuda_enter. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "backend/backend.h"
#include "backend/cuda/device/driver.h"

typedef struct sn_cuda_device {
    sn_device base;
    CUdevice handle;
    CUcontext context;
    int real_capability; /* 75, 80, 90, ... */

    /* These three are lower than the hardware's while it imitates another card. */
    int capability;
    int multiprocessors;
    int shared_memory_limit; /* the most bytes that a block may opt in to */

    int l2_size;
    char *cache_dir; /* NULL: keep nothing on disk */

    void (*warn)(void *user, const char *message); /* may be NULL */
    void *warn_user;
    atomic_uint warned; /* a bit for each sn_cuda_warning that has been given */

    uint64_t serial; /* see sn_cuda_current_serial */

    /* The share of the multiprocessors for confined streams, made when the first is. */
    pthread_mutex_t partitioning; /* guards the writing of the next three */
    bool has_tried_partition;
    int partition_size;
    _Atomic(CUgreenCtx) partition;

    atomic_uint request_launches; /* tells the tuner that it has not had the GPU to itself */

    struct sn_cuda_libraries *libraries; /* handles, plans and tuning results */
} sn_cuda_device;

static inline sn_cuda_device *sn_cuda(const sn_device *device) {
    return (sn_cuda_device *)device;
}

/* True if a kernel's products of floats must do without tensor cores. */
static inline bool sn_cuda_is_strict(const sn_kernel *kernel, snug_dtype dtype) {
    return dtype == SNUG_FLOAT32 &&
           (kernel->precision == SNUG_PRECISION_FP32 || !kernel->device->has_tf32);
}

/* The ways in which a device can be slower than it should be. */
typedef enum sn_cuda_warning {
    SN_CUDA_WARN_OF_ARCHITECTURE,
    SN_CUDA_WARN_OF_NVRTC,
    SN_CUDA_WARN_OF_CUBLAS,
    SN_CUDA_WARN_OF_CUDNN,
    SN_CUDA_WARN_OF_REFERENCE,
    SN_CUDA_WARN_OF_PARTITION,
} sn_cuda_warning;

/* Tells the user of `consequence`, with this thread's message as its cause, once for each kind.
 * Only for a thread that has called Snug, or that runs a request. */
void sn_cuda_warn(sn_cuda_device *device, sn_cuda_warning kind, const char *consequence);

/* What sn_cuda_leave restores. */
typedef struct sn_cuda_scope {
    const sn_cuda_device *outer;
    bool pushed;
    CUstreamCaptureMode mode;
} sn_cuda_scope;

/* Makes the device's context current. If that fails, so does the next call, which reports it. */
sn_cuda_scope sn_cuda_enter(const sn_device *device);
void sn_cuda_leave(sn_cuda_scope scope);

/* That of the innermost scope, or NULL. */
const sn_cuda_device *sn_cuda_current_device(void);

/* The class as it was declared: kernel->kind is a wrapper that enters the context. */
const sn_kernel_class *sn_cuda_class_of(const sn_kernel *kernel);
