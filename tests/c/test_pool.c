/* Memory follows the request, and scratch is shared. */
#include <stdio.h>

#include "runtime/engine/runtime.h"
#include "runtime/memory/accounts.h"
#include "support/rig.h"

static void scratch_follows_the_shape(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    snug_need small = need_of(&model, 1);
    snug_need large = need_of(&model, ROWS_PER_PAGE);
    assert_int_equal(memory_of(runtime).scratch, 0);
    assert_int_equal(stats_of(model.engine).runs, 0);
    assert_true(small.complete);
    assert_int_equal(small.weights, 2 * PAGE);
    assert_in_range(small.live, ROW_BYTES, small.scratch);
    assert_in_range(large.scratch, 2 * PAGE, 4 * PAGE);
    for (int64_t rows = 1; rows <= ROWS_PER_PAGE; rows *= ROWS_PER_PAGE) {
        request one = request_create(&model, rows, 1);
        request_move(&one);
        request_run(&one, 1);
        size_t need = rows == 1 ? small.scratch : large.scratch;
        assert_int_equal(memory_of(runtime).scratch, whole_pages(runtime, need));
        assert_int_equal(stats_of(model.engine).peak_scratch, need);
        request_release(&one);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_query_says_which_part_is_known(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_engine *engine = load_spreader(runtime);
    snug_need need = SNUG_INIT(snug_need);
    assert_ok(snug_engine_memory(engine, &need));
    assert_false(need.complete);
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    assert_ok(snug_engine_describe(engine, &info));
    assert_true(info.data_dependent);
    snug_engine_release(engine);
    close_runtime(runtime);
}

static void engines_and_contexts_share_scratch_and_weights(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder models[4];
    request requests[3 * SN_COUNT_OF(models)];
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        models[i] = load_ladder(runtime, 2, i, NULL);
    }
    size_t scratch_of_one = 0;
    for (size_t i = 0; i < SN_COUNT_OF(requests); i++) {
        requests[i] = request_create(&models[i % SN_COUNT_OF(models)], ROWS_PER_PAGE / 2, i);
        request_run(&requests[i], 1);
        scratch_of_one = i == 0 ? memory_of(runtime).scratch : scratch_of_one;
    }
    size_t weights = SN_COUNT_OF(models) * 2 * PAGE;
    assert_int_equal(memory_of(runtime).weights, weights);
    assert_int_equal(memory_of(runtime).peak, weights + scratch_of_one);
    snug_runtime_trim(runtime);
    assert_int_equal(memory_of(runtime).total, weights);
    if (!device_of(runtime)->is_host) {
        assert_int_equal(counts_of(runtime).bytes, weights);
        assert_int_equal(counts_of(runtime).handles, SN_COUNT_OF(models));
        assert_int_equal(counts_of(runtime).peak_bytes, weights + scratch_of_one);
    }
    /* A context keeps its engine alive. */
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        snug_engine_release(models[i].engine);
    }
    for (size_t i = 0; i < SN_COUNT_OF(requests); i++) {
        request_run(&requests[i], 1);
        request_release(&requests[i]);
    }
    close_runtime(runtime);
}

static void requests_overlap_on_separate_lanes(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request stalled = request_create(&model, 3, 1);
    request_move(&stalled);
    snug_stream stream = create_held_stream(runtime);
    for (int i = 0; i < 3; i++) {
        assert_ok(snug_context_enqueue(stalled.context, stream));
    }
    assert_int_equal(memory_of(runtime).scratch, PAGE);
    run_ladder(&model, 5);
    assert_int_equal(memory_of(runtime).scratch, 2 * PAGE);
    finish_stream(runtime, stream);
    request_check(&stalled);
    request_release(&stalled);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void streams_that_share_a_lane_take_turns(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.lanes = 1});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request requests[] = {request_create(&model, 3, 1), request_create(&model, ROWS_PER_PAGE, 2)};
    snug_stream streams[2];
    for (int i = 0; i < 2; i++) {
        request_move(&requests[i]);
        streams[i] = create_held_stream(runtime);
    }
    size_t executed = counts_of(runtime).executed;
    for (int i = 0; i < 2; i++) {
        assert_ok(snug_context_enqueue(requests[i].context, streams[i]));
    }
    let_stream_go(runtime, streams[1]);
    for (int i = 0; i < 20; i++) {
        pause_briefly();
    }
    assert_int_equal(counts_of(runtime).executed, executed);
    for (int i = 0; i < 2; i++) {
        finish_stream(runtime, streams[i]);
        request_check(&requests[i]);
        request_release(&requests[i]);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_lane_that_keeps_growing_keeps_few_handles(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    for (int64_t step = 1; step <= 12; step++) {
        run_ladder(&model, step * ROWS_PER_PAGE / 3);
        assert_in_range(counts_of(runtime).handles, 2, 9);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void idle_memory_goes_back_by_itself(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.idle_timeout_ms = 4});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    for (int round = 0; round < 2; round++) {
        request one = request_create(&model, 9, 1);
        request_move(&one);
        request_run(&one, 5);
        request_release(&one);
        while (memory_of(runtime).total > 2 * PAGE) {
            pause_briefly();
        }
        assert_true(stats_of(model.engine).resident);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static bool lists_a_chunk(snug_runtime *runtime) {
    sn_lock(&runtime->pool);
    bool lists = runtime->pool.buffers.chunks.count > 0;
    sn_unlock(&runtime->pool);
    return lists;
}

static void trim_waits_for_what_the_timeout_is_releasing(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.idle_timeout_ms = 4});
    for (int round = 0; round < 10; round++) {
        snug_runtime_free(runtime, upload(runtime, NULL, 256 * PAGE), NULL);
        while (lists_a_chunk(runtime)) {
        }
        snug_runtime_trim(runtime);
        assert_int_equal(memory_of(runtime).total, 0);
    }
    close_runtime(runtime);
}

static void small_requests_do_not_keep_a_large_lane(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.idle_timeout_ms = 40});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    run_ladder(&model, 2 * ROWS_PER_PAGE);
    while (memory_of(runtime).scratch > PAGE) {
        run_ladder(&model, 1);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_caller_may_supply_the_scratch(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 40, 1);
    snug_need need = SNUG_INIT(snug_need);
    assert_ok(snug_context_memory(one.context, &need));
    char *scratch = upload(runtime, NULL, need.scratch);

    assert_fails(snug_context_set_scratch(one.context, scratch + 16, need.scratch),
                 SNUG_INVALID_ARGUMENT, "expected a multiple of 256");
    assert_ok(snug_context_set_scratch(one.context, scratch, need.scratch - 1));
    char figures[100];
    snprintf(figures, sizeof figures, "has %zu bytes, but the request needs %zu",
             (size_t)need.scratch - 1, (size_t)need.scratch);
    assert_fails(snug_context_run(one.context), SNUG_BUFFER_TOO_SMALL, figures);

    assert_ok(snug_context_set_scratch(one.context, scratch, need.scratch));
    request_run(&one, 6);
    assert_int_equal(memory_of(runtime).scratch, 0);
    assert_ok(snug_context_set_scratch(one.context, NULL, 0));
    snug_runtime_free(runtime, scratch, NULL);
    snug_runtime_trim(runtime);
    request_run(&one, 2);
    assert_int_equal(memory_of(runtime).scratch, whole_pages(runtime, need.scratch));
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void scratch_in_host_memory_is_refused(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 1, 1);
    _Alignas(SNUG_SCRATCH_ALIGNMENT) static char host[TEST_PAGE];
    assert_fails(snug_context_set_scratch(one.context, host, sizeof host), SNUG_INVALID_ARGUMENT,
                 "is in host memory");
    request_run(&one, 1);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

/* Lends device memory that belongs to nobody's account. */
typedef struct lender {
    sn_device *device;
    sn_pages *pages;
    char *memory;
    size_t next;
    size_t skew;
    bool refuses;
    _Atomic size_t lent;
} lender;

#define LENDER_SIZE (32 * PAGE)

static void *lend(void *user, size_t bytes) {
    lender *self = user;
    if (self->refuses) {
        return NULL;
    }
    self->next = self->lent == 0 ? 0 : self->next;
    char *memory = self->memory + self->next + self->skew;
    self->next += sn_round_up(bytes, SNUG_SCRATCH_ALIGNMENT);
    assert_in_range(self->next, 1, LENDER_SIZE);
    self->lent += bytes;
    return memory;
}

static void take_back(void *user, void *memory, size_t bytes) {
    lender *self = user;
    assert_in_range((char *)memory - self->memory, 0, LENDER_SIZE - bytes);
    self->lent -= bytes;
}

static snug_runtime *open_borrower(void **state, lender *self) {
    snug_runtime *runtime =
        open_runtime(state, (snug_runtime_options){.scratch_allocator = {lend, take_back, self}});
    sn_device *device = self->device = device_of(runtime);
    assert_ok(device->backend->reserve(device, LENDER_SIZE, (void **)&self->memory));
    assert_ok(device->backend->create_pages(device, LENDER_SIZE, &self->pages));
    assert_ok(device->backend->map(device, self->memory, LENDER_SIZE, self->pages));
    return runtime;
}

static void close_borrower(snug_runtime *runtime, lender *self) {
    assert_int_equal(self->lent, 0);
    self->device->backend->unmap(self->device, self->memory, LENDER_SIZE);
    self->device->backend->destroy_pages(self->device, self->pages);
    self->device->backend->unreserve(self->device, self->memory, LENDER_SIZE);
    close_runtime(runtime);
}

static void a_caller_may_supply_the_allocator(void **state) {
    lender bank = {0};
    snug_runtime *runtime = open_borrower(state, &bank);
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 40, 1);
    bank.refuses = true;
    assert_fails(snug_context_run(one.context), SNUG_OUT_OF_MEMORY, "");
    bank.refuses = false;
    bank.skew = 16;
    assert_fails(snug_context_run(one.context), SNUG_INVALID_ARGUMENT, "alignment of 256");
    bank.skew = 0;
    request_run(&one, 6);
    assert_int_equal(bank.next, stats_of(model.engine).peak_scratch);
    assert_int_equal(memory_of(runtime).scratch, 0);

    snug_engine *spreader = load_spreader(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(spreader, &context));
    spread inputs;
    bind_spread(context, &inputs, 50);
    assert_ok(snug_context_run(context));
    snug_tensor y;
    assert_ok(snug_context_output(context, 0, &y));
    assert_spread(&inputs, y.data);
    snug_context_release(context);
    snug_engine_release(spreader);
    request_release(&one);
    snug_engine_release(model.engine);
    close_borrower(runtime, &bank);
}

static void a_loan_lasts_until_its_work_is_done(void **state) {
    lender bank = {0};
    snug_runtime *runtime = open_borrower(state, &bank);
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 40, 1);
    request_move(&one);
    snug_stream stream = create_held_stream(runtime);
    assert_ok(snug_context_enqueue(one.context, stream));
    run_ladder(&model, 2);
    assert_int_equal(bank.lent, need_of(&model, 40).scratch);
    finish_stream(runtime, stream);
    while (bank.lent > 0) {
        pause_briefly();
    }
    request_check(&one);
    request_release(&one);
    snug_engine_release(model.engine);
    close_borrower(runtime, &bank);
}

static void a_freed_buffer_waits_for_its_stream(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_stream stream = create_held_stream(runtime);
    void *first = upload(runtime, NULL, 8 * PAGE);
    snug_runtime_free(runtime, first, stream);
    void *elsewhere = upload(runtime, NULL, 8 * PAGE);
    void *again = NULL;
    assert_ok(snug_runtime_allocate(runtime, 8 * PAGE, stream, &again));
    assert_ptr_not_equal(elsewhere, first);
    assert_ptr_equal(again, first);
    assert_int_equal(memory_of(runtime).buffers, 16 * PAGE);
    finish_stream(runtime, stream);
    snug_runtime_free(runtime, elsewhere, NULL);
    snug_runtime_free(runtime, again, NULL);
    close_runtime(runtime);
}

static void live_buffers_never_overlap(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    char *buffers[24] = {0};
    size_t sizes[SN_COUNT_OF(buffers)] = {0};
    uint64_t seed = 7;
    for (int turn = 0; turn < 1000; turn++) {
        size_t slot = random_next(&seed) % SN_COUNT_OF(buffers);
        snug_runtime_free(runtime, buffers[slot], NULL);
        sizes[slot] = (size_t)random_between(&seed, 1, (int64_t)1 << random_between(&seed, 0, 19));
        assert_ok(snug_runtime_allocate(runtime, sizes[slot], NULL, (void **)&buffers[slot]));
        assert_int_equal((uintptr_t)buffers[slot] % SNUG_SCRATCH_ALIGNMENT, 0);
        for (size_t other = 0; other < SN_COUNT_OF(buffers); other++) {
            assert_true(other == slot || buffers[other] == NULL ||
                        buffers[other] + sizes[other] <= buffers[slot] ||
                        buffers[slot] + sizes[slot] <= buffers[other]);
        }
    }
    for (size_t slot = 0; slot < SN_COUNT_OF(buffers); slot++) {
        snug_runtime_free(runtime, buffers[slot], NULL);
    }
    close_runtime(runtime);
}

static void buffers_of_ever_new_sizes_do_not_pile_up(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    for (size_t pages = 100; pages < 200; pages++) {
        snug_runtime_free(runtime, upload(runtime, NULL, pages * PAGE), NULL);
    }
    assert_in_range(memory_of(runtime).peak, 199 * PAGE, 400 * PAGE);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(scratch_follows_the_shape),
        ON_BOTH_DEVICES(a_query_says_which_part_is_known),
        ON_BOTH_DEVICES(engines_and_contexts_share_scratch_and_weights),
        ON_TEST_DEVICE(requests_overlap_on_separate_lanes),
        ON_TEST_DEVICE(streams_that_share_a_lane_take_turns),
        ON_TEST_DEVICE(a_lane_that_keeps_growing_keeps_few_handles),
        ON_BOTH_DEVICES(idle_memory_goes_back_by_itself),
        ON_BOTH_DEVICES(trim_waits_for_what_the_timeout_is_releasing),
        ON_BOTH_DEVICES(small_requests_do_not_keep_a_large_lane),
        ON_BOTH_DEVICES(a_caller_may_supply_the_scratch),
        ON_TEST_DEVICE(scratch_in_host_memory_is_refused),
        ON_BOTH_DEVICES(a_caller_may_supply_the_allocator),
        ON_TEST_DEVICE(a_loan_lasts_until_its_work_is_done),
        ON_TEST_DEVICE(a_freed_buffer_waits_for_its_stream),
        ON_BOTH_DEVICES(live_buffers_never_overlap),
        ON_DEVICE(buffers_of_ever_new_sizes_do_not_pile_up, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
