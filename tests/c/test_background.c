/* Tuning on the runtime's own thread: requests go on, and it gives way to whoever needs it to. */
#include <pthread.h>

#include "runtime/engine/runtime.h"
#include "support/rig.h"

#define TUNABLE_STEPS 5

typedef struct scene {
    snug_runtime *runtime;
    ladder model;
    request one;
    pthread_t helper;
} scene;

static void run_at_once(request *one, int times) {
    for (int i = 0; i < times; i++) {
        assert_ok(snug_context_run(one->context));
        request_check(one);
    }
}

static void hold_tuning(const scene *self, bool held) {
    hooks_of(self->runtime)->hold_tuning(device_of(self->runtime), held);
}

/* The background thread is held inside the first kernel of a recurring shape. */
static scene start_tuning(void **state, snug_runtime_options options) {
    scene self = {.runtime = open_runtime(state, options)};
    hooks_of(self.runtime)->offer_tuning(device_of(self.runtime), 0);
    self.model = load_ladder(self.runtime, 16, 1, NULL);
    self.one = request_create(&self.model, 3, 1);
    hold_tuning(&self, true);
    run_at_once(&self.one, 3);
    while (counts_of(self.runtime).tunings == 0) {
        pause_briefly();
    }
    return self;
}

static void end_scene(scene *self) {
    request_release(&self->one);
    snug_engine_release(self->model.engine);
    close_runtime(self->runtime);
}

static void *let_go_once_asked(void *argument) {
    const scene *self = argument;
    while (!sn_background_must_yield(self->runtime)) {
        pause_briefly();
    }
    hold_tuning(self, false);
    return NULL;
}

static void expect_to_ask(scene *self) {
    assert_int_equal(pthread_create(&self->helper, NULL, let_go_once_asked, self), 0);
}

static void assert_it_gave_way_and_resumes(scene *self) {
    pthread_join(self->helper, NULL);
    assert_ok(snug_engine_wait_tuned(self->model.engine));
    assert_int_equal(counts_of(self->runtime).tunings, 1);
    request_run(&self->one, 5);
    assert_int_equal(counts_of(self->runtime).tunings, 1 + TUNABLE_STEPS);
    end_scene(self);
}

static void requests_replay_while_their_shape_is_tuned(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){0});
    run_at_once(&self.one, 4);
    assert_int_equal(stats_of(self.model.engine).replays, 4);
    size_t scratch = memory_of(self.runtime).scratch;
    hold_tuning(&self, false);
    assert_ok(snug_engine_wait_tuned(self.model.engine));
    assert_int_equal(counts_of(self.runtime).tunings, TUNABLE_STEPS);
    assert_true(scratch > PAGE);
    assert_int_equal(memory_of(self.runtime).scratch, PAGE);
    end_scene(&self);
}

static void it_gives_its_lane_to_a_request(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){.lanes = 1});
    expect_to_ask(&self);
    run_ladder(&self.model, 7);
    assert_it_gave_way_and_resumes(&self);
}

static void it_gives_its_memory_to_a_request(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){.budget = 22 * PAGE});
    expect_to_ask(&self);
    run_ladder(&self.model, 7);
    assert_true(memory_of(self.runtime).peak <= 22 * PAGE);
    assert_it_gave_way_and_resumes(&self);
}

static void a_trim_stops_it(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){0});
    expect_to_ask(&self);
    snug_runtime_trim(self.runtime);
    assert_int_equal(memory_of(self.runtime).scratch, 0);
    assert_it_gave_way_and_resumes(&self);
}

static void an_eviction_stops_it(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){0});
    expect_to_ask(&self);
    assert_ok(snug_engine_evict(self.model.engine));
    assert_int_equal(memory_of(self.runtime).weights, 0);
    assert_it_gave_way_and_resumes(&self);
}

static void unloading_stops_it_and_waits_for_no_other_engine(void **state) {
    scene self = start_tuning(state, (snug_runtime_options){0});
    ladder other = load_ladder(self.runtime, 2, 2, NULL);
    request queued = request_create(&other, 3, 1);
    run_at_once(&queued, 3);
    request_release(&queued);
    snug_engine_release(other.engine);

    expect_to_ask(&self);
    request_release(&self.one);
    snug_engine_release(self.model.engine);
    pthread_join(self.helper, NULL);
    assert_int_equal(counts_of(self.runtime).tunings, 1);
    close_runtime(self.runtime);
}

static void a_deterministic_engine_is_replayed_but_never_tuned(void **state) {
    scene self = {.runtime = open_runtime(state, (snug_runtime_options){0})};
    hooks_of(self.runtime)->offer_tuning(device_of(self.runtime), 0);
    const snug_engine_options options = {.size = sizeof options, .deterministic = true};
    self.model = load_ladder(self.runtime, 16, 1, &options);
    self.one = request_create(&self.model, 3, 1);
    request_run(&self.one, 6);
    assert_true(stats_of(self.model.engine).replays > 0);
    assert_int_equal(counts_of(self.runtime).tunings, 0);
    end_scene(&self);
}

static void it_evicts_no_other_engine(void **state) {
    scene self = {.runtime = open_runtime(state, (snug_runtime_options){.budget = 22 * PAGE})};
    hooks_of(self.runtime)->offer_tuning(device_of(self.runtime), 0);
    self.model = load_ladder(self.runtime, 16, 1, NULL);
    ladder other = load_ladder(self.runtime, 4, 2, NULL);
    self.one = request_create(&self.model, 3, 1);
    request_run(&self.one, 5);
    assert_int_equal(counts_of(self.runtime).tunings, TUNABLE_STEPS);
    assert_int_equal(stats_of(other.engine).evictions, 0);
    snug_engine_release(other.engine);
    end_scene(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(requests_replay_while_their_shape_is_tuned),
        ON_TEST_DEVICE(it_gives_its_lane_to_a_request),
        ON_TEST_DEVICE(it_gives_its_memory_to_a_request),
        ON_TEST_DEVICE(it_evicts_no_other_engine),
        ON_TEST_DEVICE(a_trim_stops_it),
        ON_TEST_DEVICE(an_eviction_stops_it),
        ON_TEST_DEVICE(unloading_stops_it_and_waits_for_no_other_engine),
        ON_TEST_DEVICE(a_deterministic_engine_is_replayed_but_never_tuned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
