/* Placement, on seeded random problems. A failure prints its seed. */
#include <inttypes.h>

#include "plan/placement.h"
#include "support/check.h"

#define MOST_BLOCKS 60
#define ALIGNMENT 256
#define SOME_WORK (SN_WORK_PER_SECOND / 1000)

typedef struct problem {
    sn_block blocks[MOST_BLOCKS];
    size_t count;
} problem;

/* Fixed blocks are alive from the start, as those that an earlier segment left are. */
static problem random_problem(uint64_t seed, size_t fixed_count) {
    problem made = {.count = fixed_count + (size_t)random_between(&seed, 0, 50)};
    int64_t longest = random_between(&seed, 0, 20);
    size_t floor = 0;
    for (size_t i = 0; i < made.count; i++) {
        sn_block *block = &made.blocks[i];
        block->fixed = i < fixed_count;
        block->size = ALIGNMENT * (size_t)random_between(&seed, 1, 100);
        block->first = block->fixed ? 0 : (int32_t)random_between(&seed, 0, 30);
        block->last = block->first + (int32_t)random_between(&seed, 0, longest);
        if (block->fixed) {
            block->offset = floor + ALIGNMENT * (size_t)random_between(&seed, 0, 40);
            floor = block->offset + block->size;
        }
    }
    return made;
}

/* Cuts a rectangle of time and memory into pieces, which therefore fit it with nothing to spare. */
static problem jigsaw(uint64_t seed, size_t capacity) {
    problem made = {.blocks = {{.size = capacity, .last = 63}}, .count = 1};
    while (made.count < 40) {
        sn_block *whole = &made.blocks[random_between(&seed, 0, (int64_t)made.count - 1)];
        sn_block piece = *whole;
        if (random_next(&seed) >> 63 != 0 && whole->last > whole->first) {
            whole->last = (int32_t)random_between(&seed, whole->first, whole->last - 1);
            piece.first = whole->last + 1;
        } else if (whole->size > 1) {
            whole->size = (size_t)random_between(&seed, 1, (int64_t)whole->size - 1);
            piece.size -= whole->size;
        } else {
            continue;
        }
        made.blocks[made.count++] = piece;
    }
    return made;
}

static bool any_overlap(const problem *placed) {
    for (const sn_block *a = placed->blocks; a < placed->blocks + placed->count; a++) {
        for (const sn_block *b = placed->blocks; b < a; b++) {
            if (a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->size &&
                b->offset < a->offset + a->size) {
                return true;
            }
        }
    }
    return false;
}

static size_t extent(const problem *placed) {
    return sn_blocks_extent(placed->blocks, placed->count);
}

static void expect_sound(const problem *placed, const problem *posed, uint64_t seed) {
    bool sound = !any_overlap(placed);
    for (size_t i = 0; i < placed->count; i++) {
        const sn_block *block = &placed->blocks[i];
        sound &= block->offset % ALIGNMENT == 0 && block->size == posed->blocks[i].size &&
                 (!block->fixed || block->offset == posed->blocks[i].offset);
    }
    if (!sound) {
        fail_msg("the placement of seed %" PRIu64 " is unsound", seed);
    }
}

static void live_blocks_never_overlap(void **state) {
    (void)state;
    int improved[2] = {0};
    for (uint64_t seed = 1; seed <= 600; seed++) {
        const problem posed = random_problem(seed, seed % 2 * (1 + seed % 5));
        problem placed = posed;
        assert_ok(sn_place_quickly(placed.blocks, placed.count));
        expect_sound(&placed, &posed, seed);
        size_t quick = extent(&placed);
        assert_ok(sn_place_tightly(placed.blocks, placed.count, SOME_WORK));
        expect_sound(&placed, &posed, seed);
        size_t live = 0;
        assert_ok(sn_blocks_live(placed.blocks, placed.count, &live));
        assert_in_range(extent(&placed), live, quick);
        improved[seed % 2] += extent(&placed) < quick;
    }
    assert_true(improved[0] > 50 && improved[1] > 50);
}

static void placing_in_time_is_sound_and_reuses_memory(void **state) {
    (void)state;
    size_t extents = 0;
    size_t bounds = 0;
    for (uint64_t seed = 1; seed <= 600; seed++) {
        const problem posed = random_problem(seed, seed % 2 * (1 + seed % 5));
        problem placed = posed;
        assert_ok(sn_place_in_time(placed.blocks, placed.count));
        expect_sound(&placed, &posed, seed);
        size_t live = 0;
        assert_ok(sn_blocks_live(placed.blocks, placed.count, &live));
        extents += extent(&placed);
        bounds += live;
    }
    assert_in_range(extents, bounds, bounds + bounds / 2);
}

/* Comparing every two of these blocks would take hours. */
static void very_many_blocks_may_be_alive_at_once(void **state) {
    (void)state;
    const int32_t count = 200000;
    sn_block *blocks = sn_alloc(2 * (size_t)count, sizeof *blocks);
    assert_non_null(blocks);
    for (int32_t i = 0; i < count; i++) {
        blocks[i] = (sn_block){.size = ALIGNMENT, .first = i, .last = count};
        blocks[count + i] =
            (sn_block){.size = ALIGNMENT, .first = count + 1, .last = count + 1 + i};
    }
    assert_ok(sn_place_quickly(blocks, 2 * (size_t)count));
    assert_ok(sn_blocks_check(blocks, 2 * (size_t)count));
    assert_int_equal(sn_blocks_extent(blocks, 2 * (size_t)count), (size_t)count * ALIGNMENT);
    blocks[count / 2].offset = blocks[7].offset;
    assert_fails(sn_blocks_check(blocks, 2 * (size_t)count), SNUG_INTERNAL_ERROR, "overlap");
    sn_free(blocks);
}

static void results_repeat(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 50; seed++) {
        problem twins[] = {random_problem(seed, seed % 3), random_problem(seed, seed % 3)};
        for (size_t i = 0; i < 2; i++) {
            assert_ok(sn_place_quickly(twins[i].blocks, twins[i].count));
            assert_ok(sn_place_tightly(twins[i].blocks, twins[i].count, SOME_WORK));
        }
        for (size_t i = 0; i < twins[0].count; i++) {
            assert_int_equal(twins[0].blocks[i].offset, twins[1].blocks[i].offset);
        }
    }
}

/* With no limit on work, only reaching the bound can end the search. */
static void the_search_solves_jigsaws_and_stops_at_the_bound(void **state) {
    (void)state;
    const size_t capacity = 1000;
    int beyond_greedy = 0;
    for (uint64_t seed = 1; seed <= 40; seed++) {
        problem pieces = jigsaw(seed, capacity);
        assert_ok(sn_place_quickly(pieces.blocks, pieces.count));
        beyond_greedy += extent(&pieces) > capacity;
        assert_ok(sn_place_tightly(pieces.blocks, pieces.count, UINT64_MAX));
        assert_false(any_overlap(&pieces));
        assert_int_equal(extent(&pieces), capacity);
    }
    assert_true(beyond_greedy > 10);
}

static void the_checker_agrees_with_comparing_every_pair(void **state) {
    (void)state;
    int overlapping = 0;
    for (uint64_t seed = 1; seed <= 300; seed++) {
        problem placed = random_problem(seed, 1);
        assert_ok(sn_place_quickly(placed.blocks, placed.count));
        placed.blocks[seed % placed.count].offset += seed % 3;
        if (any_overlap(&placed)) {
            assert_fails(sn_blocks_check(placed.blocks, placed.count), SNUG_INTERNAL_ERROR,
                         "overlap");
            overlapping++;
        } else {
            assert_ok(sn_blocks_check(placed.blocks, placed.count));
        }
    }
    assert_in_range(overlapping, 30, 270);
}

static void live_bytes_count_both_ends_of_a_life(void **state) {
    (void)state;
    const sn_block blocks[] = {{.size = 1, .first = 0, .last = 1},
                               {.size = 2, .first = 1, .last = 2},
                               {.size = 4, .first = 2, .last = 2},
                               {.size = 5, .first = 3, .last = 3}};
    size_t live = 0;
    assert_ok(sn_blocks_live(blocks, SN_COUNT_OF(blocks), &live));
    assert_int_equal(live, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_blocks_never_overlap),
        cmocka_unit_test(placing_in_time_is_sound_and_reuses_memory),
        cmocka_unit_test(very_many_blocks_may_be_alive_at_once),
        cmocka_unit_test(results_repeat),
        cmocka_unit_test(the_search_solves_jigsaws_and_stops_at_the_bound),
        cmocka_unit_test(the_checker_agrees_with_comparing_every_pair),
        cmocka_unit_test(live_bytes_count_both_ends_of_a_life),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
