/* Maps and unmaps the pages behind a reserved range. */
#include "runtime/memory/range.h"

snug_status sn_range_open(sn_device *device, sn_range *range, size_t size) {
    void *base = NULL;
    SN_TRY(device->backend->reserve(device, size, &base));
    range->base = base;
    range->reserved = size;
    return SNUG_OK;
}

snug_status sn_range_grow(sn_device *device, sn_range *range, size_t size) {
    if (size <= range->mapped) {
        return SNUG_OK;
    }
    sn_extent extent = {.size = size - range->mapped};
    SN_TRY(sn_vector_reserve(&range->extents, range->extents.count + 1));
    SN_TRY(device->backend->create_pages(device, extent.size, &extent.pages));
    snug_status status =
        device->backend->map(device, range->base + range->mapped, extent.size, extent.pages);
    if (status != SNUG_OK) {
        device->backend->destroy_pages(device, extent.pages);
        return status;
    }
    range->extents.items[range->extents.count++] = extent;
    range->mapped = size;
    return SNUG_OK;
}

void sn_range_shrink(sn_device *device, sn_range *range, size_t size) {
    while (range->mapped > size) {
        sn_extent extent = range->extents.items[--range->extents.count];
        range->mapped -= extent.size;
        device->backend->unmap(device, range->base + range->mapped, extent.size);
        device->backend->destroy_pages(device, extent.pages);
    }
}

void sn_range_close(sn_device *device, sn_range *range) {
    sn_range_shrink(device, range, 0);
    if (range->base != NULL) {
        device->backend->unreserve(device, range->base, range->reserved);
    }
    sn_vector_release(&range->extents);
    *range = (sn_range){0};
}
