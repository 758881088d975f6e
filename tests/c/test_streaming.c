/* A picture that is larger than the budget passes through it in bands, wherever it lies. */
#include "runtime/engine/engine.h"
#include "support/model.h"
#include "support/rig.h"

#define PLANES 2
#define ROWS 1024
#define BUDGET_PAGES 14
#define COLUMNS ((int64_t)PAGE / 512)
#define PICTURE_BYTES ((size_t)(PLANES * ROWS * COLUMNS) * sizeof(float))

typedef struct picture {
    snug_runtime *runtime;
    bool is_pinned;
    float *memory;
    int64_t strides[4];
    snug_tensor tensor;
    int allocations;
} picture;

/* "y" is the greatest of each element of "x" and those above and below it, negated. */
static snug_engine *load_filter(snug_runtime *runtime) {
    test_model model = {0};
    model_input(&model, "x", SNUG_FLOAT32, "1 2 rows columns");
    model_node(&model, "MaxPool", "x", "greatest");
    model_integers(&model, "kernel_shape", "3 1");
    model_integers(&model, "pads", "1 0 1 0");
    model_node(&model, "Neg", "greatest", "y");
    model_output(&model, "y");
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.precision = SNUG_PRECISION_FP32;
    snug_engine *engine = model_load(&model, runtime, &options);
    model_release(&model);
    return engine;
}

static void make_picture(picture *self, snug_runtime *runtime, bool is_pinned, bool interleaves) {
    *self = (picture){.runtime = runtime, .is_pinned = is_pinned};
    sn_device *device = device_of(runtime);
    void *memory = is_pinned ? NULL : sn_alloc_bytes(PICTURE_BYTES);
    assert_ok(is_pinned ? device->backend->allocate_pinned(device, PICTURE_BYTES, &memory)
                        : SNUG_OK);
    self->memory = memory;
    self->strides[1] = interleaves ? 1 : ROWS * COLUMNS;
    self->strides[3] = interleaves ? PLANES : 1;
    self->strides[2] = self->strides[3] * COLUMNS;
    self->tensor = (snug_tensor){.data = memory,
                                 .dtype = SNUG_FLOAT32,
                                 .location = SNUG_HOST,
                                 .shape = {4, {1, PLANES, ROWS, COLUMNS}},
                                 .strides = self->strides};
}

static void release_picture(picture *self) {
    if (self->is_pinned) {
        device_of(self->runtime)->backend->free_pinned(device_of(self->runtime), self->memory);
    } else {
        sn_free(self->memory);
    }
}

static void fill(picture *self, uint64_t seed) {
    for (size_t i = 0; i < PICTURE_BYTES / sizeof(float); i++) {
        self->memory[i] = (float)random_between(&seed, 1, 9999);
    }
}

static float element(const picture *self, int64_t line, int64_t row) {
    row = SN_MIN(SN_MAX(row, 0), ROWS - 1);
    return self->memory[line % PLANES * self->strides[1] + row * self->strides[2] +
                        line / PLANES * self->strides[3]];
}

static size_t count_errors(const picture *x, const picture *y) {
    size_t errors = 0;
    for (int64_t row = 0; row < ROWS; row++) {
        for (int64_t line = 0; line < PLANES * COLUMNS; line++) {
            float beside = SN_MAX(element(x, line, row - 1), element(x, line, row + 1));
            errors += element(y, line, row) != -SN_MAX(element(x, line, row), beside);
        }
    }
    return errors;
}

static snug_context *bind_picture(snug_engine *engine, const picture *x) {
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    assert_ok(snug_context_set_input(context, "x", &x->tensor));
    return context;
}

static snug_runtime *open_tight_runtime(void **state) {
    return open_runtime(state, (snug_runtime_options){.budget = BUDGET_PAGES * PAGE});
}

static void pictures_stream_from_and_to_any_host_memory(void **state) {
    snug_runtime *runtime = open_tight_runtime(state);
    snug_engine *engine = load_filter(runtime);
    for (int mix = 0; mix < 4; mix++) {
        picture x;
        picture y;
        bool is_pinned = mix % 2 && !device_of(runtime)->is_host;
        make_picture(&x, runtime, is_pinned, mix / 2);
        make_picture(&y, runtime, is_pinned, mix / 2);
        snug_context *context = bind_picture(engine, &x);
        assert_ok(snug_context_set_output(context, "y", &y.tensor));
        /* Later runs replay the steps between the copies. */
        for (uint64_t run = 0; run < 2; run++) {
            fill(&x, 2 * (uint64_t)mix + run);
            assert_ok(snug_context_run(context));
            assert_int_equal(count_errors(&x, &y), 0);
            assert_ok(snug_engine_wait_tuned(engine));
        }
        snug_context_release(context);
        release_picture(&x);
        release_picture(&y);
    }
    snug_engine_release(engine);
    close_runtime(runtime);
}

static bool give_picture(void *user, size_t index, size_t size, snug_tensor *tensor) {
    picture *self = user;
    assert_int_equal(index, 0);
    assert_int_equal(size, PICTURE_BYTES);
    self->allocations++;
    tensor->data = self->memory;
    tensor->location = SNUG_HOST;
    return true;
}

static void a_streamed_request_is_ordered_on_the_callers_stream(void **state) {
    snug_runtime *runtime = open_tight_runtime(state);
    snug_engine *engine = load_filter(runtime);
    picture x;
    picture y;
    make_picture(&x, runtime, true, false);
    make_picture(&y, runtime, true, false);
    snug_context *context = bind_picture(engine, &x);
    snug_context_set_output_allocator(context, give_picture, &y);
    fill(&x, 1);
    assert_ok(snug_context_run(context));
    assert_true(snug_context_inputs_consumed(context));

    snug_stream stream = create_held_stream(runtime);
    assert_ok(snug_context_enqueue(context, stream));
    assert_int_equal(y.allocations, 2);
    pause_briefly();
    assert_false(snug_context_inputs_consumed(context));
    fill(&x, 2);
    finish_stream(runtime, stream);
    assert_int_equal(count_errors(&x, &y), 0);
    assert_int_equal(stats_of(engine).staged_bytes, 4 * PICTURE_BYTES);

    snug_context_release(context);
    release_picture(&x);
    release_picture(&y);
    snug_engine_release(engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(pictures_stream_from_and_to_any_host_memory),
        ON_GPUS(a_streamed_request_is_ordered_on_the_callers_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
