/* The budget holds. close_runtime checks, by the device's own count, that it was never passed. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/rig.h"

static void load_ladders(snug_runtime *runtime, ladder *models, size_t count, size_t pages) {
    for (size_t i = 0; i < count; i++) {
        models[i] = load_ladder(runtime, pages, i, NULL);
    }
}

static void close_all(snug_runtime *runtime, const ladder *models, size_t count) {
    for (size_t i = 0; i < count; i++) {
        snug_engine_release(models[i].engine);
    }
    close_runtime(runtime);
}

static void idle_scratch_goes_before_weights(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 13 * PAGE});
    ladder models[3];
    load_ladders(runtime, models, 3, 4);
    assert_ok(snug_engine_evict(models[2].engine));
    run_ladder(&models[0], ROWS_PER_PAGE);
    assert_in_range(memory_of(runtime).scratch, 2 * PAGE, 5 * PAGE);
    run_ladder(&models[2], 1);
    assert_int_equal(memory_of(runtime).weights, 12 * PAGE);
    assert_int_equal(memory_of(runtime).scratch, PAGE);
    close_all(runtime, models, 3);
}

static void the_least_recently_used_weights_leave_and_return(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 13 * PAGE});
    ladder models[4];
    load_ladders(runtime, models, 4, 4);
    assert_false(stats_of(models[3].engine).resident);
    const int order[] = {2, 0, 1, 3, 2, 1, 0};
    const int absent[] = {3, 3, 3, 2, 0, 0, 3};
    for (size_t turn = 0; turn < SN_COUNT_OF(order); turn++) {
        run_ladder(&models[order[turn]], 7);
        for (int i = 0; i < 4; i++) {
            assert_int_equal(stats_of(models[i].engine).resident, i != absent[turn]);
        }
    }
    assert_int_equal(stats_of(models[0].engine).evictions, 1);
    assert_int_equal(stats_of(models[1].engine).evictions, 0);
    close_all(runtime, models, 4);
}

static void scratch_in_steady_use_stays_while_weights_come_and_go(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 25 * PAGE});
    ladder models[13];
    load_ladders(runtime, models, SN_COUNT_OF(models), 2);
    int64_t many_rows = ROWS_PER_PAGE / (device_of(runtime)->is_host ? 1 : 2);
    snug_memory before = {0};
    for (size_t turn = 0; turn < 4 * SN_COUNT_OF(models); turn++) {
        before = turn == 2 * SN_COUNT_OF(models) ? memory_of(runtime) : before;
        run_ladder(&models[turn % SN_COUNT_OF(models)], turn % 2 ? 1 : many_rows);
    }
    snug_memory after = memory_of(runtime);
    assert_in_range(after.scratch, 2 * PAGE, 3 * PAGE);
    assert_int_equal(after.mappings - before.mappings, 2 * SN_COUNT_OF(models));
    assert_int_equal(after.copied_weights - before.copied_weights, 4 * SN_COUNT_OF(models) * PAGE);
    close_all(runtime, models, SN_COUNT_OF(models));
}

static void a_budget_too_small_for_a_model_gives_the_figures(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 4 * PAGE});
    ladder models[] = {load_ladder(runtime, 2, 1, NULL), load_ladder(runtime, 6, 2, NULL)};
    request large = request_create(&models[1], 1, 1);
    assert_fails(snug_context_run(large.context), SNUG_OUT_OF_MEMORY,
                 "458752 bytes are needed (weights 393216, scratch 65536, buffers 0), but the "
                 "budget is 262144 bytes");
    if (!device_of(runtime)->is_host) {
        assert_int_equal(counts_of(runtime).launches, 0);
    }
    assert_int_equal(stats_of(models[1].engine).failures, 1);
    assert_true(stats_of(models[0].engine).resident);
    run_ladder(&models[0], 3);
    request_release(&large);
    close_all(runtime, models, 2);
}

static void buffers_count_against_the_budget(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 8 * PAGE});
    ladder model = load_ladder(runtime, 4, 1, NULL);
    void *memory = NULL;
    assert_fails(snug_runtime_allocate(runtime, 9 * PAGE, NULL, &memory), SNUG_OUT_OF_MEMORY,
                 "buffers 589824");
    memory = upload(runtime, NULL, 6 * PAGE);
    assert_false(stats_of(model.engine).resident);
    request one = request_create(&model, 1, 1);
    assert_fails(snug_context_run(one.context), SNUG_OUT_OF_MEMORY, "buffers 393216");
    snug_runtime_free(runtime, memory, NULL);
    request_run(&one, 1);
    request_release(&one);
    close_all(runtime, &model, 1);
}

static void a_batch_that_cannot_fit_is_split(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 4 * PAGE});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, ROWS_PER_PAGE + 3, 1);
    assert_true(need_of(&model, one.rows).scratch > 2 * PAGE);
    request_run(&one, 6);
    assert_int_equal(stats_of(model.engine).splits, 6);
    run_ladder(&model, 9);
    assert_int_equal(stats_of(model.engine).splits, 6);
    request_release(&one);
    close_all(runtime, &model, 1);
}

static void a_split_batch_may_live_on_the_device(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 7 * PAGE});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, ROWS_PER_PAGE + 3, 1);
    request_move(&one);
    for (int i = 0; i < 6; i++) {
        assert_ok(snug_context_enqueue(one.context, NULL));
        request_check(&one);
    }
    assert_int_equal(stats_of(model.engine).splits, 6);
    request_release(&one);
    close_all(runtime, &model, 1);
}

static void a_size_that_comes_from_data_may_be_refused(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 4 * PAGE});
    snug_engine *engine = load_spreader(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    spread inputs;
    bind_spread(context, &inputs, 5 * ROWS_PER_PAGE);
    assert_fails(snug_context_run(context), SNUG_OUT_OF_MEMORY, "the budget is 262144 bytes");
    bind_spread(context, &inputs, ROWS_PER_PAGE);
    assert_ok(snug_context_run(context));
    snug_tensor y;
    assert_ok(snug_context_output(context, 0, &y));
    assert_spread(&inputs, y.data);
    snug_context_release(context);
    snug_engine_release(engine);
    close_runtime(runtime);
}

/* A request on a thread of its own. */
typedef struct errand {
    request work;
    pthread_t thread;
    atomic_bool done;
} errand;

static void *run_errand(void *argument) {
    errand *self = argument;
    request_run(&self->work, 1);
    self->done = true;
    return NULL;
}

static void start_errand(errand *self, const ladder *model, int64_t rows) {
    self->work = request_create(model, rows, 1);
    self->done = false;
    assert_int_equal(pthread_create(&self->thread, NULL, run_errand, self), 0);
}

static void finish_errand(errand *self) {
    pthread_join(self->thread, NULL);
    request_release(&self->work);
}

/* Four pages of buffers, one of scratch, and the model's weights stay in use until it is let go. */
static snug_stream stall(request *stalled, const ladder *model) {
    *stalled = request_create(model, 1, 1);
    request_move(stalled);
    snug_stream stream = create_held_stream(model->runtime);
    assert_ok(snug_context_enqueue(stalled->context, stream));
    return stream;
}

static void unstall(request *stalled, snug_stream stream) {
    finish_stream(stalled->model.runtime, stream);
    request_check(stalled);
}

static void a_wait_for_a_lane_is_no_wait_for_memory(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.lanes = 1});
    ladder model = load_ladder(runtime, 4, 1, NULL);
    request stalled;
    snug_stream stream = stall(&stalled, &model);
    errand next;
    start_errand(&next, &model, 1);
    await_waiters(runtime, 1);
    unstall(&stalled, stream);
    finish_errand(&next);
    assert_int_equal(stats_of(model.engine).memory_waits, 0);
    request_release(&stalled);
    close_all(runtime, &model, 1);
}

static void a_large_request_waits_and_small_ones_do_not_pass_it(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 14 * PAGE});
    ladder models[] = {load_ladder(runtime, 4, 1, NULL), load_ladder(runtime, 8, 2, NULL)};
    assert_ok(snug_engine_evict(models[1].engine));
    request stalled;
    snug_stream stream = stall(&stalled, &models[0]);
    run_ladder(&models[0], 1);
    errand large;
    errand small;
    start_errand(&large, &models[1], 2);
    await_waiters(runtime, 1);
    start_errand(&small, &models[0], 1);
    await_waiters(runtime, 2);
    assert_false(large.done || small.done);
    assert_true(stats_of(models[0].engine).resident);
    unstall(&stalled, stream);
    finish_errand(&large);
    finish_errand(&small);
    assert_int_equal(stats_of(models[1].engine).memory_waits, 1);
    assert_int_equal(stats_of(models[1].engine).splits, 0);
    assert_int_equal(stats_of(models[0].engine).evictions, 1);
    request_release(&stalled);
    close_all(runtime, models, 2);
}

static void *run_spreader(void *engine) {
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    for (int64_t turn = 0; turn < 6; turn++) {
        spread inputs;
        bind_spread(context, &inputs, 2 * ROWS_PER_PAGE - turn);
        assert_ok(snug_context_run(context));
        snug_tensor y;
        assert_ok(snug_context_output(context, 0, &y));
        assert_spread(&inputs, y.data);
    }
    snug_context_release(context);
    return NULL;
}

static void requests_that_grow_midway_do_not_deadlock(void **state) {
    /* Each takes one page at first, and then needs all. */
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 5 * PAGE});
    snug_engine *engine = load_spreader(runtime);
    pthread_t threads[4];
    for (size_t i = 0; i < SN_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, run_spreader, engine), 0);
    }
    for (size_t i = 0; i < SN_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    snug_engine_release(engine);
    close_runtime(runtime);
}

static void *evict(void *engine) {
    assert_ok(snug_engine_evict(engine));
    return NULL;
}

static void weights_never_leave_under_a_request(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 4, 1, NULL);
    request stalled;
    snug_stream stream = stall(&stalled, &model);
    size_t waits = counts_of(runtime).waits;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, evict, model.engine), 0);
    while (counts_of(runtime).waits == waits) {
        pause_briefly();
    }
    assert_int_equal(memory_of(runtime).weights, 4 * PAGE);
    unstall(&stalled, stream);
    pthread_join(thread, NULL);
    assert_int_equal(memory_of(runtime).weights, 0);
    request_run(&stalled, 1);
    request_release(&stalled);
    close_all(runtime, &model, 1);
}

static void a_full_device_takes_the_same_route(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    hooks_of(runtime)->limit_memory(device_of(runtime), 10 * PAGE);
    ladder models[4];
    load_ladders(runtime, models, 3, 4);
    models[3] = load_ladder(runtime, 12, 3, NULL);
    for (int turn = 0; turn < 6; turn++) {
        run_ladder(&models[turn % 3], 5);
    }
    assert_true(stats_of(models[0].engine).evictions > 0);
    run_ladder(&models[0], 4 * ROWS_PER_PAGE);
    assert_int_equal(stats_of(models[0].engine).splits, 1);
    request large = request_create(&models[3], 1, 1);
    assert_fails(snug_context_run(large.context), SNUG_OUT_OF_MEMORY,
                 "851968 bytes are needed (weights 786432, scratch 65536, buffers 0), but the "
                 "device has less than that free");
    run_ladder(&models[1], 5);
    assert_in_range(memory_of(runtime).peak, 0, 10 * PAGE);
    hooks_of(runtime)->limit_memory(device_of(runtime), 100 * PAGE);
    request_run(&large, 1);
    request_release(&large);
    close_all(runtime, models, 4);
}

static void idle_weights_make_way_for_the_drivers_own_needs(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    hooks_of(runtime)->limit_memory(device_of(runtime), 10 * PAGE);
    ladder models[3];
    load_ladders(runtime, models, 2, 4);
    hooks_of(runtime)->need_headroom(device_of(runtime), 3 * PAGE);
    run_ladder(&models[0], 5);
    assert_false(stats_of(models[1].engine).resident);

    hooks_of(runtime)->need_headroom(device_of(runtime), 7 * PAGE);
    models[2] = load_ladder(runtime, 2, 2, NULL);
    assert_false(stats_of(models[0].engine).resident);
    request one = request_create(&models[0], 1, 1);
    assert_fails(snug_context_run(one.context), SNUG_OUT_OF_MEMORY, "no room for a kernel");
    run_ladder(&models[2], 5);
    request_release(&one);
    close_all(runtime, models, 3);
}

static void each_refusal_of_pages_is_survived(void **state) {
    for (int nth = 1; nth <= 8; nth++) {
        snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 12 * PAGE});
        hooks_of(runtime)->fail_create_pages(device_of(runtime), nth);
        ladder models[3];
        load_ladders(runtime, models, 3, 4);
        for (int turn = 0; turn < 6; turn++) {
            run_ladder(&models[turn % 3], turn == 4 ? ROWS_PER_PAGE / 2 : 2);
            assert_int_equal(memory_of(runtime).total, counts_of(runtime).bytes);
        }
        assert_true(counts_of(runtime).handles_created >= (size_t)nth);
        close_all(runtime, models, 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(idle_scratch_goes_before_weights),
        ON_ALL_DEVICES(the_least_recently_used_weights_leave_and_return),
        ON_BOTH_DEVICES(scratch_in_steady_use_stays_while_weights_come_and_go),
        ON_BOTH_DEVICES(a_budget_too_small_for_a_model_gives_the_figures),
        ON_BOTH_DEVICES(buffers_count_against_the_budget),
        ON_ALL_DEVICES(a_batch_that_cannot_fit_is_split),
        ON_BOTH_DEVICES(a_split_batch_may_live_on_the_device),
        ON_BOTH_DEVICES(a_size_that_comes_from_data_may_be_refused),
        ON_TEST_DEVICE(a_wait_for_a_lane_is_no_wait_for_memory),
        ON_TEST_DEVICE(a_large_request_waits_and_small_ones_do_not_pass_it),
        ON_ALL_DEVICES(requests_that_grow_midway_do_not_deadlock),
        ON_GPUS(weights_never_leave_under_a_request),
        ON_TEST_DEVICE(a_full_device_takes_the_same_route),
        ON_TEST_DEVICE(idle_weights_make_way_for_the_drivers_own_needs),
        ON_TEST_DEVICE(each_refusal_of_pages_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
