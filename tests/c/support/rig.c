/* Runtimes, models and requests for the runtime's tests. */
#include "support/rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime/engine/runtime.h"
#include "runtime/memory/accounts.h"
#include "runtime/memory/budget.h"
#include "support/cuda_hooks.h"
#include "support/model.h"

#define SECONDS_BEFORE_GIVING_UP 600
#define TOLERANCE 1e-4

#define CUDA_PAGE ((size_t)2 << 20)

static size_t page = TEST_PAGE;

size_t page_size(void) {
    return page;
}

int use_cuda_pages(void **state) {
    (void)state;
    prepare_for_cuda();
    page = CUDA_PAGE;
    return 0;
}

int use_test_pages(void **state) {
    (void)state;
    page = TEST_PAGE;
    return 0;
}

snug_runtime *open_runtime(void **state, snug_runtime_options options) {
    alarm(SECONDS_BEFORE_GIVING_UP);
    options.size = sizeof options;
    options.device = *state;
    options.threads = 1;
    options.no_cache = options.cache_dir == NULL;
    snug_runtime *runtime = NULL;
    snug_status status = snug_runtime_create(&options, &runtime);
    if (status == SNUG_DEVICE_UNAVAILABLE && strcmp(options.device, "test") != 0) {
        print_message("%s\n", snug_last_error());
        skip();
    }
    assert_ok(status);
    if (strcmp(options.device, "cuda") == 0) {
        assert_int_equal(runtime->device->granularity, CUDA_PAGE);
        add_cuda_hooks(runtime->device);
    }
    return runtime;
}

void close_runtime(snug_runtime *runtime) {
    snug_runtime_trim(runtime);
    snug_memory memory = memory_of(runtime);
    assert_int_equal(memory.total, 0);
    assert_int_equal(memory.replays, 0);
    assert_in_range(memory.peak, 0, runtime->pool.limit);
    if (!runtime->device->is_host) {
        assert_ok(snug_runtime_synchronize(runtime, NULL));
        sn_test_counts counts = counts_of(runtime);
        assert_int_equal(counts.bytes, 0);
        assert_int_equal(counts.replays, 0);
        assert_int_equal(counts.open_ranges, 0);
        assert_in_range(counts.reservations, 0, runtime->pool.lane_count);
        assert_in_range(counts.peak_bytes, 0, runtime->pool.limit);
    }
    snug_runtime_release(runtime);
}

sn_device *device_of(const snug_runtime *runtime) {
    return runtime->device;
}

const sn_test_backend *hooks_of(const snug_runtime *runtime) {
    assert_false(runtime->device->is_host);
    return sn_test_hooks(runtime->device);
}

sn_test_counts counts_of(const snug_runtime *runtime) {
    return hooks_of(runtime)->count(runtime->device);
}

snug_memory memory_of(snug_runtime *runtime) {
    snug_memory memory = SNUG_INIT(snug_memory);
    assert_ok(snug_runtime_memory(runtime, &memory));
    return memory;
}

snug_engine_stats stats_of(snug_engine *engine) {
    snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
    assert_ok(snug_engine_statistics(engine, &stats));
    return stats;
}

size_t whole_pages(const snug_runtime *runtime, size_t size) {
    return sn_whole_pages(&runtime->pool, size);
}

snug_stream create_held_stream(snug_runtime *runtime) {
    snug_stream stream = NULL;
    assert_ok(hooks_of(runtime)->backend.create_stream(runtime->device, &stream));
    hooks_of(runtime)->hold(runtime->device, stream, true);
    return stream;
}

void let_stream_go(snug_runtime *runtime, snug_stream stream) {
    hooks_of(runtime)->hold(runtime->device, stream, false);
}

void finish_stream(snug_runtime *runtime, snug_stream stream) {
    let_stream_go(runtime, stream);
    assert_ok(snug_runtime_synchronize(runtime, stream));
    hooks_of(runtime)->backend.destroy_stream(runtime->device, stream);
}

void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

size_t list_waiters(snug_runtime *runtime, sn_rank *ranks, size_t capacity) {
    size_t count = 0;
    sn_lock(&runtime->pool);
    for (const sn_claim *claim = runtime->pool.queue; claim != NULL; claim = claim->next) {
        if (claim->waited && count < capacity) {
            ranks[count] = claim->rank;
        }
        count += claim->waited;
    }
    sn_unlock(&runtime->pool);
    return count;
}

void await_waiters(snug_runtime *runtime, size_t count) {
    while (list_waiters(runtime, NULL, 0) < count) {
        pause_briefly();
    }
}

static float random_real(uint64_t *state) {
    return (float)random_between(state, -1000, 1000) / 500;
}

static float table_element(const ladder *model, uint64_t table, int64_t index) {
    uint64_t state = (model->seeds[table] * 2 + table) << 32 | (uint64_t)index;
    return random_real(&state);
}

static void add_table(test_model *file, const ladder *model, const char *name, uint64_t table) {
    float *elements = sn_alloc((size_t)model->table_rows, ROW_BYTES);
    assert_non_null(elements);
    for (int64_t i = 0; i < model->table_rows * WIDTH; i++) {
        elements[i] = table_element(model, table, i);
    }
    char shape[64];
    snprintf(shape, sizeof shape, "%lld %d", (long long)model->table_rows, WIDTH);
    model_constant(file, name, SNUG_FLOAT32, shape, elements);
    sn_free(elements);
}

static snug_status load_tables(ladder *model, const snug_engine_options *options) {
    test_model file = {0};
    model_input(&file, "x", SNUG_FLOAT32, "rows 64");
    model_input(&file, "picks", SNUG_INT64, "rows");
    add_table(&file, model, "first_table", 0);
    add_table(&file, model, "second_table", 1);
    model_node(&file, "LogSoftmax", "x", "a");
    model_node(&file, "Gather", "first_table picks", "first_rows");
    model_node(&file, "Add", "a first_rows", "b");
    model_node(&file, "LogSoftmax", "b", "c");
    model_node(&file, "Gather", "second_table picks", "second_rows");
    model_node(&file, "Add", "c second_rows", "d");
    model_node(&file, "LogSoftmax", "d", "e");
    model_node(&file, "LogSoftmax", "e", "f");
    model_node(&file, "LogSoftmax", "f", "y");
    model_output(&file, "y");
    const test_bytes *bytes = model_bytes(&file);
    snug_status status = snug_engine_load_memory(model->runtime, bytes->items, bytes->count,
                                                 options, &model->engine);
    model_release(&file);
    return status;
}

snug_status try_load_ladder(snug_runtime *runtime, size_t weight_pages, uint64_t seed,
                            const snug_engine_options *options, ladder *model) {
    *model = (ladder){runtime, NULL, (int64_t)weight_pages * ROWS_PER_PAGE / 2, {seed, seed}};
    return load_tables(model, options);
}

ladder load_tuned_ladder(snug_runtime *runtime, size_t weight_pages, uint64_t backbone,
                         uint64_t head) {
    ladder model = {runtime, NULL, (int64_t)weight_pages * ROWS_PER_PAGE / 2, {backbone, head}};
    assert_ok(load_tables(&model, NULL));
    return model;
}

ladder load_ladder(snug_runtime *runtime, size_t weight_pages, uint64_t seed,
                   const snug_engine_options *options) {
    ladder model;
    assert_ok(try_load_ladder(runtime, weight_pages, seed, options, &model));
    return model;
}

snug_need need_of(const ladder *model, int64_t rows) {
    const snug_named_shape shapes[] = {{"x", {2, {rows, WIDTH}}}, {"picks", {1, {rows}}}};
    snug_need need = SNUG_INIT(snug_need);
    assert_ok(snug_engine_memory_for(model->engine, shapes, 2, &need));
    return need;
}

snug_engine *load_spreader(snug_runtime *runtime) {
    test_model file = {0};
    model_input(&file, "x", SNUG_FLOAT32, "1 64");
    model_input(&file, "shape", SNUG_INT64, "2");
    model_node(&file, "LogSoftmax", "x", "a");
    model_node(&file, "Abs", "shape", "sizes");
    model_node(&file, "Expand", "a sizes", "b");
    model_node(&file, "LogSoftmax", "b", "c");
    model_node(&file, "LogSoftmax", "c", "y");
    model_output(&file, "y");
    snug_engine *engine = model_load(&file, runtime, NULL);
    model_release(&file);
    return engine;
}

snug_tensor matrix(void *data, snug_location location, int64_t rows) {
    return (snug_tensor){data, SNUG_FLOAT32, location, {2, {rows, WIDTH}}, NULL};
}

snug_tensor integers(void *data, snug_location location, int64_t count) {
    return (snug_tensor){data, SNUG_INT64, location, {1, {count}}, NULL};
}

void *upload(snug_runtime *runtime, const void *data, size_t size) {
    void *memory = NULL;
    assert_ok(snug_runtime_allocate(runtime, size, NULL, &memory));
    assert_ok(snug_runtime_copy(runtime, memory, data, data != NULL ? size : 0, NULL));
    return memory;
}

static void bind(const request *self, snug_location location, void *x, void *picks, void *y) {
    const snug_tensor tensors[] = {matrix(x, location, self->rows),
                                   integers(picks, location, self->rows),
                                   matrix(y, location, self->rows)};
    assert_ok(snug_context_set_input(self->context, "x", &tensors[0]));
    assert_ok(snug_context_set_input(self->context, "picks", &tensors[1]));
    assert_ok(snug_context_set_output(self->context, "y", &tensors[2]));
}

request request_create(const ladder *model, int64_t rows, uint64_t seed) {
    request self = {.model = *model,
                    .rows = rows,
                    .x = sn_alloc((size_t)rows, ROW_BYTES),
                    .picks = sn_alloc((size_t)rows, sizeof(int64_t)),
                    .y = sn_alloc((size_t)rows, ROW_BYTES)};
    assert_true(self.x != NULL && self.picks != NULL && self.y != NULL);
    for (int64_t i = 0; i < rows * WIDTH; i++) {
        self.x[i] = random_real(&seed);
    }
    for (int64_t row = 0; row < rows; row++) {
        self.picks[row] = random_between(&seed, 0, model->table_rows - 1);
    }
    assert_ok(snug_context_create(model->engine, &self.context));
    bind(&self, SNUG_HOST, self.x, self.picks, self.y);
    return self;
}

void request_move(request *self) {
    snug_runtime *runtime = self->model.runtime;
    const void *data[] = {self->x, self->picks, self->y};
    const size_t row_bytes[] = {ROW_BYTES, sizeof(int64_t), ROW_BYTES};
    for (size_t i = 0; i < SN_COUNT_OF(data); i++) {
        void *earlier = self->on_device[i];
        size_t size = (size_t)self->rows * row_bytes[i];
        self->on_device[i] = upload(runtime, data[i], size);
        if (earlier != NULL) {
            assert_ok(snug_runtime_copy(runtime, earlier, self->y, size, NULL));
            snug_runtime_free(runtime, earlier, NULL);
        }
    }
    bind(self, SNUG_DEVICE, self->on_device[0], self->on_device[1], self->on_device[2]);
}

static void assert_log_softmax(const double *logits, const float *actual, int64_t row) {
    double sum = 0;
    for (int i = 0; i < WIDTH; i++) {
        sum += exp(logits[i]);
    }
    double shift = log(sum);
    for (int i = 0; i < WIDTH; i++) {
        if (!(fabs(logits[i] - shift - actual[i]) < TOLERANCE)) {
            fail_msg("y[%lld][%d] is %g, not %g", (long long)row, i, actual[i], logits[i] - shift);
        }
    }
}

void request_check(request *self) {
    snug_runtime *runtime = self->model.runtime;
    size_t size = (size_t)self->rows * ROW_BYTES;
    if (self->on_device[2] != NULL) {
        assert_ok(snug_runtime_copy(runtime, self->y, self->on_device[2], size, NULL));
    }
    for (int64_t row = 0; row < self->rows; row++) {
        double logits[WIDTH];
        for (int i = 0; i < WIDTH; i++) {
            int64_t picked = self->picks[row] * WIDTH + i;
            logits[i] = (double)self->x[row * WIDTH + i] + table_element(&self->model, 0, picked) +
                        table_element(&self->model, 1, picked);
        }
        assert_log_softmax(logits, self->y + row * WIDTH, row);
    }
    memset(self->y, 0, size);
    if (self->on_device[2] != NULL) {
        assert_ok(snug_runtime_copy(runtime, self->on_device[2], self->y, size, NULL));
    }
}

void request_run(request *self, int times) {
    for (int i = 0; i < times; i++) {
        assert_ok(snug_context_run(self->context));
        assert_ok(snug_engine_wait_tuned(self->model.engine));
        request_check(self);
    }
}

void request_release(request *self) {
    snug_context_release(self->context);
    for (size_t i = 0; i < SN_COUNT_OF(self->on_device); i++) {
        snug_runtime_free(self->model.runtime, self->on_device[i], NULL);
    }
    sn_free(self->x);
    sn_free(self->picks);
    sn_free(self->y);
}

void run_ladder(const ladder *model, int64_t rows) {
    request one = request_create(model, rows, (uint64_t)rows);
    request_run(&one, 1);
    request_release(&one);
}

void bind_spread(snug_context *context, spread *storage, int64_t rows) {
    uint64_t seed = (uint64_t)rows;
    for (int i = 0; i < WIDTH; i++) {
        storage->x[i] = random_real(&seed);
    }
    storage->shape[0] = rows;
    storage->shape[1] = WIDTH;
    const snug_tensor x = matrix(storage->x, SNUG_HOST, 1);
    const snug_tensor shape = integers(storage->shape, SNUG_HOST, 2);
    assert_ok(snug_context_set_input(context, "x", &x));
    assert_ok(snug_context_set_input(context, "shape", &shape));
}

void assert_spread(const spread *storage, const float *y) {
    double logits[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        logits[i] = storage->x[i];
    }
    for (int64_t row = 0; row < storage->shape[0]; row++) {
        assert_log_softmax(logits, y + row * WIDTH, row);
    }
}
