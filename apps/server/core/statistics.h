/* Counts of one version of a model. They outlast its reloads, as Prometheus expects of counters. */
#pragma once

#include <pthread.h>

#include "support/problem.h"

typedef enum phase {
    PHASE_QUEUE,
    PHASE_INPUT,
    PHASE_INFER,
    PHASE_OUTPUT,
    PHASE_COUNT,
} phase;

typedef struct tally {
    int64_t count;
    int64_t ns;
} tally;

/* Runs of more rows count in the totals alone. */
#define LARGEST_TALLIED_BATCH 128

typedef struct counts {
    tally success;
    tally failure;
    int64_t phase_ns[PHASE_COUNT]; /* of the successes */
    int64_t rows;
    int64_t runs;
    int64_t latest_ms; /* since 1970 */
    struct {
        int64_t count;
        int64_t input_ns;
        int64_t infer_ns;
    } batches[LARGEST_TALLIED_BATCH + 1];
} counts;

typedef struct statistics {
    pthread_mutex_t lock;
    counts totals;
    int64_t version;
    struct statistics *next;
} statistics;

/* Finds a version's statistics in a list, or adds them. NULL with a problem. */
statistics *statistics_for(statistics **list, int64_t version);
void release_statistics(statistics *list);

void count_run(statistics *target, int64_t rows, const int64_t *phase_ns);
void count_success(statistics *target, int64_t rows, int64_t ns, const int64_t *phase_ns);
void count_failure(statistics *target, int64_t ns);
counts read_counts(statistics *source);
