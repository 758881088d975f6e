/* snug bench: measures each request and prints the figures. */
#include <inttypes.h>

#include "benchmark.h"
#include "commands.h"
#include "inputs.h"
#include "report.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/text.h"

static const struct {
    const char *name;
    double percent;
} percentiles[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p95", 95}, {"p99", 99}, {"max", 100}};

static double latency(const measurement *result, size_t index) {
    return percentile(result->samples, result->sample_count, percentiles[index].percent);
}

static double requests_per_second(const measurement *result) {
    return 1000 * (double)result->sample_count / result->total_ms;
}

static double waits_per_request(const measurement *result) {
    return (double)result->size_waits / (double)result->sample_count;
}

/* The first axis of the first input. */
static double batch_size(const model *loaded, const measurement *result) {
    const snug_shape *shape = &result->asked.shapes[0].shape;
    return loaded->info.input_count > 0 && shape->rank > 0 ? (double)shape->dims[0] : 1;
}

static void print_measurement(const model *loaded, const options *given,
                              const measurement *result) {
    const char *latencies = format("mean %.3f", result->total_ms / (double)result->sample_count);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        latencies = format("%s, %s %.3f", latencies, percentiles[i].name, latency(result, i));
    }
    const char *place = given->host_tensors ? ", from the host" : ", on the device";
    double rate = requests_per_second(result);
    table rows = {.alignments = "ll"};
    add_row(
        &rows, "request",
        format("%s%s", request_text(loaded, result->asked), loaded->device.is_host ? "" : place));
    if (loaded->info.data_dependent) {
        add_row(&rows, "outputs", outputs_text(loaded, result->output_shapes));
    }
    add_row(&rows, "warm-up",
            format("%.2f ms for the first run, %.2f ms for tuning", result->first_ms,
                   result->tuning_ms));
    add_row(&rows, "runs",
            format("%zu%s", result->sample_count,
                   result->replays > 0 ? format(", %" PRIu64 " as a graph", result->replays) : ""));
    add_row(&rows, "waits",
            format("%g a request, for sizes that depend on the data", waits_per_request(result)));
    add_row(&rows, "latency", format("%s ms", latencies));
    add_row(&rows, "throughput",
            format("%.1f requests/s, %.1f items/s", rate, rate * batch_size(loaded, result)));
    add_memory_row(&rows, &result->memory);
    putchar('\n');
    print_table(&rows);
    if (given->kernels) {
        print_slowest_kernels(result);
    }
}

static json_t *kernels_json(const measurement *result) {
    json_t *list = json_array();
    for (size_t i = 0; i < result->kernel_count; i++) {
        const snug_kernel_time *time = &result->kernels[i];
        json_array_append_new(list, json_pack("{ss ss ss sf}", "node", time->node, "op", time->op,
                                              "kernel", time->kernel, "microseconds",
                                              time->microseconds));
    }
    return list;
}

static json_t *memory_json(const snug_memory *memory) {
    return json_pack("{sI sI sI sI sI}", "weights", (json_int_t)memory->weights, "scratch",
                     (json_int_t)memory->scratch, "buffers", (json_int_t)memory->buffers, "total",
                     (json_int_t)memory->total, "peak", (json_int_t)memory->peak);
}

static json_t *measurement_json(const model *loaded, const options *given,
                                const measurement *result) {
    json_t *latencies = json_pack("{sf}", "mean", result->total_ms / (double)result->sample_count);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        json_object_set_new(latencies, percentiles[i].name, json_real(latency(result, i)));
    }
    double rate = requests_per_second(result);
    return json_pack(
        "{so so sf sf sf sI sI so sf sf so so*}", "inputs", request_json(loaded, result->asked),
        "outputs", outputs_json(loaded, result->output_shapes), "waits_per_request",
        waits_per_request(result), "first_run_ms", result->first_ms, "tuning_ms", result->tuning_ms,
        "runs", (json_int_t)result->sample_count, "replays", (json_int_t)result->replays,
        "latency_ms", latencies, "requests_per_second", rate, "items_per_second",
        rate * batch_size(loaded, result), "memory", memory_json(&result->memory), "kernels",
        given->kernels ? kernels_json(result) : NULL);
}

static void print_all(const model *loaded, const options *given, const measurement *results,
                      size_t count) {
    if (!given->json) {
        table summary = begin_summary(loaded);
        print_table(&summary);
        for (size_t i = 0; i < count; i++) {
            print_measurement(loaded, given, &results[i]);
        }
        return;
    }
    json_t *document = begin_json(loaded);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, measurement_json(loaded, given, &results[i]));
    }
    json_object_set_new(document, "process_peak", json_integer((json_int_t)peak_resident_bytes()));
    json_object_set_new(document, "results", list);
    print_json(document);
}

bool bench_command(const model *loaded, const options *given) {
    snug_tensor *files;
    request *requests;
    size_t count;
    TRY(read_inputs(loaded, given, &files));
    TRY(read_requests(loaded, &given->shapes, &requests, &count));
    for (size_t i = 0; i < count; i++) {
        TRY(adopt_files(loaded, files, requests[i]) && check_decided(loaded, requests[i]));
    }
    measurement *results = keep(allocate(count, sizeof *results));
    for (size_t i = 0; i < count; i++) {
        TRY(measure_request(loaded, given, files, requests[i], &results[i]));
    }
    print_all(loaded, given, results, count);
    return true;
}
