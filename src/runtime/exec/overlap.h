/* Finds overlaps among a request's tensors, by sorting their extents. */
#pragma once

#include "runtime/memory/view.h"

typedef struct sn_port_extent {
    uintptr_t low;
    uintptr_t high;
    size_t port;
} sn_port_extent;

/* The non-empty tensors among some ports, in order of address. `items` has room for all of them. */
typedef struct sn_extents {
    sn_port_extent *items;
    size_t count;
} sn_extents;

/* Lists the ports from `first` up to `end`, and joins the extents that overlap. Returns true if any
 * did, and then gives two such ports in `pair`, unless that is NULL. */
bool sn_extents_list(sn_extents *extents, const sn_view *views, size_t first, size_t end,
                     size_t pair[2]);

bool sn_extents_overlap(const sn_extents *extents, const sn_view *view);
