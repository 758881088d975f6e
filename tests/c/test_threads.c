/* Many threads load, run, trim, evict and unload on one runtime. For ThreadSanitizer above all.
 *
 * $SNUG_TEST_SEED changes the threads' choices, and $SNUG_TEST_TURNS how many each makes. */
#include <pthread.h>
#include <stdlib.h>

#include "support/rig.h"

#define THREADS 8
#define SHARED_MODELS 4
#define MODEL_PAGES 12

typedef struct crowd {
    snug_runtime *runtime;
    ladder models[SHARED_MODELS];
    snug_engine *spreader;
} crowd;

typedef struct member {
    const crowd *shared;
    pthread_t thread;
    uint64_t seed;
    uint64_t turns;
    snug_stream stream;
} member;

static const ladder *pick_model(member *self) {
    return &self->shared->models[random_next(&self->seed) % SHARED_MODELS];
}

/* Few sizes, so that they recur, get tuned and are replayed. */
static request pick_request(member *self, const ladder *model) {
    return request_create(model, random_between(&self->seed, 1, 3), random_next(&self->seed));
}

static void run_on_host(member *self) {
    request one = pick_request(self, pick_model(self));
    request_run(&one, 2);
    request_release(&one);
}

static void run_large(member *self) {
    run_ladder(pick_model(self), ROWS_PER_PAGE / 2 + random_between(&self->seed, 0, 1));
}

static void enqueue_on_device(member *self) {
    request one = pick_request(self, pick_model(self));
    request_move(&one);
    assert_ok(snug_context_enqueue(one.context, self->stream));
    assert_ok(snug_context_enqueue(one.context, self->stream));
    assert_ok(snug_context_wait(one.context));
    request_check(&one);
    request_release(&one);
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    (void)index;
    const member *self = user;
    tensor->location = SNUG_DEVICE;
    return snug_runtime_allocate(self->shared->runtime, bytes, self->stream, &tensor->data) ==
           SNUG_OK;
}

static void run_with_sizes_from_data(member *self) {
    snug_runtime *runtime = self->shared->runtime;
    snug_context *context = NULL;
    assert_ok(snug_context_create(self->shared->spreader, &context));
    snug_context_set_output_allocator(context, allocate_output, self);
    spread inputs;
    int64_t rows = random_between(&self->seed, 0, 2) * ROWS_PER_PAGE / 3;
    bind_spread(context, &inputs, rows);
    assert_ok(snug_context_enqueue(context, self->stream));
    snug_tensor output;
    assert_ok(snug_context_output(context, 0, &output));
    float *y = sn_alloc((size_t)rows, ROW_BYTES);
    assert_ok(snug_runtime_copy(runtime, y, output.data, (size_t)rows * ROW_BYTES, self->stream));
    assert_spread(&inputs, y);
    sn_free(y);
    snug_runtime_free(runtime, output.data, self->stream);
    snug_context_release(context);
}

/* The engine goes while its work is still queued. */
static void load_and_unload(member *self) {
    ladder model = load_ladder(self->shared->runtime, 2, random_next(&self->seed) % 100, NULL);
    request one = pick_request(self, &model);
    request_move(&one);
    request_run(&one, 4);
    assert_ok(snug_context_enqueue(one.context, self->stream));
    snug_engine_release(model.engine);
    snug_context_release(one.context);
    one.context = NULL;
    assert_ok(snug_runtime_synchronize(model.runtime, self->stream));
    request_check(&one);
    request_release(&one);
}

static void trim(member *self) {
    snug_runtime_trim(self->shared->runtime);
}

static void evict(member *self) {
    assert_ok(snug_engine_evict(pick_model(self)->engine));
}

static void ask(member *self) {
    const ladder *model = pick_model(self);
    int64_t rows = random_between(&self->seed, 1, 4);
    const snug_named_shape shapes[] = {{"x", {2, {rows, WIDTH}}}, {"picks", {1, {rows}}}};
    assert_true(need_of(model, rows).scratch >= (size_t)rows * ROW_BYTES);
    assert_ok(snug_engine_tune(model->engine, shapes, 2));
    assert_int_equal(stats_of(model->engine).failures, 0);
    snug_memory memory = memory_of(model->runtime);
    assert_true(memory.budget == 0 || memory.total + memory.replays <= memory.budget);
}

static void *take_turns(void *argument) {
    static void (*const actions[])(member *) = {
        run_on_host,
        run_on_host,
        enqueue_on_device,
        enqueue_on_device,
        run_large,
        run_with_sizes_from_data,
        load_and_unload,
        trim,
        evict,
        ask,
    };
    member *self = argument;
    for (uint64_t turn = 0; turn < self->turns; turn++) {
        actions[random_next(&self->seed) % SN_COUNT_OF(actions)](self);
    }
    return NULL;
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

static void run_crowd(void **state, snug_runtime_options options) {
    crowd shared = {.runtime = open_runtime(state, options)};
    hooks_of(shared.runtime)->offer_tuning(device_of(shared.runtime), PAGE / 4);
    for (size_t i = 0; i < SHARED_MODELS; i++) {
        shared.models[i] = load_ladder(shared.runtime, MODEL_PAGES, i, NULL);
    }
    shared.spreader = load_spreader(shared.runtime);
    uint64_t seed = setting("SNUG_TEST_SEED", 1);
    print_message("seed %llu\n", (unsigned long long)seed);
    member members[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        members[i] = (member){.shared = &shared,
                              .seed = random_next(&seed),
                              .turns = setting("SNUG_TEST_TURNS", 40),
                              .stream = create_held_stream(shared.runtime)};
        let_stream_go(shared.runtime, members[i].stream);
        assert_int_equal(pthread_create(&members[i].thread, NULL, take_turns, &members[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(members[i].thread, NULL);
        finish_stream(shared.runtime, members[i].stream);
    }
    uint64_t evictions = 0;
    for (size_t i = 0; i < SHARED_MODELS; i++) {
        evictions += stats_of(shared.models[i].engine).evictions;
        snug_engine_release(shared.models[i].engine);
    }
    assert_true(evictions > 0);
    snug_engine_release(shared.spreader);
    close_runtime(shared.runtime);
}

static void with_room_for_all(void **state) {
    run_crowd(state, (snug_runtime_options){.idle_timeout_ms = 4});
}

static void with_few_lanes(void **state) {
    run_crowd(state, (snug_runtime_options){.lanes = 2});
}

/* The threads' own tensors cannot be evicted, and a small one keeps a chunk of four pages. The
 * budget leaves room for six such chunks beside one model and its scratch. */
static void with_half_the_memory(void **state) {
    run_crowd(state, (snug_runtime_options){.budget = 40 * PAGE, .idle_timeout_ms = 20});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(with_room_for_all),
        ON_TEST_DEVICE(with_few_lanes),
        ON_TEST_DEVICE(with_half_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
