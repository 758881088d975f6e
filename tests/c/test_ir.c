/* Symbolic dimensions, checked types and layouts. */
#include "base/memory.h"
#include "ir/type.h"
#include "support/check.h"

#define SYMBOLS 3
#define EXPRESSIONS 24

static int create_dims(void **state) {
    return sn_dims_create((sn_dims **)state) != SNUG_OK;
}

static int release_dims(void **state) {
    sn_dims_release(*state);
    return 0;
}

static sn_dim after_window(sn_dims *dims, sn_dim size, int kernel, int pads, int stride) {
    return sn_dim_add(dims, sn_dim_floor_div(dims, sn_dim_add(dims, size, pads - kernel), stride),
                      1);
}

static void equal_sizes_are_one_expression(void **state) {
    sn_dims *dims = *state;
    sn_dim a = sn_dim_input(dims, 0, 0, "a");
    sn_dim b = sn_dim_input(dims, 0, 1, "b");
    sn_dim halved = after_window(dims, a, 3, 2, 2);
    assert_int_equal(halved, after_window(dims, a, 1, 0, 2));
    assert_int_equal(halved, sn_dim_ceil_div(dims, a, 2));
    assert_int_not_equal(halved, after_window(dims, a, 2, 0, 2));
    assert_int_equal(after_window(dims, halved, 7, 6, 2), sn_dim_ceil_div(dims, a, 4));
    assert_int_equal(sn_dim_floor_div(dims, sn_dim_mul(dims, a, b), b), a);
    assert_int_equal(sn_dim_sub(dims, sn_dim_add(dims, a, b), sn_dim_add(dims, b, a)), 0);
    assert_int_equal(sn_dim_min(dims, a, sn_dim_add(dims, a, b)), a);
    assert_int_not_equal(a, sn_dim_input(dims, 1, 0, "a"));
    assert_false(sn_dim_computable(dims, sn_dim_add(dims, a, sn_dim_unknown(dims))));
}

/* Each operation is done on symbols and on the numbers that they stand for. */
static void simplifying_never_changes_a_value(void **state) {
    (void)state;
    static sn_dim (*const operations[])(sn_dims *, sn_dim, sn_dim) = {
        sn_dim_floor_div, sn_dim_ceil_div, sn_dim_mul, sn_dim_add,
        sn_dim_sub,       sn_dim_min,      sn_dim_max,
    };
    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t seed = round;
        sn_dims *dims = NULL;
        assert_ok(sn_dims_create(&dims));
        snug_shape shape = {.rank = SYMBOLS};
        sn_dim symbolic[EXPRESSIONS];
        int64_t expected[EXPRESSIONS];
        for (int i = 0; i < SYMBOLS; i++) {
            symbolic[i] = sn_dim_input(dims, 0, i, "size");
            expected[i] = shape.dims[i] = random_between(&seed, 0, 40);
        }
        for (int i = SYMBOLS; i < EXPRESSIONS; i++) {
            int64_t operation = random_between(&seed, 0, SN_COUNT_OF(operations) - 1);
            int64_t a = random_between(&seed, 0, i - 1);
            int64_t b = random_between(&seed, 0, operation == 2 ? SYMBOLS - 1 : i - 1);
            bool by_number = random_next(&seed) % 2 == 0 || (operation < 2 && expected[b] <= 0);
            int64_t number = by_number ? random_between(&seed, 1, 6) : expected[b];
            symbolic[i] =
                operations[operation](dims, symbolic[a], by_number ? number : symbolic[b]);
            expected[i] = operations[operation](NULL, expected[a], number);
        }
        int64_t *values = sn_alloc(sn_dims_count(dims), sizeof *values);
        sn_dims_evaluate(dims, &shape, values);
        for (int i = 0; i < EXPRESSIONS; i++) {
            bool wrong = sn_dim_computable(dims, symbolic[i]) &&
                         sn_dim_value(symbolic[i], values) != expected[i];
            if (wrong || (expected[i] < 0 && sn_dim_nonnegative(dims, symbolic[i]))) {
                fail_msg("expression %d of round %d is wrong", i, (int)round);
            }
        }
        sn_free(values);
        sn_dims_release(dims);
    }
}

static void numbers_saturate_and_never_pass_for_symbols(void **state) {
    (void)state;
    assert_int_equal(sn_dim_mul(NULL, (int64_t)1 << 40, (int64_t)1 << 40), INT64_MAX);
    assert_int_equal(sn_dim_sub(NULL, -2, INT64_MAX), INT64_MIN);
    assert_int_equal(sn_dim_floor_div(NULL, -7, 2), -4);
    assert_int_equal(sn_dim_ceil_div(NULL, -7, 2), -3);
    assert_int_equal(sn_dim_floor_div(NULL, 7, 0), 0);
    assert_true(sn_dim_known(sn_dim_number(SN_DIM_FIRST_EXPRESSION)));
    assert_true(sn_dim_known(sn_dim_add(NULL, INT64_MIN, ((int64_t)1 << 40) + 1)));
}

static void types_that_are_too_large_are_refused(void **state) {
    (void)state;
    const int64_t huge = (int64_t)1 << 32;
    size_t bytes = 0;
    assert_ok(sn_type_bytes(&(sn_type){SNUG_FLOAT16, 2, {3, 5}}, &bytes));
    assert_int_equal(bytes, 30);
    assert_ok(sn_type_bytes(&(sn_type){SNUG_INT64, 2, {huge, 0}}, &bytes));
    assert_int_equal(bytes, 0);
    const sn_type refused[] = {
        {SNUG_UINT8, 2, {huge, huge}},
        {SNUG_UINT8, 3, {huge, 0, huge}},
        {SNUG_FLOAT32, 1, {SN_MAX_BYTES / 4 + 1}},
        {SNUG_FLOAT32, 2, {-1, -1}},
    };
    for (size_t i = 0; i < SN_COUNT_OF(refused); i++) {
        assert_int_not_equal(sn_type_bytes(&refused[i], &bytes), SNUG_OK);
    }
}

static void layouts_order_the_axes(void **state) {
    (void)state;
    const sn_type type = {SNUG_FLOAT32, 4, {2, 3, 5, 7}};
    const int64_t strides[][4] = {{105, 35, 7, 1}, {105, 1, 21, 3}, {105, 7, 21, 1}};
    for (sn_layout layout = SN_LAYOUT_ROW_MAJOR; layout <= SN_LAYOUT_HEADS_INNER; layout++) {
        sn_tensor tensor = sn_tensor_dense(&type, layout, NULL);
        assert_memory_equal(tensor.strides, strides[layout - 1], sizeof strides[0]);
        assert_true(sn_tensor_is_dense(&tensor));
        assert_int_equal(sn_tensor_has_layout(&tensor, SN_LAYOUT_CHANNELS_LAST),
                         layout == SN_LAYOUT_CHANNELS_LAST);
        tensor.strides[0]++;
        assert_false(sn_tensor_is_dense(&tensor));
    }
    const sn_type pooled = {SNUG_FLOAT32, 4, {2, 3, 1, 1}};
    const sn_tensor both = sn_tensor_dense(&pooled, SN_LAYOUT_CHANNELS_LAST, NULL);
    assert_true(sn_tensor_has_layout(&both, SN_LAYOUT_ROW_MAJOR));
}

static int64_t place_of(const sn_tensor *tensor, int64_t index) {
    int64_t place = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        place += index % tensor->dims[axis] * tensor->strides[axis];
        index /= tensor->dims[axis];
    }
    return place;
}

static sn_type random_factors(uint64_t *seed, int count) {
    static const int64_t primes[] = {2, 2, 3, 2, 3};
    sn_type type = {.dtype = SNUG_FLOAT32, .rank = count, .dims = {1, 1, 1, 1, 1}};
    for (size_t i = 0; i < SN_COUNT_OF(primes); i++) {
        type.dims[random_between(seed, 0, count - 1)] *= primes[i];
    }
    return type;
}

static void a_reshaped_view_has_the_same_elements(void **state) {
    (void)state;
    int views = 0;
    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t seed = round;
        const sn_type from = random_factors(&seed, 4);
        const sn_type to = random_factors(&seed, 1 + (int)(round % 5));
        sn_tensor source = sn_tensor_dense(&from, (sn_layout)(round % 4), NULL);
        int64_t stretch = random_between(&seed, -1, 2);
        source.strides[random_between(&seed, 0, 3)] *= stretch;
        sn_tensor view;
        if (!sn_tensor_reshape(&source, &to, &view)) {
            assert_false(sn_tensor_has_layout(&source, SN_LAYOUT_ROW_MAJOR));
            continue;
        }
        views++;
        for (int64_t index = 0; index < sn_type_count(&to); index++) {
            assert_int_equal(place_of(&view, index), place_of(&source, index));
        }
    }
    assert_in_range(views, 200, 1800);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(equal_sizes_are_one_expression, create_dims, release_dims),
        cmocka_unit_test(simplifying_never_changes_a_value),
        cmocka_unit_test(numbers_saturate_and_never_pass_for_symbols),
        cmocka_unit_test(types_that_are_too_large_are_refused),
        cmocka_unit_test(layouts_order_the_axes),
        cmocka_unit_test(a_reshaped_view_has_the_same_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
