/* Warms up, takes samples and times kernels. */
#include "benchmark.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bindings.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/table.h"
#include "support/text.h"

#define DEFAULT_SECONDS 2
#define FEWEST_SAMPLES 5

static bool warm_up(const model *loaded, const options *given, measurement *result) {
    TRY(run_timed(loaded, &result->first_ms));
    double start = now_ms();
    TRY(tune_request(loaded, result->asked));
    result->tuning_ms = now_ms() - start;
    for (int32_t left = given->warmup; left > 0; left--) {
        TRY(accepted(snug_context_run(loaded->context)));
    }
    return true;
}

static bool wants_more(const options *given, const measurement *result) {
    if (given->runs > 0) {
        return result->sample_count < (size_t)given->runs;
    }
    double seconds = given->seconds > 0 ? given->seconds : DEFAULT_SECONDS;
    return result->sample_count < FEWEST_SAMPLES || result->total_ms < seconds * 1000;
}

static bool take_samples(const model *loaded, const options *given, measurement *result) {
    snug_engine_stats before = SNUG_INIT(snug_engine_stats);
    snug_engine_stats after = SNUG_INIT(snug_engine_stats);
    TRY(accepted(snug_engine_statistics(loaded->engine, &before)));
    size_t capacity = FEWEST_SAMPLES;
    double *samples = allocate(capacity, sizeof *samples);
    bool ran = true;
    while (ran && wants_more(given, result)) {
        if (result->sample_count == capacity) {
            capacity *= 2;
            samples = reallocate(samples, capacity, sizeof *samples);
        }
        ran = run_timed(loaded, &samples[result->sample_count]);
        result->total_ms += samples[result->sample_count++];
    }
    result->samples = keep(samples);
    sort_samples(samples, result->sample_count);
    TRY(ran && accepted(snug_engine_statistics(loaded->engine, &after)));
    result->replays = after.replays - before.replays;
    result->size_waits = after.size_waits - before.size_waits;
    return accepted(snug_runtime_memory(loaded->runtime, &result->memory));
}

static bool note_output_shapes(const model *loaded, measurement *result) {
    result->output_shapes = keep(allocate(loaded->info.output_count, sizeof(snug_shape)));
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        snug_tensor output;
        TRY(accepted(snug_context_output(loaded->context, i, &output)));
        result->output_shapes[i] = output.shape;
    }
    return true;
}

bool time_kernels(const model *loaded, measurement *result) {
    const snug_kernel_time *times = NULL;
    size_t count = 0;
    TRY(accepted(snug_context_time_kernels(loaded->context, &times, &count)));
    double(*rounds)[KERNEL_ROUNDS] = keep(allocate(count, sizeof *rounds));
    for (size_t round = 0; round < KERNEL_ROUNDS; round++) {
        size_t count_now = 0;
        TRY(accepted(snug_context_time_kernels(loaded->context, &times, &count_now)));
        TRY(count_now == count || fail("the kernels cannot be timed: they differ from run to run"));
        for (size_t i = 0; i < count; i++) {
            rounds[i][round] = times[i].microseconds;
        }
    }
    result->kernels = keep(allocate(count, sizeof *result->kernels));
    result->kernel_count = count;
    for (size_t i = 0; i < count; i++) {
        sort_samples(rounds[i], KERNEL_ROUNDS);
        result->kernels[i] =
            (snug_kernel_time){.node = as_unicode(times[i].node),
                               .op = as_unicode(times[i].op),
                               .kernel = as_unicode(times[i].kernel),
                               .microseconds = percentile(rounds[i], KERNEL_ROUNDS, 50)};
    }
    return true;
}

bool measure_request(const model *loaded, const options *given, const snug_tensor *files,
                     request asked, measurement *result) {
    *result = (measurement){.asked = asked, .memory = SNUG_INIT(snug_memory)};
    bindings held;
    bool measured = bind_tensors(loaded, files, asked, !given->host_tensors, &held) &&
                    warm_up(loaded, given, result) && take_samples(loaded, given, result) &&
                    note_output_shapes(loaded, result) &&
                    (!given->kernels || time_kernels(loaded, result));
    release_bindings(loaded, &held);
    return measured || explain_refusal(&held);
}

double kernel_microseconds(const measurement *result) {
    double total = 0;
    for (size_t i = 0; i < result->kernel_count; i++) {
        total += result->kernels[i].microseconds;
    }
    return total;
}

static int slower_first(const void *left, const void *right) {
    const snug_kernel_time *a = left;
    const snug_kernel_time *b = right;
    int order = (a->microseconds < b->microseconds) - (a->microseconds > b->microseconds);
    return order != 0 ? order : strcmp(a->node, b->node);
}

static const char *share_text(double microseconds, double total) {
    return format("%.1f%%", total > 0 ? 100 * microseconds / total : 0);
}

/* A row of the totals is a kernel time whose node is its operator. */
static void print_operator_totals(const measurement *result) {
    snug_kernel_time *totals = keep(allocate(result->kernel_count, sizeof *totals));
    size_t count = 0;
    for (size_t i = 0; i < result->kernel_count; i++) {
        const snug_kernel_time *time = &result->kernels[i];
        size_t row = 0;
        while (row < count && strcmp(totals[row].op, time->op) != 0) {
            row++;
        }
        if (row == count) {
            totals[count++] = (snug_kernel_time){.node = time->op, .op = time->op};
        }
        totals[row].microseconds += time->microseconds;
    }
    qsort(totals, count, sizeof *totals, slower_first);
    double total = kernel_microseconds(result);
    table rows = {.alignments = "rrl"};
    add_row(&rows, "us", "share", "operator");
    for (size_t row = 0; row < count; row++) {
        add_row(&rows, format("%.1f", totals[row].microseconds),
                share_text(totals[row].microseconds, total), totals[row].op);
    }
    putchar('\n');
    print_table(&rows);
}

void print_slowest_kernels(const measurement *result) {
    measurement sorted = *result;
    sorted.kernels = keep(allocate(result->kernel_count, sizeof *sorted.kernels));
    for (size_t i = 0; i < result->kernel_count; i++) {
        sorted.kernels[i] = result->kernels[i];
    }
    qsort(sorted.kernels, sorted.kernel_count, sizeof *sorted.kernels, slower_first);
    print_kernels(&sorted);
    print_operator_totals(result);
}

void print_kernels(const measurement *result) {
    double total = kernel_microseconds(result);
    table rows = {.alignments = "rrlll"};
    add_row(&rows, "us", "share", "operator", "kernel", "node");
    for (size_t i = 0; i < result->kernel_count; i++) {
        const snug_kernel_time *time = &result->kernels[i];
        add_row(&rows, format("%.1f", time->microseconds), share_text(time->microseconds, total),
                time->op, time->kernel, time->node);
    }
    add_row(&rows, format("%.1f", total), "", "in all", "", "");
    putchar('\n');
    print_table(&rows);
}
