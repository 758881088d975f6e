/* Measures one request, run again and again from one thread. */
#ifndef SNUG_CLI_BENCHMARK_H
#define SNUG_CLI_BENCHMARK_H

#include "model.h"

#define KERNEL_ROUNDS 5

/* What it points to is kept memory. */
typedef struct measurement {
    request asked;
    double first_ms;
    double tuning_ms;
    double *samples; /* milliseconds, sorted */
    size_t sample_count;
    double total_ms; /* of the samples */
    uint64_t replays;
    uint64_t size_waits;       /* of the samples, for sizes that depend on data */
    snug_shape *output_shapes; /* of the last sample */
    snug_memory memory;
    snug_kernel_time *kernels; /* in the order that they run, each the median of a few runs */
    size_t kernel_count;
} measurement;

/* `files` has a tensor for each input; one without data is made up. */
bool measure_request(const model *loaded, const options *given, const snug_tensor *files,
                     request asked, measurement *result);

/* Fills in `kernels`, for the request as it is bound. */
bool time_kernels(const model *loaded, measurement *result);
double kernel_microseconds(const measurement *result);

/* The first keeps the order in which they run. The second sorts, and adds totals by operator. */
void print_kernels(const measurement *result);
void print_slowest_kernels(const measurement *result);

#endif
