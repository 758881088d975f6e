/* The quick placement, and the measures of a set of blocks. */
#include "plan/placement.h"

#include <string.h>

#include "base/arena.h"
#include "base/sort.h"

/* The greedy placement visits each pair of blocks that are alive together. Past this many pairs,
 * blocks are placed in the order of time instead. */
#define PAIRS_PER_BLOCK 128
#define PAIRS_FOR_FREE ((size_t)1 << 16)

#define USUAL_BYTES_PER_BLOCK 128

/* A placement within this share of the live bytes is good enough for a first sight. */
#define TOLERATED_SHARE 14
#define MOST_PASSES 24

/* Which blocks are alive together. Block i's neighbours are those from ends[i - 1] to ends[i]. */
typedef struct interference {
    size_t *ends;
    uint32_t *neighbours;
} interference;

typedef struct greedy_placer {
    sn_block *blocks;
    size_t count;
    interference graph;
    sn_keyed *order; /* the values are the blocks' indices */
    size_t *offsets; /* by block, in the current pass; SIZE_MAX until it is placed */
    sn_keyed *taken; /* the ranges of one block's placed neighbours, from key to value */
    sn_keyed *spare;
} greedy_placer;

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

/* `by_start` is sorted by `first`. Counts each block's neighbours in `ends`, unless there are more
 * than `most` pairs. */
static bool count_pairs(const greedy_placer *self, const sn_keyed *by_start, size_t most) {
    size_t pairs = 0;
    for (size_t i = 0; i < self->count && pairs <= most; i++) {
        size_t last = (size_t)self->blocks[by_start[i].value].last;
        size_t later = i + 1;
        for (; later < self->count && by_start[later].key <= last; later++) {
            self->graph.ends[by_start[later].value]++;
        }
        self->graph.ends[by_start[i].value] += later - i - 1;
        pairs += later - i - 1;
    }
    return pairs <= most;
}

static snug_status list_pairs(greedy_placer *self, const sn_keyed *by_start, sn_arena *arena) {
    size_t *ends = self->graph.ends;
    size_t total = 0;
    for (size_t i = 0; i < self->count; i++) {
        size_t degree = ends[i];
        ends[i] = total;
        total += degree;
    }
    uint32_t *neighbours = self->graph.neighbours = sn_arena_alloc(arena, total, sizeof(uint32_t));
    if (neighbours == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < self->count; i++) {
        size_t block = by_start[i].value;
        size_t last = (size_t)self->blocks[block].last;
        for (size_t later = i + 1; later < self->count && by_start[later].key <= last; later++) {
            neighbours[ends[block]++] = (uint32_t)by_start[later].value;
            neighbours[ends[by_start[later].value]++] = (uint32_t)block;
        }
    }
    return SNUG_OK;
}

static size_t tightest_gap(const greedy_placer *self, size_t block) {
    size_t count = 0;
    for (size_t i = block > 0 ? self->graph.ends[block - 1] : 0; i < self->graph.ends[block]; i++) {
        uint32_t other = self->graph.neighbours[i];
        size_t offset = self->offsets[other];
        self->taken[count] = (sn_keyed){offset, offset + self->blocks[other].size};
        count += offset != SIZE_MAX;
    }
    sn_sort_keyed(self->taken, count, self->spare);
    size_t size = self->blocks[block].size;
    size_t floor = 0;
    size_t best_gap = SIZE_MAX;
    size_t best_offset = 0;
    for (const sn_keyed *range = self->taken; range < self->taken + count; range++) {
        if (range->key >= floor + size && range->key - floor < best_gap) {
            best_gap = range->key - floor;
            best_offset = floor;
        }
        floor = SN_MAX(floor, range->value);
    }
    return best_gap != SIZE_MAX ? best_offset : floor;
}

/* Places the blocks in their order, and gives the extent. Stops at the first one to end above
 * `limit`. Sets *culprit to the position of the first to end above `goal`. */
static size_t run_pass(greedy_placer *self, size_t goal, size_t limit, size_t *culprit) {
    for (size_t i = 0; i < self->count; i++) {
        self->offsets[i] = self->blocks[i].fixed ? self->blocks[i].offset : SIZE_MAX;
    }
    size_t extent = 0;
    for (size_t position = 0; position < self->count && extent <= limit; position++) {
        size_t block = self->order[position].value;
        if (!self->blocks[block].fixed) {
            self->offsets[block] = tightest_gap(self, block);
        }
        *culprit = extent <= goal ? position : *culprit;
        extent = SN_MAX(extent, self->offsets[block] + self->blocks[block].size);
    }
    return extent;
}

/* Largest first. While the result is loose, the block that first passed the goal moves to the front
 * for another pass, which is known as squeaky-wheel optimisation. */
static void place_greedily(greedy_placer *self, size_t live) {
    size_t goal = live + live / TOLERATED_SHARE;
    for (size_t i = 0; i < self->count; i++) {
        const sn_block *block = &self->blocks[self->order[i].value];
        self->order[i].key = SIZE_MAX - block->size;
        goal = SN_MAX(goal, block->fixed ? block->offset + block->size : 0);
    }
    sn_sort_keyed(self->order, self->count, self->spare);
    size_t best = SIZE_MAX;
    for (int pass = 0; pass < MOST_PASSES && best > goal; pass++) {
        size_t culprit = 0;
        size_t extent = run_pass(self, goal, best - 1, &culprit);
        for (size_t i = 0; i < self->count && extent < best; i++) {
            self->blocks[i].offset = self->offsets[i];
        }
        best = SN_MIN(best, extent);
        const sn_keyed promoted = self->order[culprit];
        memmove(self->order + 1, self->order, culprit * sizeof promoted);
        self->order[0] = promoted;
    }
}

static snug_status place(sn_block *blocks, size_t count, sn_arena *arena) {
    sn_keyed *keyed = sn_arena_alloc(arena, count, 3 * sizeof *keyed);
    size_t *numbers = sn_arena_alloc(arena, count, 2 * sizeof *numbers);
    if (keyed == NULL || numbers == NULL) {
        return sn_fail_host_memory();
    }
    greedy_placer self = {.blocks = blocks,
                          .count = count,
                          .graph = {.ends = numbers},
                          .offsets = numbers + count,
                          .order = keyed,
                          .taken = keyed + count,
                          .spare = keyed + 2 * count};
    for (size_t i = 0; i < count; i++) {
        self.order[i] = (sn_keyed){(size_t)blocks[i].first, i};
    }
    sn_sort_keyed(self.order, count, self.spare);
    if (!count_pairs(&self, self.order, PAIRS_FOR_FREE + PAIRS_PER_BLOCK * count)) {
        return sn_place_in_time(blocks, count);
    }
    size_t live = 0;
    SN_TRY(sn_blocks_live(blocks, count, &live));
    SN_TRY(list_pairs(&self, self.order, arena));
    place_greedily(&self, live);
    return SNUG_OK;
}

snug_status sn_place_quickly(sn_block *blocks, size_t count) {
    if (count == 0) {
        return SNUG_OK;
    }
    sn_arena arena = {0};
    sn_arena_expect(&arena, count * USUAL_BYTES_PER_BLOCK);
    snug_status status = place(blocks, count, &arena);
    sn_arena_release(&arena);
    return status;
}
