/* Checked sizes and the containers. */
#include <string.h>

#include "base/arena.h"
#include "base/blob.h"
#include "base/map.h"
#include "base/text.h"
#include "base/vector.h"
#include "support/check.h"

static void sizes_that_overflow_are_refused(void **state) {
    (void)state;
    size_t result = 0;
    assert_true(sn_add_size(SIZE_MAX - 1, 1, &result) && result == SIZE_MAX);
    assert_false(sn_add_size(SIZE_MAX, 1, &result));
    assert_false(sn_mul_size((size_t)1 << 32, (size_t)1 << 32, &result));

    const size_t wraps_to_little = SIZE_MAX / 8 + 2;
    sn_arena arena = {0};
    SN_VECTOR(int64_t) vector = {0};
    assert_null(sn_resize(NULL, wraps_to_little, 8));
    assert_null(sn_arena_alloc(&arena, wraps_to_little, 8));
    assert_null(sn_arena_alloc(&arena, SIZE_MAX - 4, 1));
    assert_int_equal(sn_vector_reserve(&vector, wraps_to_little), SNUG_OUT_OF_MEMORY);
    assert_int_equal(vector.capacity, 0);
    sn_arena_release(&arena);
}

static void arena_memory_is_zeroed_aligned_and_separate(void **state) {
    (void)state;
    sn_arena arena = {0};
    uint64_t seed = 1;
    for (int i = 0; i < 300; i++) {
        size_t size = (size_t)random_between(&seed, 1, i % 50 == 0 ? 300000 : 500);
        char *memory = sn_arena_alloc(&arena, size, 1);
        assert_int_equal((uintptr_t)memory % 16, 0);
        assert_null(memchr(memory, 1, size));
        memset(memory, 1, size);
    }
    assert_string_equal(sn_arena_string(&arena, "cut here", 3), "cut");
    sn_arena_release(&arena);
}

static void a_vector_keeps_its_items_as_it_grows(void **state) {
    (void)state;
    SN_VECTOR(int) vector = {0};
    for (int i = 0; i < 1000; i++) {
        assert_ok(sn_vector_push(&vector, i));
    }
    for (int i = 0; i < 1000; i++) {
        assert_int_equal(vector.items[i], i);
    }
    sn_vector_release(&vector);
}

static void a_map_agrees_with_an_array(void **state) {
    (void)state;
    static char targets[5000];
    char *expected[300] = {0};
    sn_map map = {0};
    uint64_t seed = 2;
    for (size_t i = 0; i < sizeof targets; i++) {
        int64_t key = random_between(&seed, 0, SN_COUNT_OF(expected) - 1);
        assert_ptr_equal(sn_map_get(&map, &key, sizeof key), expected[key]);
        assert_null(sn_map_get(&map, &key, sizeof key - 1));
        if (i % 3 == 0) {
            assert_ptr_equal(sn_map_remove(&map, &key, sizeof key), expected[key]);
            expected[key] = NULL;
        } else {
            expected[key] = &targets[i];
            assert_ok(sn_map_put(&map, &key, sizeof key, expected[key]));
        }
    }
    sn_map_release(&map, NULL);
}

static void text_grows_past_any_first_guess(void **state) {
    (void)state;
    sn_text text = {0};
    char *chars = NULL;
    assert_string_equal(sn_text_peek(&text), "");
    sn_text_append(&text, "%s%5000d", "a", 7);
    sn_text_append(&text, "z");
    assert_ok(sn_text_finish(&text, &chars));
    assert_int_equal(strlen(chars), 5002);
    assert_string_equal(chars + 5000, "7z");
    sn_free(chars);
}

static void a_slice_outlives_its_parent(void **state) {
    (void)state;
    sn_blob *parent = NULL;
    sn_blob *slice = NULL;
    assert_ok(sn_blob_create(6, &parent));
    memcpy(parent->data, "whole", 6);
    assert_ok(sn_blob_slice(parent, 1, 5, &slice));
    sn_blob_release(parent);
    assert_string_equal(slice->data, "hole");
    sn_blob_release(slice);
}

static void a_message_gains_context_and_stays_on_one_line(void **state) {
    (void)state;
    sn_set_message("no \"%s\"", "a\nb");
    sn_prefix_message("node %d", 3);
    assert_string_equal(snug_last_error(), "node 3: no \"a?b\"");
    sn_prefix_message("%9000s", "long");
    assert_true(strlen(snug_last_error()) < SN_MESSAGE_CAPACITY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_overflow_are_refused),
        cmocka_unit_test(arena_memory_is_zeroed_aligned_and_separate),
        cmocka_unit_test(a_vector_keeps_its_items_as_it_grows),
        cmocka_unit_test(a_map_agrees_with_an_array),
        cmocka_unit_test(text_grows_past_any_first_guess),
        cmocka_unit_test(a_slice_outlives_its_parent),
        cmocka_unit_test(a_message_gains_context_and_stays_on_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
