/* Warm requests: replays, tuning, and weights that return behind a running request. */
#include <string.h>

#include "runtime/engine/runtime.h"
#include "support/rig.h"

#define WARM 5

typedef struct scene {
    snug_runtime *runtime;
    ladder model;
    request one;
} scene;

/* With a request on the device, and kernels that can be tuned. */
static scene set_scene(void **state, size_t budget, size_t workspace, snug_engine_options options) {
    scene self = {.runtime = open_runtime(state, (snug_runtime_options){.budget = budget})};
    hooks_of(self.runtime)->offer_tuning(device_of(self.runtime), workspace);
    options.size = sizeof options;
    self.model = load_ladder(self.runtime, 16, 1, &options);
    self.one = request_create(&self.model, 3, 1);
    request_move(&self.one);
    return self;
}

static void end_scene(scene *self) {
    request_release(&self->one);
    snug_engine_release(self->model.engine);
    close_runtime(self->runtime);
}

/* What the device did for one run. */
static sn_test_counts count_run(scene *self) {
    sn_test_counts before = counts_of(self->runtime);
    assert_ok(snug_context_run(self->one.context));
    sn_test_counts after = counts_of(self->runtime);
    request_check(&self->one);
    return (sn_test_counts){.handles_created = after.handles_created - before.handles_created,
                            .captures = after.captures - before.captures,
                            .launches = after.launches - before.launches,
                            .plays = after.plays - before.plays,
                            .executed = after.executed - before.executed,
                            .tunings = after.tunings - before.tunings,
                            .waits = after.waits - before.waits};
}

static void assert_one_replay(scene *self) {
    sn_test_counts run = count_run(self);
    assert_int_equal(run.plays, 1);
    assert_int_equal(run.launches, 0);
    assert_int_equal(run.waits, 1);
    assert_int_equal(run.captures, 0);
    assert_int_equal(run.handles_created, 0);
}

static void a_warm_run_is_one_replay_and_one_wait(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    assert_one_replay(&self);
    assert_int_equal(stats_of(self.model.engine).staged_bytes, 0);
    end_scene(&self);
}

static void every_run_executes_once(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){.no_tuning = true});
    sn_test_counts first = count_run(&self);
    assert_int_equal(first.captures, 0);
    for (int i = 0; i < WARM; i++) {
        assert_int_equal(count_run(&self).executed, first.executed);
    }
    assert_true(stats_of(self.model.engine).replays > 0);
    assert_int_equal(counts_of(self.runtime).tunings, 0);
    end_scene(&self);
}

static void tensors_that_move_cost_one_more_capture(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    for (int i = 0; i < 30; i++) {
        request_move(&self.one);
        assert_int_equal(count_run(&self).plays, 1);
        request_run(&self.one, i % 3);
    }
    assert_int_equal(counts_of(self.runtime).captures, 2);
    request_run(&self.one, 20);
    assert_one_replay(&self);
    assert_int_equal(counts_of(self.runtime).replays, 1);
    end_scene(&self);
}

static void scratch_that_moves_is_not_replayed_at_its_old_place(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    for (int i = 0; i < 10; i++) {
        void *scratch = upload(self.runtime, NULL, 5 * PAGE);
        assert_ok(snug_context_set_scratch(self.one.context, scratch, 5 * PAGE));
        snug_runtime_trim(self.runtime);
        request_run(&self.one, 2);
        snug_runtime_free(self.runtime, scratch, NULL);
        assert_ok(snug_context_set_scratch(self.one.context, NULL, 0));
        snug_runtime_trim(self.runtime);
        request_run(&self.one, 2);
    }
    assert_in_range(counts_of(self.runtime).captures, 1, 3);
    end_scene(&self);
}

static void replays_stay_valid_as_pages_come_and_go(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    snug_runtime_trim(self.runtime);
    assert_int_equal(count_run(&self).plays, 1);
    run_ladder(&self.model, ROWS_PER_PAGE);
    assert_one_replay(&self);
    assert_ok(snug_engine_evict(self.model.engine));
    assert_int_equal(count_run(&self).handles_created, 1);
    assert_one_replay(&self);
    assert_int_equal(counts_of(self.runtime).captures, 1);
    end_scene(&self);
}

static void a_request_starts_before_its_weights_are_back(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 64, 1, NULL);
    request one = request_create(&model, 30, 1);
    request_move(&one);
    request_run(&one, WARM);
    assert_ok(snug_engine_evict(model.engine));
    hooks_of(runtime)->hold(device_of(runtime), runtime->pool.weight_stream, true);
    size_t executed = counts_of(runtime).executed;
    assert_ok(snug_context_enqueue(one.context, NULL));
    while (counts_of(runtime).executed == executed) {
        pause_briefly();
    }
    let_stream_go(runtime, runtime->pool.weight_stream);
    request_check(&one);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_failed_capture_only_costs_speed(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    hooks_of(self.runtime)->fail_captures(device_of(self.runtime), true);
    request_run(&self.one, 2 * WARM);
    assert_int_equal(counts_of(self.runtime).captures, 1);
    assert_int_equal(stats_of(self.model.engine).replays, 0);
    end_scene(&self);
}

static void replay_can_be_turned_off(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){.no_replay = true});
    request_run(&self.one, WARM);
    assert_int_equal(counts_of(self.runtime).captures, 0);
    end_scene(&self);
}

static void replays_keep_within_the_budget_and_give_way(void **state) {
    const size_t budget = 40 * PAGE;
    scene self = set_scene(state, budget, 0, (snug_engine_options){.no_tuning = true});
    for (int64_t rows = 1; rows < 10; rows++) {
        request other = request_create(&self.model, rows, 1);
        request_run(&other, WARM);
        request_release(&other);
    }
    assert_in_range(memory_of(self.runtime).replays, 1, budget / 16);
    size_t rest = budget - memory_of(self.runtime).buffers;
    void *all = upload(self.runtime, NULL, rest);
    assert_int_equal(counts_of(self.runtime).replays, 0);
    snug_runtime_free(self.runtime, all, NULL);
    request_run(&self.one, WARM);
    assert_one_replay(&self);
    end_scene(&self);
}

static void tuning_never_touches_the_callers_tensors(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    assert_int_equal(counts_of(self.runtime).tunings, 5);
    float x[3 * WIDTH];
    assert_ok(snug_runtime_copy(self.runtime, x, self.one.on_device[0], sizeof x, NULL));
    assert_memory_equal(x, self.one.x, sizeof x);
    assert_int_equal(memory_of(self.runtime).scratch, PAGE);
    end_scene(&self);
}

static void tuning_ahead_spares_the_requests(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    const snug_named_shape shapes[] = {{"x", {2, {3, WIDTH}}}, {"picks", {1, {3}}}};
    assert_ok(snug_engine_tune(self.model.engine, shapes, 2));
    assert_int_equal(counts_of(self.runtime).tunings, 5);
    assert_int_equal(memory_of(self.runtime).scratch, 0);
    request_run(&self.one, 2);
    assert_one_replay(&self);
    assert_int_equal(counts_of(self.runtime).tunings, 5);
    end_scene(&self);
}

static void tuning_grows_rarer_as_shapes_multiply(void **state) {
    scene self = set_scene(state, 24 * PAGE, 0, (snug_engine_options){0});
    for (int64_t rows = 1; rows <= 12; rows++) {
        request other = request_create(&self.model, rows, 1);
        request_run(&other, 3);
        assert_int_equal(counts_of(self.runtime).tunings, 5 * SN_MIN(rows, 8));
        request_run(&other, rows == 12 ? 4 : 0);
        request_release(&other);
    }
    assert_int_equal(counts_of(self.runtime).tunings, 5 * 9);
    end_scene(&self);
}

static void passing_shapes_do_not_flush_out_a_tuned_plan(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    request_release(&self.one);
    for (int64_t rows = 4; rows < 600; rows++) {
        assert_true(need_of(&self.model, rows).complete);
    }
    self.one = request_create(&self.model, 3, 1);
    request_move(&self.one);
    assert_int_equal(count_run(&self).plays, 1);
    end_scene(&self);
}

static void a_tuned_plan_that_outgrows_the_budget_is_passed_over(void **state) {
    scene self = set_scene(state, 22 * PAGE, 8 * PAGE, (snug_engine_options){0});
    request_run(&self.one, WARM);
    assert_int_equal(counts_of(self.runtime).tunings, 5);
    assert_int_equal(stats_of(self.model.engine).splits, 0);
    assert_one_replay(&self);
    end_scene(&self);
}

static void scratch_as_large_as_quoted_stays_enough(void **state) {
    scene self = set_scene(state, 0, 8 * PAGE, (snug_engine_options){0});
    snug_need need = SNUG_INIT(snug_need);
    assert_ok(snug_context_memory(self.one.context, &need));
    void *scratch = upload(self.runtime, NULL, need.scratch);
    assert_ok(snug_context_set_scratch(self.one.context, scratch, need.scratch));
    request_run(&self.one, WARM);
    assert_true(need_of(&self.model, 3).scratch > 8 * PAGE);
    snug_runtime_free(self.runtime, scratch, NULL);
    end_scene(&self);
}

static void kernels_can_be_timed_apart(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, WARM);
    const snug_kernel_time *times = NULL;
    size_t count = 0;
    assert_ok(snug_context_time_kernels(self.one.context, &times, &count));
    request_check(&self.one);
    assert_int_equal(count, 9);
    assert_string_equal(times[count - 1].op, "LogSoftmax");
    assert_string_equal(times[count - 1].kernel, "tuned");
    end_scene(&self);
}

static void a_librarys_kernels_are_launched_outside_graphs(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    hooks_of(self.runtime)->tune_to_library(device_of(self.runtime));
    request_run(&self.one, WARM);
    sn_test_counts run = count_run(&self);
    assert_true(run.launches > 0);
    end_scene(&self);
}

static void count_warning(void *count, const char *message) {
    assert_non_null(strstr(message, "cannot build a CUDA graph"));
    ++*(int *)count;
}

static void a_graph_that_cannot_be_built_is_warned_of_once(void **state) {
    int count = 0;
    snug_runtime *runtime =
        open_runtime(state, (snug_runtime_options){.warn = count_warning, .warn_user = &count});
    hooks_of(runtime)->fail_captures(device_of(runtime), true);
    ladder model = load_ladder(runtime, 2, 1, NULL);
    for (int turn = 0; turn < 4 * WARM; turn++) {
        run_ladder(&model, 1 + turn % 2);
    }
    assert_int_equal(count, 1);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void profilers_get_a_range_for_the_request_and_each_layer(void **state) {
    scene self = set_scene(state, 0, 0, (snug_engine_options){0});
    request_run(&self.one, 1);
    assert_int_equal(counts_of(self.runtime).ranges, 1 + 9);
    end_scene(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_GPUS(a_warm_run_is_one_replay_and_one_wait),
        ON_TEST_DEVICE(every_run_executes_once),
        ON_GPUS(tensors_that_move_cost_one_more_capture),
        ON_GPUS(scratch_that_moves_is_not_replayed_at_its_old_place),
        ON_GPUS(replays_stay_valid_as_pages_come_and_go),
        ON_TEST_DEVICE(a_request_starts_before_its_weights_are_back),
        ON_GPUS(a_failed_capture_only_costs_speed),
        ON_GPUS(replay_can_be_turned_off),
        ON_TEST_DEVICE(replays_keep_within_the_budget_and_give_way),
        ON_TEST_DEVICE(tuning_never_touches_the_callers_tensors),
        ON_TEST_DEVICE(tuning_ahead_spares_the_requests),
        ON_TEST_DEVICE(tuning_grows_rarer_as_shapes_multiply),
        ON_GPUS(passing_shapes_do_not_flush_out_a_tuned_plan),
        ON_TEST_DEVICE(a_tuned_plan_that_outgrows_the_budget_is_passed_over),
        ON_TEST_DEVICE(scratch_as_large_as_quoted_stays_enough),
        ON_TEST_DEVICE(kernels_can_be_timed_apart),
        ON_TEST_DEVICE(a_librarys_kernels_are_launched_outside_graphs),
        ON_TEST_DEVICE(a_graph_that_cannot_be_built_is_warned_of_once),
        ON_TEST_DEVICE(profilers_get_a_range_for_the_request_and_each_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
