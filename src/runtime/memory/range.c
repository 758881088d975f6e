/* Maps and unmaps the pages behind a reserved range. */
#include "runtime/memory/range.h"

#include "base/thread.h"

snug_status sn_map_pages(sn_mapper *mapper, char *address, size_t size, sn_pages **result) {
    sn_device *device = mapper->device;
    int64_t start = sn_now_microseconds();
    sn_pages *pages = NULL;
    SN_TRY(device->backend->create_pages(device, size, &pages));
    snug_status status = device->backend->map(device, address, size, pages);
    if (status != SNUG_OK) {
        device->backend->destroy_pages(device, pages);
        return status;
    }
    mapper->mappings++;
    mapper->microseconds += (uint64_t)(sn_now_microseconds() - start);
    *result = pages;
    return SNUG_OK;
}

void sn_unmap_pages(sn_mapper *mapper, char *address, size_t size, sn_pages *pages) {
    sn_device *device = mapper->device;
    int64_t start = sn_now_microseconds();
    device->backend->unmap(device, address, size);
    device->backend->destroy_pages(device, pages);
    mapper->microseconds += (uint64_t)(sn_now_microseconds() - start);
}

snug_status sn_range_open(sn_mapper *mapper, sn_range *range, size_t size) {
    void *base = NULL;
    SN_TRY(mapper->device->backend->reserve(mapper->device, size, &base));
    range->base = base;
    range->reserved = size;
    return SNUG_OK;
}

snug_status sn_range_grow(sn_mapper *mapper, sn_range *range, size_t size) {
    if (size <= range->mapped) {
        return SNUG_OK;
    }
    sn_extent extent = {.size = size - range->mapped};
    SN_TRY(sn_vector_reserve(&range->extents, range->extents.count + 1));
    SN_TRY(sn_map_pages(mapper, range->base + range->mapped, extent.size, &extent.pages));
    range->extents.items[range->extents.count++] = extent;
    range->mapped = size;
    return SNUG_OK;
}

void sn_range_shrink(sn_mapper *mapper, sn_range *range, size_t size) {
    while (range->mapped > size) {
        sn_extent extent = range->extents.items[--range->extents.count];
        range->mapped -= extent.size;
        sn_unmap_pages(mapper, range->base + range->mapped, extent.size, extent.pages);
    }
}

void sn_range_close(sn_mapper *mapper, sn_range *range) {
    sn_range_shrink(mapper, range, 0);
    if (range->base != NULL) {
        mapper->device->backend->unreserve(mapper->device, range->base, range->reserved);
    }
    sn_vector_release(&range->extents);
    *range = (sn_range){0};
}
