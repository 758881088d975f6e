/* The search for a tight placement: many short descents, each with other preferences. */
#include "plan/search.h"

#include <math.h>
#include <stdlib.h>

/* A descent that has gone wrong early rarely recovers, so it is cut short. */
#define FAILURES_PER_DESCENT 64

/* The share of a section's conflicts that outlasts a descent. */
#define CONFLICT_DECAY 0.7f

static int compare_items(const void *left, const void *right) {
    const sn_block *a = ((const sn_item *)left)->block;
    const sn_block *b = ((const sn_item *)right)->block;
    return a->first != b->first ? (a->first < b->first ? -1 : 1) : (a > b) - (a < b);
}

/* The first item that starts after `time`. */
static size_t first_after(const sn_placement_search *search, int32_t time) {
    size_t low = 0;
    for (size_t high = search->item_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (search->items[middle].block->first <= time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* A new section begins with the first item to start after another has ended. */
static void cut_sections(sn_placement_search *search) {
    sn_item *items = search->items;
    for (size_t i = 0; i < search->item_count; i++) {
        size_t next = first_after(search, items[i].block->last);
        if (next < search->item_count) {
            items[next].begin = 1;
        }
    }
    for (size_t i = 1; i < search->item_count; i++) {
        items[i].begin += items[i - 1].begin;
    }
    for (size_t i = 0; i < search->item_count; i++) {
        items[i].end = items[first_after(search, items[i].block->last) - 1].begin + 1;
        search->sections[items[i].begin].remaining += items[i].size;
        search->sections[items[i].end].remaining -= items[i].size;
        search->section_count = SN_MAX(search->section_count, items[i].end);
    }
    for (int32_t at = 1; at < search->section_count; at++) {
        search->sections[at].remaining += search->sections[at - 1].remaining;
    }
}

/* Uniform in [0, 1). */
static float draw(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (float)(*state >> 40) / (float)(1 << 24);
}

static size_t extent_of(const sn_item *first, const sn_item *last) {
    size_t extent = 0;
    for (const sn_item *item = first; item < last; item++) {
        extent = SN_MAX(extent, item->block->offset + item->size);
    }
    return extent;
}

/* Long-lived items go first, as they split the rest into groups. Size and chance vary that. */
static void prepare_descent(sn_placement_search *search, sn_item *first, sn_item *last,
                            uint64_t *random) {
    bool weighs_size = draw(random) < 0.5f;
    float noise = 2 * draw(random);
    for (sn_item *item = first; item < last; item++) {
        float life = (float)(item->block->last - item->block->first) + 1;
        item->priority = life * (weighs_size ? sqrtf((float)item->size) : 1);
        item->priority *= 1 + noise * draw(random);
    }
    for (int32_t at = 0; at < search->section_count; at++) {
        search->sections[at].conflicts *= CONFLICT_DECAY;
    }
    search->failures_left = FAILURES_PER_DESCENT + (last - first) / 8;
    search->work += 4 * search->item_count;
}

/* Brings each group that passes the capacity within it, until one fails. */
static void attempt(sn_placement_search *search, uint64_t *random) {
    sn_item *end = search->items + search->item_count;
    bool solved = true;
    for (sn_item *first = search->items, *last = first; solved && first < end; first = last) {
        for (int32_t reach = first->end; last < end && last->begin < reach; last++) {
            reach = SN_MAX(reach, last->end);
        }
        if (extent_of(first, last) > search->capacity) {
            prepare_descent(search, first, last, random);
            solved = sn_search_descend(search, first, last);
        }
    }
}

/* Aims in turn at the bound, where failures show soonest, and a little below the best so far. */
static void improve(sn_placement_search *search, size_t bound) {
    uint64_t random = 1;
    size_t best = extent_of(search->items, search->items + search->item_count);
    bool ambitious = true;
    while (best > bound && search->work < search->work_limit && search->status == SNUG_OK) {
        double share = ambitious ? 0 : 1 - draw(&random) / 2;
        search->capacity = SN_MIN(bound + (size_t)((double)(best - bound) * share), best - 1);
        attempt(search, &random);
        best = extent_of(search->items, search->items + search->item_count);
        ambitious = !ambitious;
    }
}

snug_status sn_place_tightly(sn_block *blocks, size_t count, uint64_t work) {
    size_t bound = 0;
    SN_TRY(sn_blocks_live(blocks, count, &bound));
    for (size_t i = 0; i < count; i++) {
        bound = SN_MAX(bound, blocks[i].fixed ? blocks[i].offset + blocks[i].size : 0);
    }
    if (sn_blocks_extent(blocks, count) <= bound) {
        return SNUG_OK;
    }
    sn_placement_search search = {
        .items = sn_alloc(count, sizeof(sn_item)),
        .sections = sn_alloc(count + 1, sizeof(sn_section)),
        .item_count = count,
        .floors = sn_alloc(count, sizeof(size_t)),
        .options = sn_alloc(count, sizeof(int32_t)),
        .work_limit = work,
    };
    bool allocated = search.items && search.sections && search.floors && search.options;
    if (allocated) {
        for (size_t i = 0; i < count; i++) {
            sn_block *block = &blocks[i];
            search.items[i] = (sn_item){.size = block->size,
                                        .low = block->fixed ? block->offset : 0,
                                        .fixed = block->fixed,
                                        .block = block};
        }
        qsort(search.items, count, sizeof(sn_item), compare_items);
        cut_sections(&search);
        improve(&search, bound);
    }
    sn_free(search.items);
    sn_free(search.sections);
    sn_free(search.floors);
    sn_free(search.options);
    sn_vector_release(&search.trail);
    return allocated && search.status == SNUG_OK ? SNUG_OK : sn_fail_host_memory();
}
