/* Prints the performance summary, and writes the files of the --export flags. */
#include "exec/results.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "report.h"
#include "shapes.h"
#include "support/files.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

static double latency(const query *times) {
    return times->end - times->start;
}

static double upload_time(const query *times) {
    return times->inputs_copied - times->start;
}

static double compute_time(const query *times) {
    return times->computed - times->inputs_copied;
}

static double download_time(const query *times) {
    return times->end - times->computed;
}

static double total(const query *queries, size_t count, double (*part)(const query *)) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += part(&queries[i]);
    }
    return sum;
}

static void print_distribution(const char *label, const trtexec_options *theirs,
                               const trace *result, double (*part)(const query *)) {
    size_t count = result->count;
    double *samples = allocate(count, sizeof *samples);
    for (size_t i = 0; i < count; i++) {
        samples[i] = part(&result->queries[i]);
    }
    sort_samples(samples, count);
    printf("[I] %s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms", label, samples[0],
           samples[count - 1], total(result->queries, count, part) / (double)count,
           percentile(samples, count, 50));
    for (size_t i = 0; i < theirs->percentile_count; i++) {
        double percent = theirs->percentiles[i];
        printf(", percentile(%g%%) = %g ms", percent, percentile(samples, count, percent));
    }
    putchar('\n');
    free(samples);
}

static void print_averages(const trace *result, size_t runs) {
    for (size_t first = 0; runs > 0 && first + runs <= result->count; first += runs) {
        const query *group = &result->queries[first];
        printf("[I] Average on %zu runs - GPU latency: %g ms - Host latency: %g ms\n", runs,
               total(group, runs, compute_time) / (double)runs,
               total(group, runs, latency) / (double)runs);
    }
}

static void print_summary(const trtexec_options *theirs, const trace *result) {
    double end = 0;
    for (size_t i = 0; i < result->count; i++) {
        end = fmax(end, result->queries[i].end);
    }
    double seconds = (end - result->queries[0].start) / 1000;
    printf("\n[I] Warmup completed %zu queries over %g ms\n", result->warm_up_count,
           theirs->warm_up_ms);
    printf("[I] Timing trace has %zu queries over %g s\n", result->count, seconds);
    print_averages(result, (size_t)theirs->average_runs);
    puts("[I] === Performance summary ===");
    printf("[I] Throughput: %g qps\n", (double)result->count / seconds);
    print_distribution("Latency", theirs, result, latency);
    print_distribution("H2D Latency", theirs, result, upload_time);
    print_distribution("GPU Compute Time", theirs, result, compute_time);
    print_distribution("D2H Latency", theirs, result, download_time);
    printf("[I] Total Host Walltime: %g s\n", seconds);
    printf("[I] Total GPU Compute Time: %g s\n",
           total(result->queries, result->count, compute_time) / 1000);
}

/* With enough digits to read back the same value. JSON has no infinity or NaN. */
static void write_values(FILE *file, const snug_tensor *tensor, bool as_json) {
    size_t count = element_count(&tensor->shape);
    for (size_t i = 0; i < count; i++) {
        double value = get_element(tensor, i);
        fputs(i == 0 ? "" : (as_json ? ", " : " "), file);
        if (tensor->dtype == SNUG_INT64) {
            fprintf(file, "%" PRId64, ((const int64_t *)tensor->data)[i]);
        } else if (tensor->dtype == SNUG_UINT64) {
            fprintf(file, "%" PRIu64, ((const uint64_t *)tensor->data)[i]);
        } else if (as_json && !isfinite(value)) {
            fputs("null", file);
        } else {
            bool is_short = is_real(tensor->dtype) && tensor->dtype != SNUG_FLOAT64;
            fprintf(file, "%.*g", is_short ? 9 : 17, value);
        }
    }
}

void print_results(const model *loaded, const trtexec_options *theirs, const trace *result) {
    print_summary(theirs, result);
    for (size_t i = 0; theirs->dump_output && i < loaded->info.output_count; i++) {
        printf("%s[I] %s: (%s)\n[I] ", i == 0 ? "[I] Output Tensors:\n" : "",
               as_line(loaded->outputs[i].name), shape_text(&result->outputs[i].shape));
        write_values(stdout, &result->outputs[i], false);
        putchar('\n');
    }
    if (theirs->dump_profile) {
        printf("[I] === Profile (%d iterations) ===\n", KERNEL_ROUNDS);
        print_kernels(&result->extras);
    }
}

/* A trace or a tensor may have millions of items, so no file is built as one document. */
static void write_and_release(FILE *file, json_t *item) {
    json_dumpf(item, file, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
    json_decref(item);
}

static void write_times(FILE *file, const model *loaded, const trace *result) {
    (void)loaded;
    for (size_t i = 0; i < result->count; i++) {
        const query *times = &result->queries[i];
        fputs(i > 0 ? ",\n" : "", file);
        write_and_release(
            file, json_pack("{sf sf sf sf sf sf sf sf sf sf sf sf sI}", "startEnqMs",
                            times->inputs_copied, "endEnqMs", times->enqueued, "startH2dMs",
                            times->start, "endH2dMs", times->inputs_copied, "startComputeMs",
                            times->inputs_copied, "endComputeMs", times->computed, "startD2hMs",
                            times->computed, "endD2hMs", times->end, "h2dMs", upload_time(times),
                            "computeMs", compute_time(times), "d2hMs", download_time(times),
                            "latencyMs", latency(times), "stream", (json_int_t)times->stream));
    }
}

static void write_outputs(FILE *file, const model *loaded, const trace *result) {
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        fputs(i > 0 ? ",\n{\"name\": " : "{\"name\": ", file);
        write_and_release(file, text_json(loaded->outputs[i].name));
        fprintf(file, ", \"dimensions\": \"%s\", \"values\": [",
                shape_text(&result->outputs[i].shape));
        write_values(file, &result->outputs[i], true);
        fputs("]}", file);
    }
}

static void write_profile(FILE *file, const model *loaded, const trace *result) {
    (void)loaded;
    const measurement *timed = &result->extras;
    double sum = kernel_microseconds(timed);
    write_and_release(file, json_pack("{si}", "count", KERNEL_ROUNDS));
    for (size_t i = 0; i < timed->kernel_count; i++) {
        const snug_kernel_time *time = &timed->kernels[i];
        double ms = time->microseconds / 1000;
        fputs(",\n", file);
        write_and_release(file,
                          json_pack("{ss sf sf sf sf}", "name", time->node, "timeMs",
                                    KERNEL_ROUNDS * ms, "averageMs", ms, "medianMs", ms,
                                    "percentage", sum > 0 ? 100 * time->microseconds / sum : 0));
    }
}

static bool export_list(const char *path, void (*write_items)(FILE *, const model *, const trace *),
                        const model *loaded, const trace *result) {
    if (path == NULL) {
        return true;
    }
    FILE *file;
    TRY(create_file(path, &file));
    fputs("[\n", file);
    write_items(file, loaded, result);
    fputs("\n]\n", file);
    return finish_file(path, file);
}

bool export_results(const model *loaded, const trtexec_options *theirs, const trace *result) {
    return export_list(theirs->export_times, write_times, loaded, result) &&
           export_list(theirs->export_output, write_outputs, loaded, result) &&
           export_list(theirs->export_profile, write_profile, loaded, result);
}
