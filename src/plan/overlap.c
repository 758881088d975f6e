/* The overlap checker: sweeps through time with the list of blocks that are alive. */
#include <stdlib.h>

#include "plan/placement.h"

static int earlier_first(const void *left, const void *right) {
    const sn_block *a = left;
    const sn_block *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* The living blocks are kept at the front of `sorted`, in the room that the sweep has passed. */
static snug_status sweep(sn_block *sorted, size_t count) {
    size_t alive = 0;
    for (size_t next = 0; next < count; next++) {
        const sn_block block = sorted[next];
        for (size_t i = 0; i < alive;) {
            const sn_block *other = &sorted[i];
            if (other->last < block.first) {
                sorted[i] = sorted[--alive];
            } else if (other->offset < block.offset + block.size &&
                       block.offset < other->offset + other->size) {
                return sn_fail(SNUG_INTERNAL_ERROR, "buffers at %zu and %zu overlap in step %d",
                               other->offset, block.offset, block.first);
            } else {
                i++;
            }
        }
        sorted[alive++] = block;
    }
    return SNUG_OK;
}

snug_status sn_blocks_check(const sn_block *blocks, size_t count) {
    sn_block *sorted = sn_alloc(count, sizeof *sorted);
    if (sorted == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        sorted[i] = blocks[i];
    }
    qsort(sorted, count, sizeof *sorted, earlier_first);
    snug_status status = sweep(sorted, count);
    sn_free(sorted);
    return status;
}
