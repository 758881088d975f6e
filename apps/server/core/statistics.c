/* Updates and reads the counts, each under its own lock so that readers see whole requests. */
#include "core/statistics.h"

#include <stdlib.h>

#include "support/clock.h"

statistics *statistics_for(statistics **list, int64_t version) {
    while (*list != NULL && (*list)->version != version) {
        list = &(*list)->next;
    }
    if (*list == NULL && obtained(*list = calloc(1, sizeof **list))) {
        pthread_mutex_init(&(*list)->lock, NULL);
        (*list)->version = version;
    }
    return *list;
}

void release_statistics(statistics *list) {
    while (list != NULL) {
        statistics *next = list->next;
        pthread_mutex_destroy(&list->lock);
        free(list);
        list = next;
    }
}

void count_run(statistics *target, int64_t rows, const int64_t *phase_ns) {
    pthread_mutex_lock(&target->lock);
    target->totals.runs++;
    if (rows <= LARGEST_TALLIED_BATCH) {
        target->totals.batches[rows].count++;
        target->totals.batches[rows].input_ns += phase_ns[PHASE_INPUT];
        target->totals.batches[rows].infer_ns += phase_ns[PHASE_INFER];
    }
    pthread_mutex_unlock(&target->lock);
}

void count_success(statistics *target, int64_t rows, int64_t ns, const int64_t *phase_ns) {
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    pthread_mutex_lock(&target->lock);
    counts *totals = &target->totals;
    totals->success.count++;
    totals->success.ns += ns;
    /* An empty tensor can claim any number of rows. */
    totals->rows += rows < INT32_MAX ? rows : INT32_MAX;
    totals->latest_ms = (date.tv_sec * NS_PER_S + date.tv_nsec) / NS_PER_MS;
    for (int i = 0; i < PHASE_COUNT; i++) {
        totals->phase_ns[i] += phase_ns[i];
    }
    pthread_mutex_unlock(&target->lock);
}

void count_failure(statistics *target, int64_t ns) {
    pthread_mutex_lock(&target->lock);
    target->totals.failure.count++;
    target->totals.failure.ns += ns;
    pthread_mutex_unlock(&target->lock);
}

counts read_counts(statistics *source) {
    pthread_mutex_lock(&source->lock);
    counts totals = source->totals;
    pthread_mutex_unlock(&source->lock);
    return totals;
}
