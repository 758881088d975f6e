/* Measures the quick placement and the search on problems in CSV files.
 *
 *     bench_planner FILE...
 *
 * A file has the header "id,lower,upper,size" and a row per buffer, which is alive from `lower`
 * until just before `upper`. Each result is checked for overlaps. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/vector.h"
#include "plan/placement.h"

#define HEADER "id,lower,upper,size"

/* These keep the table of times small, and sums of sizes within 64 bits. */
#define LATEST_TIME (1 << 24)
#define MOST_BUFFERS (1 << 16)

typedef SN_VECTOR(sn_block) block_list;

enum {
    BOUND,
    QUICK,
    SEARCH,
    FIGURE_COUNT
};

/* Reads a comma and a number of at most `limit`, and moves past them. */
static bool read_field(const char **cursor, long long limit, long long *number) {
    if (*cursor == NULL || **cursor != ',') {
        return false;
    }
    const char *start = *cursor + 1;
    char *end = NULL;
    *number = strtoll(start, &end, 10);
    *cursor = end;
    return end != start && *number >= 0 && *number <= limit;
}

static snug_status add_row(const char *line, block_list *blocks) {
    const char *cursor = strchr(line, ',');
    long long lower = 0;
    long long upper = 0;
    long long size = 0;
    if (!read_field(&cursor, LATEST_TIME, &lower) || !read_field(&cursor, LATEST_TIME, &upper) ||
        !read_field(&cursor, SN_MAX_BYTES, &size) || *cursor != '\0' || lower >= upper ||
        size == 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the row \"%s\" needs 0 <= lower < upper <= %d and a positive size", line,
                       LATEST_TIME);
    }
    if (blocks->count == MOST_BUFFERS) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "there are more than %d buffers", MOST_BUFFERS);
    }
    const sn_block block = {(size_t)size, 0, (int32_t)lower, (int32_t)upper - 1, false};
    return sn_vector_push(blocks, block);
}

static snug_status read_problem(const char *path, block_list *blocks) {
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "%s", strerror(errno));
    }
    char *line = NULL;
    size_t capacity = 0;
    snug_status status = SNUG_OK;
    for (bool first = true; status == SNUG_OK && getline(&line, &capacity, file) >= 0;
         first = false) {
        line[strcspn(line, "\r\n")] = '\0';
        if (first && strcmp(line, HEADER) != 0) {
            status = sn_fail(SNUG_INVALID_ARGUMENT, "the first line is not \"" HEADER "\"");
        } else if (!first && line[0] != '\0') {
            status = add_row(line, blocks);
        }
    }
    free(line);
    fclose(file);
    bool empty = status == SNUG_OK && blocks->count == 0;
    return empty ? sn_fail(SNUG_INVALID_ARGUMENT, "there are no buffers") : status;
}

static snug_status measure(const char *path, block_list *blocks, size_t figures[FIGURE_COUNT]) {
    SN_TRY(read_problem(path, blocks));
    SN_TRY(sn_blocks_live(blocks->items, blocks->count, &figures[BOUND]));
    SN_TRY(sn_place_quickly(blocks->items, blocks->count));
    SN_TRY(sn_blocks_check(blocks->items, blocks->count));
    figures[QUICK] = sn_blocks_extent(blocks->items, blocks->count);

    clock_t start = clock();
    SN_TRY(sn_place_tightly(blocks->items, blocks->count, SN_WORK_PER_SECOND));
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    SN_TRY(sn_blocks_check(blocks->items, blocks->count));
    figures[SEARCH] = sn_blocks_extent(blocks->items, blocks->count);
    printf("%8zu %12zu %12zu %12zu %12.3f  %s\n", blocks->count, figures[BOUND], figures[QUICK],
           figures[SEARCH], seconds, path);
    return SNUG_OK;
}

int main(int count, char **arguments) {
    if (count < 2) {
        fputs("usage: bench_planner FILE...   (CSV with the header " HEADER ")\n", stderr);
        return 2;
    }
    double means[FIGURE_COUNT] = {0};
    printf("%8s %12s %12s %12s %12s\n", "buffers", "bound", "greedy", "search", "CPU seconds");
    for (int i = 1; i < count; i++) {
        block_list blocks = {0};
        size_t figures[FIGURE_COUNT] = {0};
        snug_status status = measure(arguments[i], &blocks, figures);
        sn_vector_release(&blocks);
        if (status != SNUG_OK) {
            fprintf(stderr, "%s: %s\n", arguments[i], snug_last_error());
            return 1;
        }
        for (int figure = 0; figure < FIGURE_COUNT; figure++) {
            means[figure] += log((double)figures[figure]) / (count - 1);
        }
    }
    printf("%8s %12.0f %12.0f %12.0f %12s  geometric mean\n", "", exp(means[BOUND]),
           exp(means[QUICK]), exp(means[SEARCH]), "");
    return 0;
}
