/* Who goes first, and requests that are cancelled or run out of time while they wait. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/engine/runtime.h"
#include "support/model.h"
#include "support/rig.h"

/* So many launches make a request large, whatever its size. */
#define LARGE_STEPS 400
#define MOST_CALLS 200

typedef struct scene {
    snug_runtime *runtime;
    ladder small;
    snug_engine *large;
    request stalled;
    snug_stream stream;
} scene;

static snug_engine *load_large(snug_runtime *runtime) {
    test_model file = {0};
    model_input(&file, "v0", SNUG_FLOAT32, "1 64");
    char names[2][16];
    for (int i = 0; i < LARGE_STEPS; i++) {
        snprintf(names[0], sizeof names[0], "v%d", i);
        snprintf(names[1], sizeof names[1], "v%d", i + 1);
        model_node(&file, "LogSoftmax", names[0], names[1]);
    }
    model_output(&file, names[1]);
    snug_engine *engine = model_load(&file, runtime, NULL);
    model_release(&file);
    return engine;
}

static scene open_scene(void **state, int lanes) {
    scene self = {.runtime = open_runtime(state, (snug_runtime_options){.lanes = lanes})};
    self.small = load_ladder(self.runtime, 2, 1, NULL);
    self.large = load_large(self.runtime);
    self.stalled = request_create(&self.small, 1, 1);
    request_move(&self.stalled);
    return self;
}

/* Takes a lane until finish_stream. */
static void stall(scene *self) {
    self->stream = create_held_stream(self->runtime);
    assert_ok(snug_context_enqueue(self->stalled.context, self->stream));
}

static void close_scene(scene *self) {
    request_release(&self->stalled);
    snug_engine_release(self->small.engine);
    snug_engine_release(self->large);
    close_runtime(self->runtime);
}

/* A small or a large request, for a thread of its own or for submitting. */
typedef struct call {
    snug_context *context;
    request small;
    float x[WIDTH];
    pthread_t thread;
    snug_status status;
} call;

static void prepare(call *self, const scene *world, bool is_large, int priority) {
    *self = (call){0};
    if (is_large) {
        assert_ok(snug_context_create(world->large, &self->context));
        const snug_tensor x = matrix(self->x, SNUG_HOST, 1);
        assert_ok(snug_context_set_input(self->context, "v0", &x));
    } else {
        self->small = request_create(&world->small, 2, 1);
        self->context = self->small.context;
    }
    assert_ok(snug_context_set_priority(self->context, priority));
}

static void *run_call(void *argument) {
    call *self = argument;
    self->status = snug_context_run(self->context);
    return NULL;
}

static void start(call *self) {
    assert_int_equal(pthread_create(&self->thread, NULL, run_call, self), 0);
}

static void release(call *self) {
    if (self->small.context != NULL) {
        request_release(&self->small);
    } else {
        snug_context_release(self->context);
    }
}

static void finish(call *self, snug_status expected) {
    pthread_join(self->thread, NULL);
    assert_int_equal(self->status, expected);
    if (self->small.context != NULL && expected == SNUG_OK) {
        request_check(&self->small);
    }
    release(self);
}

/* Starts a call for each letter, in turn: s is small, L large, and P large with a priority. Checks
 * the order in which they then wait. */
static void assert_queue(void **state, const char *arrivals, const char *expected) {
    scene self = open_scene(state, 1);
    stall(&self);
    static call calls[MOST_CALLS];
    size_t count = strlen(arrivals);
    for (size_t i = 0; i < count; i++) {
        prepare(&calls[i], &self, arrivals[i] != 's', arrivals[i] == 'P');
        start(&calls[i]);
        await_waiters(self.runtime, i + 1);
    }
    sn_rank ranks[MOST_CALLS];
    assert_int_equal(list_waiters(self.runtime, ranks, MOST_CALLS), count);
    char found[MOST_CALLS + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        found[i] = "sLP"[(ranks[i].cost >= SN_LARGE_COST) + ranks[i].priority];
    }
    assert_string_equal(found, expected);
    finish_stream(self.runtime, self.stream);
    for (size_t i = 0; i < count; i++) {
        finish(&calls[i], SNUG_OK);
    }
    close_scene(&self);
}

static void small_requests_overtake_large_ones_and_priority_overtakes_both(void **state) {
    assert_queue(state, "LLssP", "PssLL");
}

static void a_large_request_lets_by_only_its_own_worth_of_work(void **state) {
    /* A small request has nine steps, and each step costs about one launch. */
    const size_t passing = LARGE_STEPS / 9 + 1;
    char arrivals[MOST_CALLS] = "LL";
    char expected[MOST_CALLS] = {0};
    memset(arrivals + 2, 's', passing + 3);
    memset(expected, 's', passing + 5);
    expected[passing] = expected[passing + 4] = 'L';
    assert_queue(state, arrivals, expected);
}

static size_t launches_of_kind(const scene *self, sn_stream_kind kind) {
    return counts_of(self->runtime).executed_by_kind[kind];
}

static void a_large_request_is_confined_only_while_small_ones_are_about(void **state) {
    scene self = open_scene(state, 0);
    call large;
    prepare(&large, &self, true, 0);
    assert_ok(snug_context_run(large.context));
    size_t whole = launches_of_kind(&self, SN_STREAM_PLAIN);
    assert_int_equal(launches_of_kind(&self, SN_STREAM_CONFINED), 0);
    /* On a busy machine a small request may be forgotten before the large one arrives. */
    while (launches_of_kind(&self, SN_STREAM_CONFINED) == 0) {
        run_ladder(&self.small, 1);
        assert_ok(snug_context_run(large.context));
    }
    assert_int_equal(launches_of_kind(&self, SN_STREAM_CONFINED), whole);
    assert_ok(snug_context_set_priority(large.context, 1));
    run_ladder(&self.small, 1);
    assert_ok(snug_context_run(large.context));
    assert_int_equal(launches_of_kind(&self, SN_STREAM_CONFINED), whole);
    assert_int_equal(launches_of_kind(&self, SN_STREAM_URGENT), 0);
    release(&large);
    close_scene(&self);
}

static void an_urgent_enqueue_keeps_the_order_of_the_callers_stream(void **state) {
    scene self = open_scene(state, 0);
    request_run(&self.stalled, 1);
    size_t whole = launches_of_kind(&self, SN_STREAM_PLAIN);
    stall(&self);
    request urgent = request_create(&self.small, 5, 2);
    request_move(&urgent);
    assert_ok(snug_context_set_priority(urgent.context, 1));
    for (size_t turn = 0; turn < 6; turn++) {
        snug_stream stream = create_held_stream(self.runtime);
        assert_ok(snug_context_enqueue(urgent.context, stream));
        pause_briefly();
        assert_int_equal(launches_of_kind(&self, SN_STREAM_URGENT), whole * turn);
        finish_stream(self.runtime, stream);
        assert_int_equal(launches_of_kind(&self, SN_STREAM_URGENT), whole * (turn + 1));
        request_check(&urgent);
    }
    finish_stream(self.runtime, self.stream);
    request_release(&urgent);
    close_scene(&self);
}

static void kernels_are_told_of_a_crowd_unless_the_bits_must_not_change(void **state) {
    scene self = open_scene(state, 0);
    const snug_engine_options options = {sizeof options, .deterministic = true};
    ladder exact = load_ladder(self.runtime, 2, 2, &options);
    snug_stream streams[3];
    request others[3];
    for (size_t i = 0; i < 3; i++) {
        run_ladder(&self.small, 1);
        others[i] = request_create(&self.small, 1, 1);
        request_move(&others[i]);
        streams[i] = create_held_stream(self.runtime);
        assert_ok(snug_context_enqueue(others[i].context, streams[i]));
        assert_ok(snug_engine_wait_tuned(self.small.engine));
    }
    run_ladder(&exact, 1);
    assert_int_equal(counts_of(self.runtime).crowded_requests, 0);
    run_ladder(&self.small, 2);
    assert_int_equal(counts_of(self.runtime).crowded_requests, 1);
    for (size_t i = 0; i < 3; i++) {
        finish_stream(self.runtime, streams[i]);
    }
    for (size_t i = 0; i < 3; i++) {
        request_release(&others[i]);
    }
    snug_engine_release(exact.engine);
    close_scene(&self);
}

static void a_timeout_covers_the_wait_for_a_lane(void **state) {
    scene self = open_scene(state, 1);
    stall(&self);
    request late = request_create(&self.small, 2, 1);
    assert_fails(snug_context_set_timeout(late.context, -1), SNUG_INVALID_ARGUMENT, "timeout");
    assert_ok(snug_context_set_timeout(late.context, 0.2));
    assert_fails(snug_context_run(late.context), SNUG_DEADLINE_EXCEEDED, "timeout of 0.2 s");
    assert_true(snug_context_waited(late.context) > 0.05);
    snug_tensor y;
    assert_fails(snug_context_output(late.context, 0, &y), SNUG_INVALID_ARGUMENT, "no result");
    finish_stream(self.runtime, self.stream);
    assert_ok(snug_context_set_timeout(late.context, 0));
    request_run(&late, 1);
    assert_true(snug_context_waited(late.context) == 0);
    request_release(&late);
    close_scene(&self);
}

static bool says_yes(void *calls) {
    ++*(int *)calls;
    return true;
}

static void a_waiting_request_can_be_cancelled(void **state) {
    scene self = open_scene(state, 1);
    stall(&self);
    call calls[2];
    for (size_t i = 0; i < 2; i++) {
        prepare(&calls[i], &self, false, 0);
        assert_false(snug_context_cancel(calls[i].context));
        start(&calls[i]);
        await_waiters(self.runtime, i + 1);
    }
    assert_true(snug_context_cancel(calls[0].context));
    finish(&calls[0], SNUG_CANCELLED);

    int checks = 0;
    request checked = request_create(&self.small, 2, 1);
    assert_ok(snug_context_set_cancel_check(checked.context, says_yes, &checks));
    assert_fails(snug_context_run(checked.context), SNUG_CANCELLED, "cancelled");
    assert_int_equal(checks, 1);
    request_release(&checked);

    finish_stream(self.runtime, self.stream);
    finish(&calls[1], SNUG_OK);
    close_scene(&self);
}

static bool cancel_instead(void *context, size_t index, size_t bytes, snug_tensor *tensor) {
    (void)index;
    static float y[WIDTH];
    assert_int_equal(bytes, sizeof y);
    assert_false(snug_context_cancel(context));
    tensor->data = y;
    return true;
}

static void a_request_stops_between_segments(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_engine *engine = load_spreader(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    spread inputs;
    bind_spread(context, &inputs, 1);
    /* The allocator is called once the first segment has given the output's size. */
    snug_context_set_output_allocator(context, cancel_instead, context);
    assert_fails(snug_context_run(context), SNUG_CANCELLED, "between two segments");
    snug_context_set_output_allocator(context, NULL, NULL);
    assert_ok(snug_context_run(context));
    snug_context_release(context);
    snug_engine_release(engine);
    close_runtime(runtime);
}

static void submitted_requests_stop_while_every_thread_is_taken(void **state) {
    scene self = open_scene(state, 1);
    stall(&self);
    call calls[4];
    for (size_t i = 0; i < 4; i++) {
        prepare(&calls[i], &self, false, 0);
        assert_ok(snug_context_set_timeout(calls[i].context, i == 2 ? 0.05 : 0));
        assert_ok(snug_context_submit(calls[i].context, NULL, NULL));
    }
    assert_fails(snug_context_wait(calls[2].context), SNUG_DEADLINE_EXCEEDED, "timeout");
    assert_true(snug_context_cancel(calls[1].context));
    assert_fails(snug_context_wait(calls[1].context), SNUG_CANCELLED, "cancelled");
    finish_stream(self.runtime, self.stream);
    for (size_t i = 0; i < 4; i += 3) {
        assert_ok(snug_context_wait(calls[i].context));
        request_check(&calls[i].small);
    }
    for (size_t i = 0; i < 4; i++) {
        release(&calls[i]);
    }
    close_scene(&self);
}

static void a_small_submission_reaches_the_pool_past_large_ones(void **state) {
    scene self = open_scene(state, 1);
    stall(&self);
    call calls[4];
    for (size_t i = 0; i < 4; i++) {
        prepare(&calls[i], &self, i < 3, 0);
        assert_ok(snug_context_submit(calls[i].context, NULL, NULL));
        await_waiters(self.runtime, 1);
    }
    await_waiters(self.runtime, 2);
    sn_rank ranks[4];
    assert_int_equal(list_waiters(self.runtime, ranks, 4), 2);
    assert_true(ranks[0].cost < SN_LARGE_COST && ranks[1].cost >= SN_LARGE_COST);
    finish_stream(self.runtime, self.stream);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(snug_context_wait(calls[i].context));
        release(&calls[i]);
    }
    close_scene(&self);
}

static void linger(void *stage, snug_status status) {
    assert_ok(status);
    atomic_store((atomic_int *)stage, 1);
    while (atomic_load((atomic_int *)stage) != 2) {
        pause_briefly();
    }
}

static void a_submission_is_not_done_until_its_completion_returns(void **state) {
    scene self = open_scene(state, 0);
    atomic_int stage = 0;
    assert_ok(snug_context_submit(self.stalled.context, linger, &stage));
    while (stage == 0) {
        pause_briefly();
    }
    assert_false(snug_context_done(self.stalled.context));
    stage = 2;
    assert_ok(snug_context_wait(self.stalled.context));
    assert_true(snug_context_done(self.stalled.context));
    close_scene(&self);
}

static void *evict(void *engine) {
    assert_ok(snug_engine_evict(engine));
    return NULL;
}

static void a_request_whose_weights_are_leaving_holds_up_no_other(void **state) {
    scene self = open_scene(state, 0);
    ladder other = load_ladder(self.runtime, 2, 2, NULL);
    stall(&self);
    size_t waits = counts_of(self.runtime).waits;
    pthread_t evictor;
    assert_int_equal(pthread_create(&evictor, NULL, evict, self.small.engine), 0);
    while (counts_of(self.runtime).waits == waits) {
        pause_briefly();
    }
    call blocked;
    prepare(&blocked, &self, false, 0);
    start(&blocked);
    await_waiters(self.runtime, 1);
    run_ladder(&other, 3);
    finish_stream(self.runtime, self.stream);
    pthread_join(evictor, NULL);
    finish(&blocked, SNUG_OK);
    snug_engine_release(other.engine);
    close_scene(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(small_requests_overtake_large_ones_and_priority_overtakes_both),
        ON_TEST_DEVICE(a_large_request_lets_by_only_its_own_worth_of_work),
        ON_TEST_DEVICE(a_large_request_is_confined_only_while_small_ones_are_about),
        ON_TEST_DEVICE(an_urgent_enqueue_keeps_the_order_of_the_callers_stream),
        ON_TEST_DEVICE(kernels_are_told_of_a_crowd_unless_the_bits_must_not_change),
        ON_GPUS(a_timeout_covers_the_wait_for_a_lane),
        ON_GPUS(a_waiting_request_can_be_cancelled),
        ON_ALL_DEVICES(a_request_stops_between_segments),
        ON_GPUS(submitted_requests_stop_while_every_thread_is_taken),
        ON_TEST_DEVICE(a_small_submission_reaches_the_pool_past_large_ones),
        ON_BOTH_DEVICES(a_submission_is_not_done_until_its_completion_returns),
        ON_TEST_DEVICE(a_request_whose_weights_are_leaving_holds_up_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
