/* Tensors may live anywhere, and outputs are ordered. */
#include <pthread.h>
#include <string.h>

#include "support/rig.h"

typedef enum place {
    PAGEABLE,
    PINNED,
    DEVICE,
    PLACE_COUNT
} place;

typedef enum form {
    DENSE,
    UNALIGNED,
    PADDED,
    TRANSPOSED_UNALIGNED,
    REVERSED,
    FORM_COUNT
} form;

#define GUARD 0x5a

/* A matrix in some place and form, within guard bytes, and a host image of all that memory. */
typedef struct placed {
    snug_runtime *runtime;
    place where;
    char *memory;
    char *image;
    size_t size;
    size_t start;
    int64_t strides[2];
    snug_tensor tensor;
} placed;

static char *allocate_in(snug_runtime *runtime, place where, size_t size) {
    void *memory = NULL;
    if (where == PINNED) {
        sn_device *device = device_of(runtime);
        assert_ok(device->backend->allocate_pinned(device, size, &memory));
        return memory;
    }
    return where == DEVICE ? upload(runtime, NULL, size) : sn_alloc_bytes(size);
}

static void place_matrix(placed *self, snug_runtime *runtime, place where, form how, int64_t rows) {
    const int64_t strides[FORM_COUNT][2] = {
        {WIDTH, 1}, {WIDTH, 1}, {WIDTH + 3, 1}, {1, rows}, {-WIDTH, 1}};
    const size_t starts[FORM_COUNT] = {64, 65, 64, 66, 64 + (size_t)(rows - 1) * ROW_BYTES};
    size_t size = 256 + (size_t)rows * (WIDTH + 3) * sizeof(float);
    *self = (placed){.runtime = runtime,
                     .where = where,
                     .memory = allocate_in(runtime, where, size),
                     .image = sn_alloc_bytes(size),
                     .size = size,
                     .start = starts[how],
                     .strides = {strides[how][0], strides[how][1]}};
    self->tensor =
        matrix(self->memory + self->start, where == DEVICE ? SNUG_DEVICE : SNUG_HOST, rows);
    self->tensor.strides = self->strides;
}

static char *element_in_image(const placed *self, int64_t index) {
    int64_t offset = index / WIDTH * self->strides[0] + index % WIDTH * self->strides[1];
    return self->image + self->start + offset * (int64_t)sizeof(float);
}

static void write_matrix(placed *self, const float *values) {
    memset(self->image, GUARD, self->size);
    for (int64_t i = 0; i < self->tensor.shape.dims[0] * WIDTH; i++) {
        memcpy(element_in_image(self, i), &values[i], sizeof(float));
    }
    assert_ok(snug_runtime_copy(self->runtime, self->memory, self->image, self->size, NULL));
}

/* Also checks that nothing was written around and between the elements. */
static void read_matrix(placed *self, float *values) {
    assert_ok(snug_runtime_copy(self->runtime, self->image, self->memory, self->size, NULL));
    for (int64_t i = 0; i < self->tensor.shape.dims[0] * WIDTH; i++) {
        memcpy(&values[i], element_in_image(self, i), sizeof(float));
        memset(element_in_image(self, i), GUARD, sizeof(float));
    }
    assert_int_equal(self->image[0], GUARD);
    assert_memory_equal(self->image, self->image + 1, self->size - 1);
}

static void release_matrix(placed *self) {
    if (self->where == PINNED) {
        device_of(self->runtime)->backend->free_pinned(device_of(self->runtime), self->memory);
    } else if (self->where == DEVICE) {
        snug_runtime_free(self->runtime, self->memory, NULL);
    } else {
        sn_free(self->memory);
    }
    sn_free(self->image);
}

/* `from` and `to` each number a place and a form. */
static void check_mix(const ladder *model, int64_t rows, int from, int to, bool enqueues) {
    snug_runtime *runtime = model->runtime;
    request one = request_create(model, rows, (uint64_t)from * 100 + (uint64_t)to);
    placed x;
    placed y;
    place_matrix(&x, runtime, from % PLACE_COUNT, from / PLACE_COUNT, rows);
    place_matrix(&y, runtime, to % PLACE_COUNT, to / PLACE_COUNT, rows);
    assert_ok(snug_context_set_input(one.context, "x", &x.tensor));
    assert_ok(snug_context_set_output(one.context, "y", &y.tensor));
    /* Only now: a run reads the inputs as they are at that run. */
    write_matrix(&x, one.x);
    write_matrix(&y, one.y);
    uint64_t staged = stats_of(model->engine).staged_bytes;
    assert_ok(enqueues ? snug_context_enqueue(one.context, NULL) : snug_context_run(one.context));
    read_matrix(&y, one.y);
    request_check(&one);
    read_matrix(&x, one.y);
    assert_memory_equal(one.x, one.y, (size_t)rows * ROW_BYTES);

    bool is_host = device_of(runtime)->is_host;
    size_t row_bytes = 0;
    row_bytes += from == DEVICE || (is_host && from < PLACE_COUNT) ? 0 : ROW_BYTES;
    row_bytes += to == DEVICE || (is_host && to < PLACE_COUNT) ? 0 : ROW_BYTES;
    /* The picks are staged too, unless they can be used where they are. */
    assert_in_range(stats_of(model->engine).staged_bytes - staged, (size_t)rows * row_bytes,
                    (size_t)rows * (row_bytes + sizeof(int64_t)));
    release_matrix(&x);
    release_matrix(&y);
    request_release(&one);
}

static void every_mix_of_places_and_forms_works(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    for (int from = 0; from < PLACE_COUNT * FORM_COUNT; from++) {
        for (int to = 0; to < PLACE_COUNT * FORM_COUNT; to++) {
            check_mix(&model, 3, from, to, (from + to) % 2 == 0);
        }
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void split_batches_take_every_place_and_form(void **state) {
    /* Beside the weights and two buffers, two pages of scratch remain. */
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 8 * PAGE});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    void *ballast = upload(runtime, NULL, 1);
    for (int from = 0; from < PLACE_COUNT * FORM_COUNT; from++) {
        int to = (from + 4) % (PLACE_COUNT * FORM_COUNT);
        check_mix(&model, ROWS_PER_PAGE + 1, from, to, from % 2 == 0);
    }
    assert_int_equal(stats_of(model.engine).splits, PLACE_COUNT * FORM_COUNT);
    snug_runtime_free(runtime, ballast, NULL);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void large_tensors_pass_through_several_slots(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    check_mix(&model, 4 * ROWS_PER_PAGE + 5, PADDED * PLACE_COUNT, REVERSED * PLACE_COUNT, false);

    const size_t size = 50 * PAGE + 3;
    char *bytes = sn_alloc(2, size);
    uint64_t seed = 1;
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (char)random_next(&seed);
    }
    void *on_device = upload(runtime, bytes, size);
    assert_ok(snug_runtime_copy(runtime, bytes + size, on_device, size, NULL));
    assert_memory_equal(bytes, bytes + size, size);
    snug_runtime_free(runtime, on_device, NULL);
    sn_free(bytes);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void an_output_may_be_its_own_input(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 4, 1);
    placed both;
    place_matrix(&both, runtime, DEVICE, DENSE, 4);
    assert_ok(snug_context_set_input(one.context, "x", &both.tensor));
    assert_ok(snug_context_set_output(one.context, "y", &both.tensor));
    /* A second execution, in any of the runs up to a replay, would add the tables twice. */
    for (int i = 0; i < 6; i++) {
        write_matrix(&both, one.x);
        assert_ok(snug_context_run(one.context));
        read_matrix(&both, one.y);
        request_check(&one);
    }
    release_matrix(&both);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void enqueue_reads_pageable_inputs_at_once_and_others_in_order(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 4, 1);
    request_move(&one);
    placed x;
    place_matrix(&x, runtime, PINNED, DENSE, 4);
    int64_t picks[4];
    memcpy(picks, one.picks, sizeof picks);
    const snug_tensor pageable = integers(picks, SNUG_HOST, 4);
    assert_ok(snug_context_set_input(one.context, "x", &x.tensor));
    assert_ok(snug_context_set_input(one.context, "picks", &pageable));
    snug_stream stream = create_held_stream(runtime);
    assert_ok(snug_context_enqueue(one.context, stream));
    assert_false(snug_context_done(one.context));
    memset(picks, 0, sizeof picks);
    write_matrix(&x, one.x);
    let_stream_go(runtime, stream);
    assert_ok(snug_context_wait(one.context));
    assert_true(snug_context_done(one.context));
    request_check(&one);
    finish_stream(runtime, stream);
    release_matrix(&x);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

typedef struct provider {
    snug_runtime *runtime;
    snug_stream stream;
    size_t skew;
    bool refuses;
    int calls;
    pthread_t thread;
    size_t bytes;
    snug_shape shape;
    char *memory;
} provider;

static bool provide(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    provider *self = user;
    assert_int_equal(index, 0);
    self->calls++;
    self->thread = pthread_self();
    self->bytes = bytes;
    self->shape = tensor->shape;
    snug_runtime_free(self->runtime, self->memory, self->stream);
    assert_ok(snug_runtime_allocate(self->runtime, bytes + self->skew, self->stream,
                                    (void **)&self->memory));
    tensor->data = self->memory + self->skew;
    tensor->location = SNUG_DEVICE;
    return !self->refuses;
}

static void assert_called_once(provider *self, int64_t rows) {
    assert_int_equal(self->calls, 1);
    assert_true(pthread_equal(self->thread, pthread_self()));
    assert_int_equal(self->bytes, (size_t)rows * ROW_BYTES);
    assert_int_equal(self->shape.dims[0], rows);
    self->calls = 0;
}

static void the_allocator_is_called_once_before_enqueue_returns(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    bool is_host = device_of(runtime)->is_host;
    provider source = {.runtime = runtime, .stream = is_host ? NULL : create_held_stream(runtime)};
    for (int turn = 0; turn < 12; turn++) {
        request one = request_create(&model, turn == 6 ? 0 : 5, (uint64_t)turn);
        assert_ok(snug_context_set_output(one.context, "y", NULL));
        snug_context_set_output_allocator(one.context, provide, &source);
        source.skew = turn > 6 ? 4 : 0;
        assert_ok(snug_context_enqueue(one.context, source.stream));
        assert_called_once(&source, one.rows);
        if (turn == 0 && !is_host) {
            let_stream_go(runtime, source.stream);
        }
        assert_ok(snug_runtime_copy(runtime, one.y, source.memory + source.skew, source.bytes,
                                    source.stream));
        request_check(&one);
        source.refuses = true;
        assert_fails(snug_context_run(one.context), SNUG_OUT_OF_MEMORY, "output 'y': the output");
        assert_called_once(&source, one.rows);
        source.refuses = false;
        request_release(&one);
    }
    snug_runtime_free(runtime, source.memory, source.stream);
    if (!is_host) {
        finish_stream(runtime, source.stream);
    }
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void the_allocator_learns_a_size_that_depends_on_data(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    snug_engine *engine = load_spreader(runtime);
    snug_context *context = NULL;
    assert_ok(snug_context_create(engine, &context));
    provider source = {.runtime = runtime};
    snug_context_set_output_allocator(context, provide, &source);
    const int64_t sizes[] = {3, 0, ROWS_PER_PAGE, 3, 3, 3, 3, 1};
    float *y = sn_alloc(ROWS_PER_PAGE, ROW_BYTES);
    for (size_t i = 0; i < SN_COUNT_OF(sizes); i++) {
        spread inputs;
        bind_spread(context, &inputs, sizes[i]);
        assert_ok(snug_context_enqueue(context, NULL));
        assert_called_once(&source, sizes[i]);
        assert_ok(snug_runtime_copy(runtime, y, source.memory, source.bytes, NULL));
        assert_spread(&inputs, y);
    }
    assert_int_equal(stats_of(engine).size_waits, SN_COUNT_OF(sizes));
    sn_free(y);
    snug_runtime_free(runtime, source.memory, NULL);
    snug_context_release(context);
    snug_engine_release(engine);
    close_runtime(runtime);
}

typedef struct watch {
    snug_runtime *runtime;
    snug_stream stream;
    size_t waits;
} watch;

/* Lets the stream go only after the run's first wait, and after whatever it had launched. */
static void *let_go_once_awaited(void *argument) {
    const watch *self = argument;
    while (counts_of(self->runtime).waits == self->waits) {
        pause_briefly();
    }
    for (int i = 0; i < 20; i++) {
        pause_briefly();
    }
    let_stream_go(self->runtime, self->stream);
    return NULL;
}

static void a_run_does_not_write_to_a_buffer_that_a_stream_still_uses(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 4, 1);
    provider source = {.runtime = runtime, .stream = create_held_stream(runtime)};
    source.memory = upload(runtime, NULL, 4 * ROW_BYTES);
    char *reused = source.memory;
    placed stale;
    place_matrix(&stale, runtime, PINNED, DENSE, 4);
    write_matrix(&stale, one.y);
    assert_ok(hooks_of(runtime)->backend.copy(device_of(runtime), source.stream, reused,
                                              stale.memory, 4 * ROW_BYTES));
    watch watcher = {runtime, source.stream, counts_of(runtime).waits};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, let_go_once_awaited, &watcher), 0);
    assert_ok(snug_context_set_output(one.context, "y", NULL));
    snug_context_set_output_allocator(one.context, provide, &source);
    assert_ok(snug_context_run(one.context));
    pthread_join(thread, NULL);
    finish_stream(runtime, source.stream);
    assert_ptr_equal(source.memory, reused);
    assert_ok(snug_runtime_copy(runtime, one.y, reused, 4 * ROW_BYTES, NULL));
    request_check(&one);
    snug_runtime_free(runtime, reused, NULL);
    release_matrix(&stale);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void a_fault_goes_to_the_request_that_caused_it(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.lanes = 1});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request good = request_create(&model, 2, 1);
    request bad = request_create(&model, 2, 2);
    bad.picks[1] = model.table_rows;
    request_move(&good);
    request_move(&bad);
    for (int turn = 0; turn < 3; turn++) {
        assert_fails(snug_context_run(bad.context), SNUG_INVALID_ARGUMENT, "index");
        assert_ok(snug_context_enqueue(bad.context, NULL));
        request_run(&good, 1);
        assert_fails(snug_context_wait(bad.context), SNUG_INVALID_ARGUMENT, "index");
    }
    request_release(&good);
    request_release(&bad);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

static void assert_input_refused(const request *one, snug_tensor tensor, const char *words) {
    assert_fails(snug_context_set_input(one->context, "x", &tensor), SNUG_INVALID_ARGUMENT, words);
}

static void bad_tensors_are_refused_and_the_context_goes_on(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder model = load_ladder(runtime, 2, 1, NULL);
    request one = request_create(&model, 4, 1);
    assert_input_refused(&one, matrix(NULL, SNUG_HOST, 4), "the data is NULL");
    assert_input_refused(&one, matrix(one.x, SNUG_DEVICE, 4), "but is in host memory");
    assert_input_refused(&one, matrix(one.x, SNUG_HOST, -1), "negative size");
    assert_input_refused(&one, matrix(one.x, SNUG_HOST, INT64_MAX), "too large");
    assert_input_refused(&one, integers(one.x, SNUG_HOST, 4), "has type int64: expected float32");
    snug_tensor tensor = matrix(one.y, SNUG_HOST, 4);
    assert_fails(snug_context_set_input(one.context, "z", &tensor), SNUG_INVALID_ARGUMENT,
                 "expected 'x', 'picks'");
    tensor.strides = (const int64_t[]){INT64_MIN, 1};
    assert_input_refused(&one, tensor, "the strides are too large");
    tensor.strides = (const int64_t[]){0, 1};
    assert_fails(snug_context_set_output(one.context, "y", &tensor), SNUG_INVALID_ARGUMENT,
                 "share memory");
    request_run(&one, 1);

    tensor = matrix(one.y, SNUG_HOST, 3);
    assert_ok(snug_context_set_output(one.context, "y", &tensor));
    assert_fails(snug_context_run(one.context), SNUG_BUFFER_TOO_SMALL, "has 768 bytes");
    assert_ok(snug_context_output(one.context, 0, &tensor));
    assert_int_equal(tensor.shape.dims[0], 4);
    tensor = matrix(one.y, SNUG_HOST, 4);
    assert_ok(snug_context_set_output(one.context, "y", &tensor));
    request_run(&one, 1);
    request_release(&one);
    snug_engine_release(model.engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(every_mix_of_places_and_forms_works),
        ON_BOTH_DEVICES(split_batches_take_every_place_and_form),
        ON_BOTH_DEVICES(large_tensors_pass_through_several_slots),
        ON_BOTH_DEVICES(an_output_may_be_its_own_input),
        ON_TEST_DEVICE(enqueue_reads_pageable_inputs_at_once_and_others_in_order),
        ON_BOTH_DEVICES(the_allocator_is_called_once_before_enqueue_returns),
        ON_BOTH_DEVICES(the_allocator_learns_a_size_that_depends_on_data),
        ON_TEST_DEVICE(a_run_does_not_write_to_a_buffer_that_a_stream_still_uses),
        ON_TEST_DEVICE(a_fault_goes_to_the_request_that_caused_it),
        ON_TEST_DEVICE(bad_tensors_are_refused_and_the_context_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
