/* Reads the system's clock and counters. */
#include "support/measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Not getrusage, whose figure includes that of the program that started this one. */
uint64_t peak_resident_bytes(void) {
    static const char field[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    if (status == NULL) {
        return 0;
    }
    uint64_t kibibytes = 0;
    char *line = NULL;
    size_t capacity = 0;
    while (kibibytes == 0 && getline(&line, &capacity, status) > 0) {
        if (strncmp(line, field, strlen(field)) == 0) {
            kibibytes = strtoull(line + strlen(field), NULL, 10);
        }
    }
    free(line);
    fclose(status);
    return kibibytes * 1024;
}

static int compare_samples(const void *left, const void *right) {
    double first = *(const double *)left;
    double second = *(const double *)right;
    return (first > second) - (first < second);
}

void sort_samples(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, compare_samples);
}

double percentile(const double *sorted, size_t count, double percent) {
    double position = percent / 100 * (double)(count - 1);
    size_t below = (size_t)position;
    size_t above = below + 1 < count ? below + 1 : below;
    return sorted[below] + (sorted[above] - sorted[below]) * (position - (double)below);
}
