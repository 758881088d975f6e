/* The quick placement, and the measures of a set of blocks. */
#include "plan/placement.h"

#include <stdlib.h>

typedef struct interval {
    size_t begin;
    size_t end;
} interval;

/* Finds the placed blocks that are alive within a span of time. `by_start` is read as a binary
 * tree with its root in the middle, and `latest` has each subtree's latest placed end. */
typedef struct timeline {
    sn_block **by_start;
    int32_t *latest;
    bool *placed;
    interval *found;
    size_t found_count;
} timeline;

snug_status sn_blocks_live(const sn_block *blocks, size_t count, size_t *live) {
    int32_t end = 0;
    for (size_t i = 0; i < count; i++) {
        end = SN_MAX(end, blocks[i].last);
    }
    size_t *change = sn_alloc((size_t)end + 2, sizeof *change);
    if (change == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        change[blocks[i].first] += blocks[i].size;
        change[(size_t)blocks[i].last + 1] -= blocks[i].size;
    }
    size_t alive = 0;
    *live = 0;
    for (size_t time = 0; time <= (size_t)end; time++) {
        alive += change[time];
        *live = SN_MAX(*live, alive);
    }
    sn_free(change);
    return SNUG_OK;
}

size_t sn_blocks_extent(const sn_block *blocks, size_t count) {
    size_t extent = 0;
    for (size_t i = 0; i < count; i++) {
        extent = SN_MAX(extent, blocks[i].offset + blocks[i].size);
    }
    return extent;
}

static int compare_starts(const void *left, const void *right) {
    const sn_block *a = *(sn_block *const *)left;
    const sn_block *b = *(sn_block *const *)right;
    return a->first != b->first ? (a->first < b->first ? -1 : 1) : (a > b) - (a < b);
}

/* Fixed blocks, then the largest; the items point into `by_start`. */
static int compare_priorities(const void *left, const void *right) {
    sn_block *const *a = *(sn_block * *const *)left;
    sn_block *const *b = *(sn_block * *const *)right;
    if ((*a)->fixed != (*b)->fixed) {
        return (*a)->fixed ? -1 : 1;
    }
    return (*a)->size != (*b)->size ? ((*a)->size > (*b)->size ? -1 : 1) : (a > b) - (a < b);
}

static int compare_intervals(const void *left, const void *right) {
    const interval *a = left;
    const interval *b = right;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static void find_neighbours(timeline *line, size_t low, size_t high, const sn_block *block) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (line->latest[middle] < block->first) {
            return;
        }
        find_neighbours(line, low, middle, block);
        const sn_block *other = line->by_start[middle];
        if (other->first > block->last) {
            return;
        }
        if (line->placed[middle] && other->last >= block->first) {
            line->found[line->found_count++] =
                (interval){other->offset, other->offset + other->size};
        }
        low = middle + 1;
    }
}

static void mark_placed(timeline *line, size_t count, size_t position) {
    line->placed[position] = true;
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        line->latest[middle] = SN_MAX(line->latest[middle], line->by_start[position]->last);
        low = middle <= position ? middle + 1 : low;
        high = middle >= position ? middle : high;
    }
}

static size_t tightest_gap(interval *taken, size_t count, size_t size) {
    qsort(taken, count, sizeof *taken, compare_intervals);
    size_t floor = 0;
    size_t best_gap = SIZE_MAX;
    size_t best_offset = 0;
    for (size_t i = 0; i < count; i++) {
        if (taken[i].begin >= floor + size && taken[i].begin - floor < best_gap) {
            best_gap = taken[i].begin - floor;
            best_offset = floor;
        }
        floor = SN_MAX(floor, taken[i].end);
    }
    return best_gap != SIZE_MAX ? best_offset : floor;
}

static void place_in_order(timeline *line, sn_block ***order, sn_block *blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        line->by_start[i] = &blocks[i];
        line->latest[i] = -1;
        order[i] = &line->by_start[i];
    }
    qsort(line->by_start, count, sizeof(sn_block *), compare_starts);
    qsort(order, count, sizeof(sn_block **), compare_priorities);
    for (size_t i = 0; i < count; i++) {
        sn_block *block = *order[i];
        if (!block->fixed) {
            line->found_count = 0;
            find_neighbours(line, 0, count, block);
            block->offset = tightest_gap(line->found, line->found_count, block->size);
        }
        mark_placed(line, count, (size_t)(order[i] - line->by_start));
    }
}

snug_status sn_place_quickly(sn_block *blocks, size_t count) {
    sn_block ***order = sn_alloc(count, sizeof(sn_block **));
    timeline line = {
        .by_start = sn_alloc(count, sizeof(sn_block *)),
        .latest = sn_alloc(count, sizeof(int32_t)),
        .placed = sn_alloc(count, sizeof(bool)),
        .found = sn_alloc(count, sizeof(interval)),
    };
    bool allocated = order && line.by_start && line.latest && line.placed && line.found;
    if (allocated) {
        place_in_order(&line, order, blocks, count);
    }
    sn_free(order);
    sn_free(line.by_start);
    sn_free(line.latest);
    sn_free(line.placed);
    sn_free(line.found);
    return allocated ? SNUG_OK : sn_fail_host_memory();
}
