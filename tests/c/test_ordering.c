/* Outputs whose size depends on data, and the event for inputs. */
#include "runtime/engine/runtime.h"
#include "support/model.h"
#include "support/rig.h"

#define RUNS 1000
#define LARGEST_RESULT (WIDTH * sizeof(int64_t))

/* Gives "y" [1, count], the places at which "x" [size] is not zero. */
static snug_engine *load_finder(snug_runtime *runtime) {
    test_model file = {0};
    model_input(&file, "x", SNUG_INT64, "size");
    model_node(&file, "NonZero", "x", "y");
    model_output(&file, "y");
    snug_engine *engine = model_load(&file, runtime, NULL);
    model_release(&file);
    return engine;
}

static void bind_tail(snug_context *context, int64_t *x, int64_t count) {
    for (int64_t i = 0; i < WIDTH; i++) {
        x[i] = i >= WIDTH - count;
    }
    const snug_tensor tensor = integers(x, SNUG_HOST, WIDTH);
    assert_ok(snug_context_set_input(context, "x", &tensor));
}

typedef struct outlet {
    char *memory; /* or NULL, to fail */
    size_t bytes;
    int calls;
} outlet;

static bool give_outlet(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    (void)index;
    outlet *self = user;
    self->bytes = bytes;
    self->calls++;
    tensor->data = self->memory;
    tensor->location = SNUG_DEVICE;
    return true;
}

static int64_t count_for(int run) {
    return run * 7 % (WIDTH + 1);
}

static void a_copy_enqueued_next_needs_no_synchronisation(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    sn_device *device = device_of(runtime);
    snug_engine *engine = load_finder(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    snug_stream stream = create_held_stream(runtime);
    let_stream_go(runtime, stream);
    char *shared = upload(runtime, NULL, LARGEST_RESULT);
    int64_t(*copies)[WIDTH] = NULL;
    assert_ok(device->backend->allocate_pinned(device, RUNS * LARGEST_RESULT, (void **)&copies));
    outlet out;
    snug_context_set_output_allocator(context, give_outlet, &out);
    for (int run = 0; run < RUNS; run++) {
        int64_t x[WIDTH];
        bind_tail(context, x, count_for(run));
        if (run % 100 == 1) {
            out = (outlet){0};
            assert_fails(snug_context_enqueue(context, stream), SNUG_OUT_OF_MEMORY, "no memory");
        }
        out = (outlet){.memory = shared};
        assert_ok(snug_context_enqueue(context, stream));
        assert_int_equal(out.calls, 1);
        assert_int_equal(out.bytes, (size_t)count_for(run) * sizeof(int64_t));
        assert_ok(device->backend->copy(device, stream, copies[run], shared, out.bytes));
    }
    finish_stream(runtime, stream);
    for (int run = 0; run < RUNS; run++) {
        for (int64_t i = 0; i < count_for(run); i++) {
            assert_int_equal(copies[run][i], WIDTH - count_for(run) + i);
        }
    }
    device->backend->free_pinned(device, copies);
    snug_runtime_free(runtime, shared, NULL);
    snug_context_release(context);
    snug_engine_release(engine);
    close_runtime(runtime);
}

static void a_small_buffer_learns_the_size_and_the_bound_is_enough(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_engine *engine = load_finder(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    int64_t x[WIDTH];
    int64_t y[WIDTH] = {0};
    bind_tail(context, x, 11);
    snug_tensor tensor = integers(y, SNUG_HOST, 10);
    assert_ok(snug_context_set_output(context, "y", &tensor));
    assert_fails(snug_context_run(context), SNUG_BUFFER_TOO_SMALL, "shape 1x11 needs 88");
    assert_ok(snug_context_output(context, 0, &tensor));
    assert_int_equal(tensor.shape.dims[1], 11);
    assert_memory_equal(y, (const int64_t[WIDTH]){0}, sizeof y);

    const snug_named_shape shape = {"x", {1, {WIDTH}}};
    assert_fails(snug_engine_output_bound(engine, &shape, 1, 1, &tensor.shape),
                 SNUG_INVALID_ARGUMENT, "there is no output 1");
    tensor = integers(y, SNUG_HOST, 0);
    assert_ok(snug_engine_output_bound(engine, &shape, 1, 0, &tensor.shape));
    assert_int_equal(tensor.shape.dims[1], WIDTH);
    assert_ok(snug_context_set_output(context, "y", &tensor));
    bind_tail(context, x, WIDTH);
    assert_ok(snug_context_run(context));
    assert_int_equal(y[WIDTH - 1], WIDTH - 1);
    snug_context_release(context);
    snug_engine_release(engine);

    engine = load_spreader(runtime);
    assert_ok(snug_engine_output_bound(engine, NULL, 0, 0, &tensor.shape));
    assert_int_equal(tensor.shape.dims[0], -1);
    snug_engine_release(engine);
    close_runtime(runtime);
}

static void inputs_may_be_overwritten_once_they_are_consumed(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    sn_device *device = device_of(runtime);
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 40, 1);
    request_move(&one);
    const size_t size = 40 * sizeof(int64_t);
    void *zeros = upload(runtime, (const int64_t[40]){0}, size);
    /* The first turn asks too late for a mark, and the last ones replay. */
    for (int turn = 0; turn < 7; turn++) {
        snug_stream stream = create_held_stream(runtime);
        assert_ok(snug_context_enqueue(one.context, stream));
        assert_false(snug_context_inputs_consumed(one.context));
        assert_ok(snug_context_order_after_inputs(one.context, NULL));
        assert_ok(device->backend->copy(device, NULL, one.on_device[1], zeros, size));
        let_stream_go(runtime, stream);
        assert_ok(snug_context_wait_for_inputs(one.context));
        assert_true(snug_context_inputs_consumed(one.context));
        finish_stream(runtime, stream);
        request_check(&one);
        assert_ok(snug_runtime_copy(runtime, one.on_device[1], one.picks, size, NULL));
    }
    assert_true(stats_of(model.engine).replays > 0);
    snug_runtime_free(runtime, zeros, NULL);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void staged_inputs_are_consumed_before_the_run_ends(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 4, 1);
    outlet out = {.memory = upload(runtime, NULL, 4 * ROW_BYTES)};
    assert_ok(snug_context_set_output(one.context, "y", NULL));
    snug_context_set_output_allocator(one.context, give_outlet, &out);
    assert_true(snug_context_inputs_consumed(one.context));
    assert_ok(snug_engine_evict(model.engine));
    hooks_of(runtime)->hold(device_of(runtime), runtime->pool.weight_stream, true);
    assert_ok(snug_context_enqueue(one.context, NULL));
    assert_ok(snug_context_wait_for_inputs(one.context));
    assert_false(snug_context_done(one.context));
    let_stream_go(runtime, runtime->pool.weight_stream);
    assert_ok(snug_runtime_copy(runtime, one.y, out.memory, out.bytes, NULL));
    request_check(&one);
    snug_runtime_free(runtime, out.memory, NULL);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_GPUS(a_copy_enqueued_next_needs_no_synchronisation),
        ON_ALL_DEVICES(a_small_buffer_learns_the_size_and_the_bound_is_enough),
        ON_GPUS(inputs_may_be_overwritten_once_they_are_consumed),
        ON_TEST_DEVICE(staged_inputs_are_consumed_before_the_run_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
