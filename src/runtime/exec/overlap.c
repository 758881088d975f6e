/* Sorted extents of memory, and searches among them. */
#include "runtime/exec/overlap.h"

#include <stdlib.h>

static int by_address(const void *first, const void *second) {
    const sn_port_extent *a = first;
    const sn_port_extent *b = second;
    return (a->low > b->low) - (a->low < b->low);
}

bool sn_extents_list(sn_extents *extents, const sn_view *views, size_t first, size_t end,
                     size_t pair[2]) {
    sn_port_extent *items = extents->items;
    size_t count = 0;
    for (size_t port = first; port < end; port++) {
        if (views[port].size > 0) {
            items[count++] = (sn_port_extent){views[port].low, views[port].high, port};
        }
    }
    qsort(items, count, sizeof *items, by_address);
    bool overlaps = false;
    extents->count = SN_MIN(count, 1);
    for (size_t i = 1; i < count; i++) {
        sn_port_extent *last = &items[extents->count - 1];
        if (items[i].low >= last->high) {
            items[extents->count++] = items[i];
            continue;
        }
        if (!overlaps && pair != NULL) {
            pair[0] = SN_MIN(last->port, items[i].port);
            pair[1] = SN_MAX(last->port, items[i].port);
        }
        overlaps = true;
        last->high = SN_MAX(last->high, items[i].high);
    }
    return overlaps;
}

bool sn_extents_overlap(const sn_extents *extents, const sn_view *view) {
    /* Finds the first extent that ends above the view's start. */
    size_t low = 0;
    size_t high = extents->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (extents->items[middle].high <= view->low) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return view->size > 0 && low < extents->count && extents->items[low].low < view->high;
}
