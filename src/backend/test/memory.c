/* The test device's address space, pages and pinned memory. */
#include <string.h>
#include <sys/mman.h>

#include "backend/test/device.h"

/* NaN as any real type, and -1 as an index. */
#define POISON 0xff
#define INACCESSIBLE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct sn_pages {
    size_t size;
    char *address; /* NULL unless mapped */
};

static sn_test_region *regions;

sn_test_region *sn_test_find_region(const void *pointer) {
    for (sn_test_region *region = regions; region != NULL; region = region->next) {
        if ((uintptr_t)pointer - (uintptr_t)region->address < region->size) {
            return region;
        }
    }
    return NULL;
}

static size_t mapped_bytes(const sn_test_region *region, const char *start, size_t size) {
    size_t total = 0;
    for (size_t i = 0; i < region->mappings.count; i++) {
        const sn_pages *pages = region->mappings.items[i];
        const char *from = SN_MAX(start, pages->address);
        const char *to = SN_MIN(start + size, pages->address + pages->size);
        total += from < to ? (size_t)(to - from) : 0;
    }
    return total;
}

bool sn_test_reachable(const sn_test_device *device, const void *pointer, size_t size) {
    const sn_test_region *region = sn_test_find_region(pointer);
    if (region == NULL) {
        return false;
    }
    if (region->shadow == region->address) {
        return size <= region->size - (size_t)((const char *)pointer - region->address);
    }
    return region->device == device && mapped_bytes(region, pointer, size) == size;
}

static snug_status break_rule(sn_device *device, const char *rule) {
    pthread_mutex_lock(&sn_test_lock);
    snug_status status = sn_test_ruin(sn_test_device_of(device), rule);
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static snug_status add_region(sn_device *base, char *address, char *shadow, size_t size) {
    sn_test_device *device = sn_test_device_of(base);
    sn_test_region *region = sn_alloc(1, sizeof *region);
    if (region == NULL) {
        return sn_fail_host_memory();
    }
    pthread_mutex_lock(&sn_test_lock);
    *region = (sn_test_region){
        .device = device, .address = address, .shadow = shadow, .size = size, .next = regions};
    regions = region;
    device->counts.pinned_bytes += address == shadow ? size : 0;
    device->counts.reservations += address != shadow;
    pthread_mutex_unlock(&sn_test_lock);
    return SNUG_OK;
}

/* False if the region is still in use, and so must stay. */
static bool remove_region(sn_device *base, const void *address) {
    sn_test_device *device = sn_test_device_of(base);
    pthread_mutex_lock(&sn_test_lock);
    sn_test_region **link = &regions;
    while (*link != NULL && (*link)->address != address) {
        link = &(*link)->next;
    }
    sn_test_region *region = *link;
    bool unused = region != NULL && region->queued == 0 && region->mappings.count == 0;
    if (unused) {
        *link = region->next;
        device->counts.pinned_bytes -= region->address == region->shadow ? region->size : 0;
        device->counts.reservations -= region->address != region->shadow;
        sn_vector_release(&region->mappings);
        sn_free(region);
    } else {
        sn_test_ruin(device, "memory was freed that is unknown, mapped or under queued work");
    }
    pthread_mutex_unlock(&sn_test_lock);
    return unused;
}

/* A small integer followed by padding can look like an address and be redirected. A distance that
 * is a multiple of 4 GiB leaves the integer's own bytes as they were. */
static size_t shadow_distance(size_t size) {
    return sn_round_up(size, (size_t)1 << 32);
}

static void unmap_with_shadow(char *memory, size_t size) {
    munmap(memory, size);
    munmap(memory + shadow_distance(size), size);
}

static snug_status reserve(sn_device *device, size_t size, void **address) {
    if (size == 0 || size % device->granularity != 0) {
        return break_rule(device, "a reservation is not a multiple of the granularity");
    }
    size_t distance = shadow_distance(size);
    char *memory = mmap(NULL, distance + size, PROT_NONE, INACCESSIBLE, -1, 0);
    if (memory == MAP_FAILED) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot reserve %zu bytes of addresses", size);
    }
    if (distance > size) {
        munmap(memory + size, distance - size);
    }
    snug_status status = add_region(device, memory, memory + distance, size);
    if (status != SNUG_OK) {
        unmap_with_shadow(memory, size);
        return status;
    }
    *address = memory;
    return SNUG_OK;
}

static void unreserve(sn_device *device, void *address, size_t size) {
    if (remove_region(device, address)) {
        unmap_with_shadow(address, size);
    }
}

static bool take_bytes(sn_test_device *device, size_t size) {
    sn_test_counts *counts = &device->counts;
    pthread_mutex_lock(&sn_test_lock);
    bool doomed = device->pages_until_failure > 0 && --device->pages_until_failure == 0;
    bool taken = !doomed && counts->bytes + size <= device->memory_limit;
    if (taken) {
        counts->bytes += size;
        counts->peak_bytes = SN_MAX(counts->peak_bytes, counts->bytes);
        counts->handles++;
        counts->handles_created++;
    }
    pthread_mutex_unlock(&sn_test_lock);
    return taken;
}

static snug_status create_pages(sn_device *device, size_t size, sn_pages **result) {
    if (size == 0 || size % device->granularity != 0) {
        return break_rule(device, "pages are not a multiple of the granularity");
    }
    sn_pages *pages = sn_alloc(1, sizeof *pages);
    if (pages == NULL || !take_bytes(sn_test_device_of(device), size)) {
        sn_free(pages);
        return sn_fail(SNUG_OUT_OF_MEMORY, "the test device has no room for %zu bytes", size);
    }
    pages->size = size;
    *result = pages;
    return SNUG_OK;
}

static void destroy_pages(sn_device *base, sn_pages *pages) {
    sn_test_device *device = sn_test_device_of(base);
    pthread_mutex_lock(&sn_test_lock);
    if (pages->address != NULL) {
        sn_test_ruin(device, "pages were destroyed while mapped");
    } else {
        device->counts.bytes -= pages->size;
        device->counts.handles--;
        sn_free(pages);
    }
    pthread_mutex_unlock(&sn_test_lock);
}

static snug_status add_mapping(sn_device *device, char *address, size_t size, sn_pages *pages,
                               char **shadow) {
    sn_test_region *region = sn_test_find_region(address);
    size_t offset = region != NULL ? (size_t)(address - region->address) : 0;
    if (region == NULL || offset % device->granularity != 0 || size > region->size - offset ||
        size != pages->size || pages->address != NULL || mapped_bytes(region, address, size) > 0) {
        return sn_test_ruin(sn_test_device_of(device), "a mapping does not fit its reservation");
    }
    SN_TRY(sn_vector_push(&region->mappings, pages));
    pages->address = address;
    *shadow = region->shadow + offset;
    return SNUG_OK;
}

static snug_status map(sn_device *device, void *address, size_t size, sn_pages *pages) {
    char *shadow = NULL;
    pthread_mutex_lock(&sn_test_lock);
    snug_status status = add_mapping(device, address, size, pages, &shadow);
    pthread_mutex_unlock(&sn_test_lock);
    if (shadow == NULL) {
        return status;
    }
    if (mprotect(shadow, size, PROT_READ | PROT_WRITE) != 0) {
        return break_rule(device, "the host has no memory for a mapping");
    }
    memset(shadow, POISON, size);
    return SNUG_OK;
}

static bool remove_mapping(sn_test_region *region, const char *address, size_t size) {
    for (size_t i = 0; i < region->mappings.count; i++) {
        sn_pages *pages = region->mappings.items[i];
        if (pages->address == address && pages->size == size) {
            pages->address = NULL;
            region->mappings.items[i] = region->mappings.items[--region->mappings.count];
            return true;
        }
    }
    return false;
}

/* Other mappings of the region may be in use, as engines share the pieces of one. */
static bool is_under_work(const sn_test_region *region, const char *address, size_t size) {
    uintptr_t shadow = (uintptr_t)region->shadow + (size_t)(address - region->address);
    for (const sn_test_stream *stream = region->device->streams; stream; stream = stream->next) {
        for (const sn_test_work *work = stream->first; work != NULL; work = work->next) {
            for (size_t at = 0; at + sizeof(uintptr_t) <= work->size; at += sizeof(uintptr_t)) {
                uintptr_t word;
                memcpy(&word, work->arguments + at, sizeof word);
                if (word - shadow < size) {
                    return true;
                }
            }
        }
    }
    return false;
}

static void unmap(sn_device *base, void *address, size_t size) {
    sn_test_device *device = sn_test_device_of(base);
    pthread_mutex_lock(&sn_test_lock);
    sn_test_region *region = sn_test_find_region(address);
    if (region == NULL || !remove_mapping(region, address, size)) {
        sn_test_ruin(device, "an unmapped range is not one whole mapping");
    } else if (region->queued > 0 && is_under_work(region, address, size)) {
        sn_test_ruin(device, "memory was unmapped under queued work");
    } else {
        char *shadow = region->shadow + ((char *)address - region->address);
        if (mmap(shadow, size, PROT_NONE, INACCESSIBLE | MAP_FIXED, -1, 0) == MAP_FAILED) {
            sn_test_ruin(device, "the host could not undo a mapping");
        }
    }
    pthread_mutex_unlock(&sn_test_lock);
}

static snug_status allocate_pinned(sn_device *device, size_t size, void **result) {
    char *memory = sn_alloc_bytes(size);
    if (memory == NULL || add_region(device, memory, memory, size) != SNUG_OK) {
        sn_free(memory);
        return sn_fail_host_memory();
    }
    memset(memory, POISON, size);
    *result = memory;
    return SNUG_OK;
}

static void free_pinned(sn_device *device, void *memory) {
    if (remove_region(device, memory)) {
        sn_free(memory);
    }
}

static sn_place locate(sn_device *device, const void *pointer) {
    pthread_mutex_lock(&sn_test_lock);
    const sn_test_region *region = sn_test_find_region(pointer);
    sn_place place = SN_PLACE_PAGEABLE;
    if (region != NULL && region->address == region->shadow) {
        place = SN_PLACE_PINNED;
    } else if (region != NULL) {
        place = &region->device->base == device ? SN_PLACE_DEVICE : SN_PLACE_OTHER_DEVICE;
    }
    pthread_mutex_unlock(&sn_test_lock);
    return place;
}

static void limit_memory(sn_device *device, size_t bytes) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->memory_limit = bytes;
    pthread_mutex_unlock(&sn_test_lock);
}

static void need_headroom(sn_device *device, size_t bytes) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->headroom = bytes;
    pthread_mutex_unlock(&sn_test_lock);
}

snug_status sn_test_check_headroom(const sn_test_device *device) {
    if (device->headroom > 0 && device->counts.bytes + device->headroom > device->memory_limit) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "the test device has no room for a kernel");
    }
    return SNUG_OK;
}

static void fail_create_pages(sn_device *device, int nth) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->pages_until_failure = nth;
    pthread_mutex_unlock(&sn_test_lock);
}

void sn_test_add_memory(sn_test_backend *table) {
    table->backend.reserve = reserve;
    table->backend.unreserve = unreserve;
    table->backend.create_pages = create_pages;
    table->backend.destroy_pages = destroy_pages;
    table->backend.map = map;
    table->backend.unmap = unmap;
    table->backend.allocate_pinned = allocate_pinned;
    table->backend.free_pinned = free_pinned;
    table->backend.locate = locate;
    table->limit_memory = limit_memory;
    table->need_headroom = need_headroom;
    table->fail_create_pages = fail_create_pages;
}
