/* Reserved addresses and the pages behind them, by mmap.
 *
 * A mapping's content starts undefined, so an sn_pages is only a claim: memory is taken from the
 * system by `map` and given back by `unmap`. */
#include <sys/mman.h>
#include <unistd.h>

#include "backend/cpu/device.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define LEAST_GRANULARITY ((size_t)64 << 10)
#define RESERVED_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct sn_pages {
    size_t size;
};

size_t sn_cpu_granularity(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return SN_MAX(page, LEAST_GRANULARITY);
}

size_t sn_cpu_capacity(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

/* Ranges start on a huge page, so that as much of them as possible can be made of huge pages. */
snug_status sn_cpu_reserve(sn_device *device, size_t size, void **address) {
    (void)device;
    size_t padded = 0;
    char *range = MAP_FAILED;
    if (sn_add_size(size, HUGE_PAGE, &padded)) {
        range = mmap(NULL, padded, PROT_NONE, RESERVED_FLAGS, -1, 0);
    }
    if (range == MAP_FAILED) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot reserve %zu bytes of address space", size);
    }
    size_t head = (HUGE_PAGE - (uintptr_t)range % HUGE_PAGE) % HUGE_PAGE;
    if (head > 0) {
        munmap(range, head);
    }
    munmap(range + head + size, HUGE_PAGE - head);
    *address = range + head;
    return SNUG_OK;
}

void sn_cpu_unreserve(sn_device *device, void *address, size_t size) {
    (void)device;
    munmap(address, size);
}

snug_status sn_cpu_create_pages(sn_device *device, size_t size, sn_pages **pages) {
    if (size > device->capacity) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "%zu bytes are needed, but the machine has %zu", size,
                       device->capacity);
    }
    *pages = sn_alloc(1, sizeof **pages);
    if (*pages == NULL) {
        return sn_fail_host_memory();
    }
    (*pages)->size = size;
    return SNUG_OK;
}

void sn_cpu_destroy_pages(sn_device *device, sn_pages *pages) {
    (void)device;
    sn_free(pages);
}

snug_status sn_cpu_map(sn_device *device, void *address, size_t size, sn_pages *pages) {
    (void)device;
    (void)pages;
    if (mprotect(address, size, PROT_READ | PROT_WRITE) != 0) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot map %zu bytes of host memory", size);
    }
    /* A hint, followed only where a whole huge page lies in mapped memory. */
    madvise(address, size, MADV_HUGEPAGE);
    return SNUG_OK;
}

void sn_cpu_unmap(sn_device *device, void *address, size_t size) {
    (void)device;
    if (mmap(address, size, PROT_NONE, RESERVED_FLAGS | MAP_FIXED, -1, 0) == MAP_FAILED) {
        /* Splitting the range would pass the process's limit on mappings. */
        madvise(address, size, MADV_DONTNEED);
    }
}
