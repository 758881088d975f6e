/* The CPU device, and the parts from which its table of calls is put together. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/bfloat/gemm.h"
#include "backend/cpu/vector/routines.h"

typedef struct sn_cpu_device {
    sn_device base;
    struct dnnl_engine *engine;
    const sn_routines *routines;
    const sn_bfloat_routines *bfloat;     /* NULL if the processor has no bf16 GEMMs */
    const struct sn_byte_routines *bytes; /* NULL without has_int8 */
} sn_cpu_device;

static inline const sn_cpu_device *sn_cpu(const sn_device *device) {
    return (const sn_cpu_device *)device;
}

size_t sn_cpu_granularity(void);
size_t sn_cpu_capacity(void);
snug_status sn_cpu_reserve(sn_device *device, size_t size, void **address);
void sn_cpu_unreserve(sn_device *device, void *address, size_t size);
snug_status sn_cpu_create_pages(sn_device *device, size_t size, sn_pages **pages);
void sn_cpu_destroy_pages(sn_device *device, sn_pages *pages);
snug_status sn_cpu_map(sn_device *device, void *address, size_t size, sn_pages *pages);
void sn_cpu_unmap(sn_device *device, void *address, size_t size);

extern const sn_kernel_class *const sn_cpu_kernels[];
