/* Tables of metrics, each read from one snapshot of a version, an engine or a device. */
#include "core/metrics.h"

#include "support/clock.h"
#include "support/host_pool.h"
#include "support/memory.h"
#include "support/unicode.h"

/* A 64-bit integer at `offset` in a snapshot. */
typedef struct metric {
    const char *name;
    const char *type;
    const char *help;
    size_t offset;
    uint64_t divisor;
} metric;

typedef struct snapshot {
    counts totals;
    int64_t waiting;
    snug_engine_stats engine;
    uint64_t resident;
    snug_memory memory;
} snapshot;

#define COUNTER(name, member, help)                                                                \
    { name, "counter", help, offsetof(snapshot, member), 1 }
#define GAUGE(name, member, help)                                                                  \
    { name, "gauge", help, offsetof(snapshot, member), 1 }
#define DURATION(name, member, help)                                                               \
    { "nv_inference_" name "_duration_us", "counter", help, offsetof(snapshot, member), NS_PER_US }

static const metric version_metrics[] = {
    COUNTER("nv_inference_request_success", totals.success.count, "Requests answered"),
    COUNTER("nv_inference_request_failure", totals.failure.count, "Requests refused or failed"),
    COUNTER("nv_inference_count", totals.rows, "Rows of the requests answered"),
    COUNTER("nv_inference_exec_count", totals.runs, "Runs of the model"),
    GAUGE("nv_inference_pending_request_count", waiting, "Requests in the queue"),
    DURATION("request", totals.success.ns, "Time from a whole request to its response"),
    DURATION("queue", totals.phase_ns[PHASE_QUEUE], "Time in the queue"),
    DURATION("compute_input", totals.phase_ns[PHASE_INPUT], "Time gathering batches"),
    DURATION("compute_infer", totals.phase_ns[PHASE_INFER], "Time running, with device copies"),
    DURATION("compute_output", totals.phase_ns[PHASE_OUTPUT], "Time writing responses"),
};

static const metric engine_metrics[] = {
    GAUGE("snug_model_weights_bytes", engine.weights, "Size of the weights"),
    GAUGE("snug_model_resident_bytes", resident, "Weights on the device now"),
    GAUGE("snug_model_scratch_peak_bytes", engine.peak_scratch, "Most scratch of one run"),
    COUNTER("snug_model_evictions_total", engine.evictions, "Times the weights left the device"),
    COUNTER("snug_model_splits_total", engine.splits, "Runs split to fit the budget"),
    COUNTER("snug_model_memory_waits_total", engine.memory_waits, "Runs that waited for memory"),
};

static const metric device_metrics[] = {
    GAUGE("snug_device_memory_bytes", memory.total, "Device memory held now"),
    GAUGE("snug_device_memory_peak_bytes", memory.peak, "Most device memory held so far"),
    GAUGE("snug_device_budget_bytes", memory.budget, "The budget, or 0 for none"),
    GAUGE("snug_device_weights_bytes", memory.weights, "Device memory held for weights"),
    GAUGE("snug_device_scratch_bytes", memory.scratch, "Device memory held for requests"),
    GAUGE("snug_device_graphs_bytes", memory.replays, "Estimate of the driver's memory for graphs"),
    COUNTER("snug_device_weights_copied_bytes_total", memory.copied_weights,
            "Weights brought to the device, at loads and after evictions"),
    COUNTER("snug_device_mappings_total", memory.mappings, "Times that pages were taken"),
    COUNTER("snug_device_mapping_microseconds_total", memory.mapping_microseconds,
            "Time spent taking pages and giving them back"),
};

/* A model or a device that is NULL has no label. */
typedef struct series {
    const char *model;
    int64_t version;
    const char *device;
    snapshot values;
} series;

static void write_labels(const series *source, buffer *text) {
    if (source->model != NULL) {
        buffer_print(text, "model=");
        buffer_escape(text, source->model, ESCAPE_LABEL);
        buffer_print(text, ",version=\"%lld\"", (long long)source->version);
    }
    if (source->device != NULL) {
        buffer_print(text, "%sdevice=\"%s\"", source->model != NULL ? "," : "", source->device);
    }
}

/* `list` holds series, and is released. */
static void write_table(const metric *table, size_t count, buffer *list, buffer *text) {
    const series *all = (const series *)list->data;
    for (const metric *row = table; row < table + count; row++) {
        begin_metric(text, row->name, row->type, row->help);
        for (size_t i = 0; i < list->size / sizeof *all; i++) {
            uint64_t value = *(const uint64_t *)((const char *)&all[i].values + row->offset);
            buffer_print(text, "%s{", row->name);
            write_labels(&all[i], text);
            buffer_print(text, "} %llu\n", (unsigned long long)(value / row->divisor));
        }
    }
    text->failed |= list->failed;
    buffer_release(list);
}

static void observe_version(const char *name, const model_version *version, buffer *versions,
                            buffer *engines) {
    const scheduler *queue = &version->queue;
    series seen = {.model = name,
                   .version = version->number,
                   .values = {.totals = read_counts(queue->counters),
                              .waiting = queue->waiting.length,
                              .engine = SNUG_INIT(snug_engine_stats)}};
    buffer_add(versions, &seen, sizeof seen);
    for (size_t i = 0; i < queue->instance_count; i++) {
        snug_engine_stats *stats = &seen.values.engine;
        if (snug_engine_statistics(queue->instances[i].engine, stats) == SNUG_OK) {
            seen.device = queue->instances[i].place->info.device;
            seen.values.resident = stats->resident ? stats->weights : 0;
            buffer_add(engines, &seen, sizeof seen);
        }
    }
}

static void write_devices(const device_set *set, buffer *text) {
    buffer list = {0};
    for (const device *place = set->first; place != NULL; place = place->next) {
        series seen = {.device = place->info.device, .values.memory = SNUG_INIT(snug_memory)};
        if (snug_runtime_memory(place->runtime, &seen.values.memory) == SNUG_OK) {
            buffer_add(&list, &seen, sizeof seen);
        }
    }
    write_table(device_metrics, COUNT_OF(device_metrics), &list, text);
    write_gpu_metrics(set, text);
}

bool write_metrics(registry *models, int connections, buffer *text) {
    size_t buffer_bytes = pool_bytes_in_use();
    model_states taken;
    TRY(read_states(models, false, &taken));
    buffer versions = {0};
    buffer engines = {0};
    for (const model_status *item = taken.items; item < taken.items + taken.count; item++) {
        for (size_t i = 0; item->served != NULL && i < item->served->version_count; i++) {
            observe_version(item->name, &item->served->versions[i], &versions, &engines);
        }
    }
    release_states(&taken);
    write_table(version_metrics, COUNT_OF(version_metrics), &versions, text);
    write_table(engine_metrics, COUNT_OF(engine_metrics), &engines, text);
    write_devices(&models->host.places, text);
    begin_metric(text, "snug_host_buffer_bytes", "gauge", "Host memory of the requests in flight");
    buffer_print(text, "snug_host_buffer_bytes %zu\n", buffer_bytes);
    begin_metric(text, "snug_connections", "gauge", "Open connections");
    buffer_print(text, "snug_connections %d\n", connections);
    return !text->failed;
}
