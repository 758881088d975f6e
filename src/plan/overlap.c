/* The overlap checker. It paints the blocks onto the addresses in the order of time: whatever a
 * block covers must have ended by then. */
#include "base/sort.h"
#include "plan/placement.h"

#define WORD_BITS 64

/* The blocks that nothing has covered yet, as a bit for each in the order of offsets. They never
 * overlap each other, so only the nearest one below a block can reach into it. */
typedef struct painted_blocks {
    const sn_block *blocks;
    const sn_keyed *by_offset;
    size_t count;
    uint64_t *words;
} painted_blocks;

/* These give the nearest painted rank, or `count`. */
static size_t painted_below(const painted_blocks *painted, size_t rank) {
    size_t word = rank / WORD_BITS;
    uint64_t bits = painted->words[word] & (((uint64_t)1 << rank % WORD_BITS) - 1);
    while (bits == 0 && word > 0) {
        bits = painted->words[--word];
    }
    return bits != 0 ? word * WORD_BITS + WORD_BITS - 1 - (size_t)__builtin_clzll(bits)
                     : painted->count;
}

static size_t painted_above(const painted_blocks *painted, size_t rank, size_t end) {
    size_t word = rank / WORD_BITS;
    uint64_t bits = painted->words[word] & UINT64_MAX << rank % WORD_BITS;
    while (bits == 0 && (word + 1) * WORD_BITS < painted->count &&
           painted->by_offset[(word + 1) * WORD_BITS].key < end) {
        bits = painted->words[++word];
    }
    return bits != 0 ? word * WORD_BITS + (size_t)__builtin_ctzll(bits) : painted->count;
}

static snug_status paint(painted_blocks *painted, size_t rank) {
    const sn_block *block = &painted->blocks[painted->by_offset[rank].value];
    size_t end = block->offset + block->size;
    for (bool is_below = true;; is_below = false) {
        size_t near = is_below ? painted_below(painted, rank) : painted_above(painted, rank, end);
        const sn_block *other =
            near < painted->count ? &painted->blocks[painted->by_offset[near].value] : NULL;
        if (other != NULL && other->offset < end && block->offset < other->offset + other->size) {
            if (other->last >= block->first) {
                return sn_fail(SNUG_INTERNAL_ERROR, "buffers at %zu and %zu overlap in step %d",
                               other->offset, block->offset, block->first);
            }
            painted->words[near / WORD_BITS] &= ~((uint64_t)1 << near % WORD_BITS);
        } else if (!is_below) {
            break;
        }
    }
    painted->words[rank / WORD_BITS] |= (uint64_t)1 << rank % WORD_BITS;
    return SNUG_OK;
}

snug_status sn_blocks_check(const sn_block *blocks, size_t count) {
    sn_keyed *by_offset = sn_alloc(count, 3 * sizeof *by_offset);
    uint64_t *words = sn_alloc(count / WORD_BITS + 1, sizeof *words);
    snug_status status = by_offset != NULL && words != NULL ? SNUG_OK : sn_fail_host_memory();
    if (status == SNUG_OK) {
        sn_keyed *by_start = by_offset + count;
        for (size_t i = 0; i < count; i++) {
            by_offset[i] = (sn_keyed){blocks[i].offset, i};
        }
        sn_sort_keyed(by_offset, count, by_start + count);
        for (size_t rank = 0; rank < count; rank++) {
            by_start[by_offset[rank].value] =
                (sn_keyed){(size_t)blocks[by_offset[rank].value].first, rank};
        }
        sn_sort_keyed(by_start, count, by_start + count);
        painted_blocks painted = {blocks, by_offset, count, words};
        for (size_t i = 0; i < count && status == SNUG_OK; i++) {
            status = paint(&painted, by_start[i].value);
        }
    }
    sn_free(by_offset);
    sn_free(words);
    return status;
}
