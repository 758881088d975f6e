/* The core's use of host memory. This program replaces base/memory.c, to count allocations and
 * to fail them; a back-end module keeps its own copy. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/model.h"
#include "support/rig.h"

static atomic_size_t allocations;
static atomic_size_t alive;
static atomic_size_t doomed; /* the number of the allocation that is to fail, or 0 */

static bool admits(size_t count, size_t item_size, size_t *size) {
    return ++allocations != doomed && sn_mul_size(count, item_size, size) && *size <= SN_MAX_BYTES;
}

void *sn_alloc(size_t count, size_t item_size) {
    size_t size = 0;
    void *memory = admits(count, item_size, &size) ? calloc(1, SN_MAX(size, 1)) : NULL;
    alive += memory != NULL;
    return memory;
}

void *sn_alloc_bytes(size_t size) {
    void *memory = admits(size, 1, &size) ? aligned_alloc(64, sn_round_up(size + 1, 64)) : NULL;
    alive += memory != NULL;
    return memory;
}

void *sn_resize(void *memory, size_t count, size_t item_size) {
    if (memory == NULL) {
        return sn_alloc(count, item_size);
    }
    size_t size = 0;
    return admits(count, item_size, &size) ? realloc(memory, SN_MAX(size, 1)) : NULL;
}

char *sn_strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = sn_alloc(size, 1);
    return copy != NULL ? memcpy(copy, text, size) : NULL;
}

void sn_free(void *memory) {
    alive -= memory != NULL;
    free(memory);
}

void snug_free(void *memory) {
    sn_free(memory);
}

static void a_warm_run_allocates_nothing(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request on_host = request_create(&model, 5, 1);
    request on_device = request_create(&model, 5, 2);
    request_move(&on_device);
    snug_engine *spreader = load_spreader(runtime);
    snug_context *spreading = NULL;
    assert_ok(snug_context_create(spreader, &spreading));
    spread inputs;
    bind_spread(spreading, &inputs, 4);
    size_t before = 0;
    for (int turn = 0; turn < 16; turn++) {
        before = turn == 10 ? allocations : before;
        request_run(&on_host, 1);
        request_run(&on_device, 1);
        assert_ok(snug_context_enqueue(on_device.context, NULL));
        assert_ok(snug_context_wait(on_device.context));
        assert_ok(snug_context_run(spreading));
    }
    assert_int_equal(allocations, before);
    snug_context_release(spreading);
    snug_engine_release(spreader);
    request_release(&on_host);
    request_release(&on_device);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void the_cache_of_plans_is_bounded(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    size_t when_full = 0;
    for (int64_t rows = 1; rows <= 1000; rows++) {
        assert_true(need_of(&model, rows).scratch > 0);
        when_full = rows == 500 ? alive : when_full;
    }
    assert_in_range(alive, 1, when_full);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void loads_and_unloads_leave_nothing_behind(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    size_t alive_at_first = 0;
    sn_test_counts first = {0};
    for (int turn = 0; turn < 20; turn++) {
        ladder model = load_ladder(runtime, 2, 1, NULL);
        request one = request_create(&model, 2, 1);
        request_run(&one, 5);
        assert_ok(snug_context_enqueue(one.context, NULL));
        request_release(&one);
        snug_engine_release(model.engine);
        alive_at_first = turn == 0 ? alive : alive_at_first;
        first = turn == 0 ? counts_of(runtime) : first;
    }
    assert_int_equal(alive, alive_at_first);
    assert_int_equal(counts_of(runtime).bytes, first.bytes);
    assert_int_equal(counts_of(runtime).pinned_bytes, first.pinned_bytes);
    assert_int_equal(counts_of(runtime).events, first.events);
    close_runtime(runtime);
}

/* Runs up to a replay. A run may fail for want of memory, and then the next one works. */
static void run_through_failure(request *one) {
    for (int turn = 0; turn < 5; turn++) {
        snug_status status = turn % 2 == 0 ? snug_context_run(one->context)
                                           : snug_context_enqueue(one->context, NULL);
        if (status != SNUG_OK) {
            assert_fails(status, SNUG_OUT_OF_MEMORY, "out of host memory");
            assert_ok(snug_context_run(one->context));
        }
        request_check(one);
    }
}

static void each_failed_allocation_of_a_request_is_survived(void **state) {
    size_t alive_before = alive;
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
        hooks_of(runtime)->offer_tuning(device_of(runtime), 0);
        ladder model = load_ladder(runtime, 2, 1, NULL);
        request one = request_create(&model, 1, 1);
        if (nth % 2 == 0) {
            request_move(&one);
        }
        doomed = allocations + (nth + 1) / 2;
        run_through_failure(&one);
        failed = allocations >= doomed || nth % 2 == 0;
        doomed = 0;
        request_release(&one);
        snug_engine_release(model.engine);
        close_runtime(runtime);
        assert_int_equal(alive, alive_before);
    }
}

static snug_status set_up(const char *device, const test_bytes *file) {
    const snug_profile_range range = {"x", {1, {1}}, {1, {2}}, {1, {3}}};
    const snug_profile profile = {&range, 1};
    const snug_engine_options options = {sizeof options, .profiles = &profile, .profile_count = 1};
    snug_runtime *runtime = NULL;
    SN_TRY(snug_runtime_create(
        &(snug_runtime_options){sizeof(snug_runtime_options), .device = device, .no_cache = true},
        &runtime));
    snug_engine *engine = NULL;
    snug_context *context = NULL;
    void *buffer = NULL;
    snug_status status =
        snug_engine_load_memory(runtime, file->items, file->count, &options, &engine);
    status = status == SNUG_OK ? snug_context_create(engine, &context) : status;
    status = status == SNUG_OK ? snug_runtime_allocate(runtime, 1, NULL, &buffer) : status;
    snug_runtime_release(runtime);
    snug_engine_release(engine);
    snug_context_release(context);
    return status;
}

static void each_failed_allocation_of_a_load_is_reported(void **state) {
    test_model model = {0};
    model_input(&model, "x", SNUG_FLOAT32, "size");
    model_constant(&model, "w", SNUG_FLOAT32, "3", (const float[]){1, 2, 3});
    model_node(&model, "Concat", "x w", "joined");
    model_integer(&model, "axis", 0);
    model_node(&model, "Relu", "joined", "y");
    model_output(&model, "y");
    const test_bytes *file = model_bytes(&model);
    size_t alive_before = alive;
    for (size_t nth = 1; doomed <= allocations; nth++) {
        doomed = allocations + nth;
        snug_status status = set_up(*state, file);
        if (status != SNUG_OK) {
            assert_fails(status, SNUG_OUT_OF_MEMORY, "memory");
        }
        assert_int_equal(alive, alive_before);
    }
    doomed = 0;
    model_release(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(a_warm_run_allocates_nothing),
        ON_TEST_DEVICE(the_cache_of_plans_is_bounded),
        ON_TEST_DEVICE(loads_and_unloads_leave_nothing_behind),
        ON_TEST_DEVICE(each_failed_allocation_of_a_request_is_survived),
        ON_TEST_DEVICE(each_failed_allocation_of_a_load_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
