/* Virtual memory, pinned memory and copies. */
#include "base/memory.h"
#include "backend/cuda/device/calls.h"

struct sn_pages {
    CUmemGenericAllocationHandle handle;
};

static CUmemAllocationProp page_properties(const sn_device *device) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal},
    };
}

snug_status sn_cuda_find_granularity(sn_device *device) {
    const CUmemAllocationProp properties = page_properties(device);
    return SN_DRIVER_ON(device, cuMemGetAllocationGranularity, &device->granularity, &properties,
                        CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

snug_status sn_cuda_reserve(sn_device *device, size_t size, void **address) {
    CUdeviceptr start = 0;
    SN_TRY_IN(SN_DRIVER_ON(device, cuMemAddressReserve, &start, size, 0, 0, 0),
              "reserving %zu bytes of addresses", size);
    *address = (void *)start; /* NOLINT(performance-no-int-to-ptr): the driver's type */
    return SNUG_OK;
}

void sn_cuda_unreserve(sn_device *device, void *address, size_t size) {
    SN_DRIVER_QUIETLY(device, cuMemAddressFree, (CUdeviceptr)address, size);
}

snug_status sn_cuda_create_pages(sn_device *device, size_t size, sn_pages **pages) {
    sn_pages *created = sn_alloc(1, sizeof *created);
    if (created == NULL) {
        return sn_fail_host_memory();
    }
    const CUmemAllocationProp properties = page_properties(device);
    snug_status status = SN_DRIVER_ON(device, cuMemCreate, &created->handle, size, &properties, 0);
    if (status != SNUG_OK) {
        sn_prefix_message("taking %zu bytes of GPU memory", size);
        sn_free(created);
        return status;
    }
    *pages = created;
    return SNUG_OK;
}

void sn_cuda_destroy_pages(sn_device *device, sn_pages *pages) {
    if (pages != NULL) {
        SN_DRIVER_QUIETLY(device, cuMemRelease, pages->handle);
    }
    sn_free(pages);
}

snug_status sn_cuda_map(sn_device *device, void *address, size_t size, sn_pages *pages) {
    const CUmemAccessDesc access = {
        .location = page_properties(device).location,
        .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    SN_TRY(SN_DRIVER_ON(device, cuMemMap, (CUdeviceptr)address, size, 0, pages->handle, 0));
    snug_status status =
        SN_DRIVER_ON(device, cuMemSetAccess, (CUdeviceptr)address, size, &access, 1);
    if (status != SNUG_OK) {
        sn_cuda_unmap(device, address, size);
    }
    return status;
}

void sn_cuda_unmap(sn_device *device, void *address, size_t size) {
    SN_DRIVER_QUIETLY(device, cuMemUnmap, (CUdeviceptr)address, size);
}

snug_status sn_cuda_allocate_pinned(sn_device *device, size_t size, void **memory) {
    SN_TRY_IN(SN_DRIVER_ON(device, cuMemHostAlloc, memory, SN_MAX(size, 1),
                           CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
              "pinning %zu bytes of host memory", size);
    return SNUG_OK;
}

void sn_cuda_free_pinned(sn_device *device, void *memory) {
    if (memory != NULL) {
        SN_DRIVER_QUIETLY(device, cuMemFreeHost, memory);
    }
}

sn_place sn_cuda_locate(sn_device *device, const void *pointer) {
    CUpointer_attribute questions[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    };
    unsigned type = 0;
    int ordinal = 0;
    unsigned is_managed = 0;
    CUdeviceptr on_device = 0;
    void *answers[] = {&type, &ordinal, &is_managed, &on_device};
    SN_DRIVER_QUIETLY(device, cuPointerGetAttributes, SN_COUNT_OF(questions), questions, answers,
                      (CUdeviceptr)pointer);
    if (is_managed != 0) {
        return SN_PLACE_DEVICE;
    }
    if (type == CU_MEMORYTYPE_DEVICE) {
        return ordinal == device->ordinal ? SN_PLACE_DEVICE : SN_PLACE_OTHER_DEVICE;
    }
    bool is_pinned = type == CU_MEMORYTYPE_HOST && on_device == (CUdeviceptr)pointer;
    return is_pinned ? SN_PLACE_PINNED : SN_PLACE_PAGEABLE;
}

snug_status sn_cuda_copy(sn_device *device, snug_stream stream, void *to, const void *from,
                         size_t size) {
    if (size == 0) {
        return SNUG_OK;
    }
    return SN_DRIVER_ON(device, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}
