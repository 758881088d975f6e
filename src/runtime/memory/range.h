/* A reserved range of device addresses, backed from its start by a stack of page handles. */
#pragma once

#include "backend/backend.h"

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

SNUG_MUST_CHECK snug_status sn_range_open(sn_device *device, sn_range *range, size_t size);

/* Backs the first `size` bytes, with one more handle at most. */
SNUG_MUST_CHECK snug_status sn_range_grow(sn_device *device, sn_range *range, size_t size);

/* Drops handles until at most `size` bytes are backed. No work may be using the range. */
void sn_range_shrink(sn_device *device, sn_range *range, size_t size);

void sn_range_close(sn_device *device, sn_range *range);
