/* Profiles say what to refuse and what to tune, and cost nothing until they are used. */
#include "support/rig.h"

#define HUGE_ROWS ((int64_t)1 << 20)

/* A ladder whose profiles take 1 to 8 rows, 16 to 64, and 1000 to HUGE_ROWS. */
static ladder load_with_profiles(snug_runtime *runtime, size_t count) {
    const int64_t rows[][3] = {{1, 2, 8}, {16, 32, 64}, {1000, HUGE_ROWS, HUGE_ROWS}};
    snug_profile_range ranges[3][2];
    snug_profile profiles[3];
    for (size_t i = 0; i < SN_COUNT_OF(profiles); i++) {
        const int64_t *at = rows[i];
        ranges[i][0] = (snug_profile_range){
            "x", {2, {at[0], WIDTH}}, {2, {at[1], WIDTH}}, {2, {at[2], WIDTH}}};
        ranges[i][1] = (snug_profile_range){"picks", {1, {at[0]}}, {1, {at[1]}}, {1, {at[2]}}};
        profiles[i] = (snug_profile){ranges[i], 2};
    }
    const snug_engine_options options = {sizeof options, .profiles = profiles,
                                         .profile_count = count};
    return load_ladder(runtime, 2, 1, &options);
}

static void a_shape_outside_every_profile_is_refused(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_with_profiles(runtime, 2);
    request between = request_create(&model, 9, 1);
    assert_fails(snug_context_run(between.context), SNUG_INVALID_ARGUMENT,
                 "outside every profile: profile 0 takes 'x' from 1x64 to 8x64, not 9x64; "
                 "profile 1 takes 'x' from 16x64 to 64x64");
    const int64_t edges[] = {1, 8, 16, 64};
    for (size_t i = 0; i < SN_COUNT_OF(edges); i++) {
        run_ladder(&model, edges[i]);
    }
    request_release(&between);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void any_number_of_contexts_may_choose_one_profile(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_with_profiles(runtime, 2);
    request requests[] = {request_create(&model, 16, 1), request_create(&model, 20, 2),
                          request_create(&model, 8, 3)};
    for (size_t i = 0; i < SN_COUNT_OF(requests); i++) {
        assert_ok(snug_context_set_profile(requests[i].context, 1));
    }
    assert_fails(snug_context_run(requests[2].context), SNUG_INVALID_ARGUMENT,
                 "outside the chosen profile: profile 1");
    assert_fails(snug_context_set_profile(requests[2].context, 2), SNUG_INVALID_ARGUMENT,
                 "there is no profile 2: the engine has 2");
    assert_ok(snug_context_set_profile(requests[2].context, -1));
    for (size_t i = 0; i < SN_COUNT_OF(requests); i++) {
        request_run(&requests[i], 1);
        request_release(&requests[i]);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void bad_profiles_are_refused_at_load(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    const snug_shape one = {2, {1, WIDTH}};
    const snug_shape two = {2, {2, WIDTH}};
    const struct {
        snug_profile_range range;
        const char *words;
    } cases[] = {
        {{"x", two, one, two}, "profile 0: input 'x' has min 2x64, opt 1x64"},
        {{"x", one, one, {2, {2, 65}}}, "expected size 64 on axis 1"},
        {{"x", {1, {1}}, one, two}, "expected rank 2"},
        {{"image", one, one, two}, "no input 'image'"},
        {{NULL, one, one, two}, "no input"},
    };
    for (size_t i = 0; i < SN_COUNT_OF(cases); i++) {
        const snug_profile profile = {&cases[i].range, 1};
        const snug_engine_options options = {sizeof options, .profiles = &profile,
                                             .profile_count = 1};
        ladder model;
        assert_fails(try_load_ladder(runtime, 2, 1, &options, &model), SNUG_INVALID_ARGUMENT,
                     cases[i].words);
        assert_null(model.engine);
    }
    close_runtime(runtime);
}

static void needs_are_known_per_profile_and_per_engine(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_with_profiles(runtime, 3);
    const int64_t largest[] = {8, 64, HUGE_ROWS};
    snug_need need = SNUG_INIT(snug_need);
    for (size_t i = 0; i < SN_COUNT_OF(largest); i++) {
        assert_ok(snug_engine_memory_for_profile(model.engine, i, &need));
        assert_int_equal(need.scratch, need_of(&model, largest[i]).scratch);
        assert_in_range(need.live, (size_t)largest[i] * ROW_BYTES, need.scratch);
    }
    assert_fails(snug_engine_memory_for_profile(model.engine, 3, &need), SNUG_INVALID_ARGUMENT,
                 "there is no profile 3");
    assert_ok(snug_engine_memory(model.engine, &need));
    assert_int_equal(need.scratch, need_of(&model, HUGE_ROWS).scratch);
    assert_int_equal(memory_of(runtime).peak, need.weights);
    snug_engine_release(model.engine);

    model = load_ladder(runtime, 2, 1, NULL);
    assert_fails(snug_engine_memory(model.engine, &need), SNUG_INVALID_ARGUMENT,
                 "input 'x' varies in size");
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_huge_profile_changes_nothing_for_a_small_request(void **state) {
    sn_test_counts counts[2];
    for (size_t i = 0; i < 2; i++) {
        snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
        hooks_of(runtime)->offer_tuning(device_of(runtime), 0);
        ladder model = load_with_profiles(runtime, 2 + i);
        request one = request_create(&model, 2, 1);
        request_run(&one, 6);
        counts[i] = counts_of(runtime);
        request_release(&one);
        snug_engine_release(model.engine);
        close_runtime(runtime);
    }
    assert_int_equal(counts[1].bytes, counts[0].bytes);
    assert_int_equal(counts[1].peak_bytes, counts[0].peak_bytes);
    assert_int_equal(counts[1].launches, counts[0].launches);
    assert_int_equal(counts[1].plays, counts[0].plays);
}

static void an_optimum_is_tuned_at_load_or_at_its_first_request(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    hooks_of(runtime)->offer_tuning(device_of(runtime), 0);
    ladder model = load_with_profiles(runtime, 2);
    size_t steps = counts_of(runtime).tunings;
    assert_true(steps > 0);
    run_ladder(&model, 33);
    assert_int_equal(counts_of(runtime).tunings, steps);
    run_ladder(&model, 32);
    assert_int_equal(counts_of(runtime).tunings, 2 * steps);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(a_shape_outside_every_profile_is_refused),
        ON_BOTH_DEVICES(any_number_of_contexts_may_choose_one_profile),
        ON_TEST_DEVICE(bad_profiles_are_refused_at_load),
        ON_BOTH_DEVICES(needs_are_known_per_profile_and_per_engine),
        ON_TEST_DEVICE(a_huge_profile_changes_nothing_for_a_small_request),
        ON_TEST_DEVICE(an_optimum_is_tuned_at_load_or_at_its_first_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
