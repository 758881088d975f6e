/* New sizes are planned from templates, of which a planner keeps a bounded number. */
#include <pthread.h>

#include "plan/planner.h"
#include "runtime/engine/engine.h"
#include "support/model.h"
#include "support/rig.h"

#define THREADS 4

static void one_template_serves_all_sizes(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    run_ladder(&model, 100);
    uint64_t traces = sn_planner_traces(model.engine->planner);
    uint64_t plans = stats_of(model.engine).plans_built;
    for (int64_t rows = 101; rows <= 130; rows++) {
        run_ladder(&model, rows);
    }
    assert_int_equal(stats_of(model.engine).plans_built, plans + 30);
    assert_int_equal(sn_planner_traces(model.engine->planner), traces);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void only_sizes_that_recur_stay_cached(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    const size_t *cached = &model.engine->plans.entries.count;
    run_ladder(&model, 1);
    run_ladder(&model, 1);
    for (int64_t rows = 2; rows < 102; rows++) {
        run_ladder(&model, rows);
    }
    assert_int_equal(*cached, 1 + SN_PROBATION_LENGTH);
    for (int64_t rows = 2; rows < 102; rows++) {
        run_ladder(&model, rows);
    }
    assert_int_equal(*cached, 101);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

/* Plans both segments of the spreader. Gives 0 on failure, and else its output's bytes. */
static size_t plan_spread(sn_planner *planner, int64_t rows) {
    const snug_shape shapes[] = {{2, {1, WIDTH}}, {1, {2}}};
    const bool staged[] = {true, true, true};
    const int64_t reads[] = {rows, WIDTH};
    sn_plan *first = NULL;
    sn_plan *second = NULL;
    bool planned =
        sn_plan_first(planner, &(sn_request){shapes, staged, staged + 2, SN_EFFORT_QUICK, {0}},
                      &first) == SNUG_OK &&
        sn_plan_next(first, reads, SN_EFFORT_QUICK, &second) == SNUG_OK;
    size_t size = planned && second->cost > 0 ? second->outputs[0].size : 0;
    sn_plan_release(first);
    sn_plan_release(second);
    return size;
}

static void *plan_many_spreads(void *planner) {
    for (int64_t rows = 2; rows < 500; rows++) {
        if (plan_spread(planner, rows) != (size_t)rows * ROW_BYTES) {
            return NULL;
        }
    }
    return planner;
}

static void later_segments_share_templates_among_threads(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_engine *spreader = load_spreader(runtime);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, plan_many_spreads, spreader->planner),
                         0);
    }
    for (int i = 0; i < THREADS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_in_range(sn_planner_traces(spreader->planner), 2, 2 * THREADS);
    snug_engine_release(spreader);
    close_runtime(runtime);
}

/* Each pattern of empty inputs, and each of staged ones, needs a template of its own. */
static void the_cache_of_templates_is_bounded(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    test_model model = {0};
    const char *const names[] = {"a", "b", "c", "d", "e"};
    for (size_t i = 0; i < SN_COUNT_OF(names); i++) {
        model_input(&model, names[i], SNUG_FLOAT32, names[i]);
    }
    model_node(&model, "Concat", "a b c d e", "y");
    model_integer(&model, "axis", 0);
    model_output(&model, "y");
    snug_engine *engine = model_load(&model, runtime, NULL);
    for (unsigned pattern = 0; pattern < 1024; pattern++) {
        snug_shape shapes[SN_COUNT_OF(names)];
        bool staged[SN_COUNT_OF(names) + 1] = {0};
        for (size_t i = 0; i < SN_COUNT_OF(names); i++) {
            shapes[i] = (snug_shape){1, {pattern >> i & 1}};
            staged[i] = pattern >> (SN_COUNT_OF(names) + i) & 1;
        }
        sn_plan *plan = NULL;
        const sn_request asked = {
            shapes, staged, staged + SN_COUNT_OF(names), SN_EFFORT_QUICK, {0}};
        assert_ok(sn_plan_first(engine->planner, &asked, &plan));
        assert_int_equal(plan->outputs[0].type.dims[0], __builtin_popcount(pattern % 32));
        sn_plan_release(plan);
    }
    assert_int_equal(sn_planner_traces(engine->planner), 1024);
    assert_int_equal(engine->planner->template_count, SN_MOST_TEMPLATES);
    snug_engine_release(engine);
    model_release(&model);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(one_template_serves_all_sizes),
        ON_TEST_DEVICE(only_sizes_that_recur_stay_cached),
        ON_TEST_DEVICE(later_segments_share_templates_among_threads),
        ON_TEST_DEVICE(the_cache_of_templates_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
