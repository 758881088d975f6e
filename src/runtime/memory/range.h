/* A reserved range of device addresses, backed from its start by a stack of page handles. */
#pragma once

#include <stdatomic.h>

#include "backend/backend.h"

/* A device, and how much mapping it has been asked for. */
typedef struct sn_mapper {
    sn_device *device;
    atomic_uint_fast64_t mappings;
    atomic_uint_fast64_t microseconds; /* unmapping included */
} sn_mapper;

/* Backs reserved addresses with one new handle. */
SNUG_MUST_CHECK snug_status sn_map_pages(sn_mapper *mapper, char *address, size_t size,
                                         sn_pages **pages);
void sn_unmap_pages(sn_mapper *mapper, char *address, size_t size, sn_pages *pages);

typedef struct sn_extent {
    sn_pages *pages;
    size_t size;
} sn_extent;

/* Zero is a closed range. Sizes are multiples of the device's granularity. */
typedef struct sn_range {
    char *base;
    size_t reserved;
    size_t mapped;
    SN_VECTOR(sn_extent) extents;
} sn_range;

SNUG_MUST_CHECK snug_status sn_range_open(sn_mapper *mapper, sn_range *range, size_t size);

/* Backs the first `size` bytes, with one more handle at most. */
SNUG_MUST_CHECK snug_status sn_range_grow(sn_mapper *mapper, sn_range *range, size_t size);

/* Drops handles until at most `size` bytes are backed. No work may be using the range. */
void sn_range_shrink(sn_mapper *mapper, sn_range *range, size_t size);

void sn_range_close(sn_mapper *mapper, sn_range *range);
