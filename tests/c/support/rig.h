/* What the runtime's tests share: runtimes that check themselves, two models, and requests.
 *
 * The ladder takes "x" [rows, WIDTH] and "picks" [rows], adds the picked rows of two tables, and
 * gives "y", the LogSoftmax. So its weights have any size, and its scratch follows its rows.
 * The spreader takes "x" [1, WIDTH] and "shape" [2], and gives "y", the LogSoftmax of x repeated
 * to that shape. So its sizes depend on data, and it needs more scratch once they are known. */
#pragma once

#include "backend/test/hooks.h"
#include "base/ticket.h"
#include "support/check.h"

#define WIDTH 64
#define ROW_BYTES (WIDTH * sizeof(float))
#define TEST_PAGE ((size_t)64 << 10)
#define PAGE page_size() /* the test device's granularity, or in a test on CUDA the GPU's */
#define ROWS_PER_PAGE ((int64_t)(PAGE / ROW_BYTES))

/* A test's state is the name of its device. */
#define ON_DEVICE(test, device)                                                                    \
    { #test " on " device, test, NULL, NULL, device }
#define ON_TEST_DEVICE(test) ON_DEVICE(test, "test")
#define ON_BOTH_DEVICES(test) ON_DEVICE(test, "test"), ON_DEVICE(test, "cpu")

/* The same on a real GPU, with the hooks of cuda_hooks.h. */
#define ON_CUDA(test)                                                                              \
    { #test " on cuda", test, use_cuda_pages, use_test_pages, "cuda" }
#define ON_GPUS(test) ON_TEST_DEVICE(test), ON_CUDA(test)
#define ON_ALL_DEVICES(test) ON_BOTH_DEVICES(test), ON_CUDA(test)

size_t page_size(void);
int use_cuda_pages(void **state);
int use_test_pages(void **state);

/* Skips the test if its device is missing. A test that hangs ends the program. */
snug_runtime *open_runtime(void **state, snug_runtime_options options);

/* Call it last. Fails if anything leaked, the budget was passed or a device's rule was broken. */
void close_runtime(snug_runtime *runtime);

sn_device *device_of(const snug_runtime *runtime);
const sn_test_backend *hooks_of(const snug_runtime *runtime);
sn_test_counts counts_of(const snug_runtime *runtime);
snug_memory memory_of(snug_runtime *runtime);
snug_engine_stats stats_of(snug_engine *engine);
size_t whole_pages(const snug_runtime *runtime, size_t size);

/* A stream of the test device that runs nothing until it is let go. */
snug_stream create_held_stream(snug_runtime *runtime);
void let_stream_go(snug_runtime *runtime, snug_stream stream);
void finish_stream(snug_runtime *runtime, snug_stream stream);

/* Returns once this many requests are waiting for memory or a lane. */
void await_waiters(snug_runtime *runtime, size_t count);

/* Gives the ranks of the requests that wait, in their order, and returns their number. */
size_t list_waiters(snug_runtime *runtime, sn_rank *ranks, size_t capacity);

void pause_briefly(void);

typedef struct ladder {
    snug_runtime *runtime;
    snug_engine *engine;
    int64_t table_rows;
    uint64_t seeds[2]; /* of its tables */
} ladder;

/* Different seeds give different weights. */
SNUG_MUST_CHECK snug_status try_load_ladder(snug_runtime *runtime, size_t weight_pages,
                                            uint64_t seed, const snug_engine_options *options,
                                            ladder *model);
ladder load_ladder(snug_runtime *runtime, size_t weight_pages, uint64_t seed,
                   const snug_engine_options *options);

/* A ladder whose tables are seeded apart, as a fine-tuned model's backbone and head are. */
ladder load_tuned_ladder(snug_runtime *runtime, size_t weight_pages, uint64_t backbone,
                         uint64_t head);
snug_need need_of(const ladder *model, int64_t rows);

snug_engine *load_spreader(snug_runtime *runtime);

snug_tensor matrix(void *data, snug_location location, int64_t rows);
snug_tensor integers(void *data, snug_location location, int64_t count);

/* Device memory from the runtime, holding a copy of `data` unless that is NULL. */
void *upload(snug_runtime *runtime, const void *data, size_t size);

/* A context for a ladder, with random inputs and an output bound in pageable memory. */
typedef struct request {
    ladder model;
    snug_context *context;
    int64_t rows;
    float *x;
    int64_t *picks;
    float *y;
    void *on_device[3]; /* the same three, after request_move */
} request;

request request_create(const ladder *model, int64_t rows, uint64_t seed);

/* Binds new copies on the device instead, and frees the earlier ones. */
void request_move(request *self);

/* Checks the output, wherever it is bound, and spoils it so that it must be written again. */
void request_check(request *self);

/* Checks each run, and lets any tuning that it starts finish. */
void request_run(request *self, int times);
void request_release(request *self);

/* One request from start to end. */
void run_ladder(const ladder *model, int64_t rows);

/* Binds a spreader's inputs, which stay in `storage`. */
typedef struct spread {
    float x[WIDTH];
    int64_t shape[2];
} spread;

void bind_spread(snug_context *context, spread *storage, int64_t rows);
void assert_spread(const spread *storage, const float *y);
