/* Builds metadata, configs, statistics and the index in the forms that Triton's clients read. */
#include "core/describe.h"

#include <stdlib.h>

#include "support/clock.h"
#include "support/protocol.h"
#include "support/unicode.h"

static const char *platform_of(const served_model *served) {
    return is_ensemble(served) ? "ensemble" : "onnxruntime_onnx";
}

json_t *any_text(const char *text) {
    char *valid = public_name(text);
    json_t *result = json_string(valid);
    free(valid);
    return result;
}

json_t *version_text(const model_version *version) {
    return json_sprintf("%lld", (long long)version->number);
}

static json_t *integer_list(const int64_t *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_integer(items[i]));
    }
    return list;
}

static json_t *axes_from(const snug_shape *shape, int first) {
    return shape->rank < 0 ? json_pack("[i]", -1)
                           : integer_list(shape->dims + first, (size_t)(shape->rank - first));
}

json_t *describe_server(bool shares_memory) {
    return json_pack("{ss ss s[sssssss s* s*]}", "name", "snug", "version", snug_version(),
                     "extensions", "classification", "model_repository", "model_configuration",
                     "schedule_policy", "binary_tensor_data", "parameters", "statistics",
                     shares_memory ? "system_shared_memory" : NULL,
                     shares_memory ? "cuda_shared_memory" : NULL);
}

static json_t *describe_ports(const ports *list) {
    json_t *result = json_array();
    for (const port *item = list->items; item < list->items + list->count; item++) {
        json_array_append_new(result, json_pack("{ss ss so}", "name", item->name, "datatype",
                                                datatype_name(item->dtype), "shape",
                                                axes_from(&item->shape, 0)));
    }
    return result;
}

json_t *describe_model(const served_model *served, const model_version *version) {
    json_t *versions = json_array();
    for (size_t i = 0; i < served->version_count; i++) {
        json_array_append_new(versions, version_text(&served->versions[i]));
    }
    return json_pack("{ss so ss so so}", "name", served->name, "versions", versions, "platform",
                     platform_of(served), "inputs", describe_ports(&version->form.inputs),
                     "outputs", describe_ports(&version->form.outputs));
}

static json_t *port_configs_of(const signature *form, const ports *list) {
    int first = form->max_batch_size > 0;
    json_t *result = json_array();
    for (const port *item = list->items; item < list->items + list->count; item++) {
        json_t *config =
            json_pack("{ss ss+ so sb}", "name", item->name, "data_type", "TYPE_",
                      item->dtype == DTYPE_BYTES ? "STRING" : datatype_name(item->dtype), "dims",
                      axes_from(&item->shape, first), "is_shape_tensor", false);
        if (item->reshape.rank >= 0) {
            json_object_set_new(config, "reshape",
                                json_pack("{so}", "shape", axes_from(&item->reshape, first)));
        }
        json_object_update_new(
            config,
            list == &form->inputs
                ? json_pack("{so sb sb}", "format",
                            any_text(item->format != NULL ? item->format : "FORMAT_NONE"),
                            "allow_ragged_batch", false, "optional", item->has_default)
                : json_pack("{so}", "label_filename",
                            any_text(item->label_filename != NULL ? item->label_filename : "")));
        json_array_append_new(result, config);
    }
    return result;
}

static json_t *policy_of(const serving_config *config) {
    if (config->policy == VERSIONS_LATEST) {
        return json_pack("{s{sI}}", "latest", "num_versions", (json_int_t)config->latest_count);
    }
    return config->policy == VERSIONS_ALL
               ? json_pack("{s{}}", "all")
               : json_pack("{s{so}}", "specific", "versions",
                           integer_list(config->versions.items, config->versions.count));
}

static json_t *groups_of(const char *name, const scheduler *queue) {
    json_t *groups = json_array();
    for (size_t i = 0; i < queue->instance_count; i++) {
        const snug_device_info *info = &queue->instances[i].place->info;
        int64_t ordinal = info->ordinal;
        json_array_append_new(groups,
                              json_pack("{so ss sI so}", "name", json_sprintf("%s_%zu", name, i),
                                        "kind", info->is_host ? "KIND_CPU" : "KIND_GPU", "count",
                                        (json_int_t)queue->instances[i].count, "gpus",
                                        integer_list(&ordinal, !info->is_host)));
    }
    return groups;
}

static json_t *queue_policy_of(const scheduler *queue, int64_t level) {
    queue_policy policy = policy_in_force(queue, level);
    return json_pack("{sI sI ss sb}", "max_queue_size", (json_int_t)policy.max_size,
                     "default_timeout_microseconds", (json_int_t)policy.timeout_us,
                     "timeout_action", policy.delays ? "DELAY" : "REJECT", "allow_timeout_override",
                     policy.allows_override);
}

static json_t *batching_of(const scheduler *queue) {
    const batching_config *config = queue->rules.config;
    json_t *policies = json_object();
    for (size_t i = 0; i < config->policy_count; i++) {
        char level[sizeof "-2147483648"];
        snprintf(level, sizeof level, "%d", (int)config->policies[i].level);
        json_object_set_new(policies, level, queue_policy_of(queue, config->policies[i].level));
    }
    return json_pack("{so sI so sI sI so}", "preferred_batch_size",
                     integer_list(config->preferred_sizes.items, config->preferred_sizes.count),
                     "max_queue_delay_microseconds", (json_int_t)config->delay_us,
                     "default_queue_policy", queue_policy_of(queue, 0), "priority_levels",
                     (json_int_t)config->priority_levels, "default_priority_level",
                     (json_int_t)config->default_level, "priority_queue_policy", policies);
}

/* The config's own, and the precision in use unless that is NULL. */
static json_t *parameters_of(const model_config *config, const char *precision) {
    json_t *parameters = json_object();
    for (size_t i = 0; i < config->parameter_count; i++) {
        char *key = public_name(config->parameters[i].key);
        json_object_set_new(
            parameters, key,
            json_pack("{so}", "string_value", any_text(config->parameters[i].text)));
        free(key);
    }
    if (precision != NULL) {
        json_object_set_new(parameters, "precision", json_pack("{ss}", "string_value", precision));
    }
    return parameters;
}

static json_t *map_of(const ensemble *steps, const step_links *links) {
    json_t *map = json_object();
    for (const step_link *link = links->items; link < links->items + links->count; link++) {
        json_object_set_new(map, link->port, any_text(steps->tensors[link->tensor]));
    }
    return map;
}

static json_t *scheduling_of(const ensemble *steps) {
    json_t *list = json_array();
    for (const ensemble_step *step = steps->steps; step < steps->steps + steps->step_count;
         step++) {
        json_array_append_new(list,
                              json_pack("{so sI so so}", "model_name", any_text(step->model),
                                        "model_version", (json_int_t)parse_version(step->version),
                                        "input_map", map_of(steps, &step->inputs), "output_map",
                                        map_of(steps, &step->outputs)));
    }
    return json_pack("{so}", "step", list);
}

json_t *describe_config(const served_model *served, const model_version *version) {
    const signature *form = &version->form;
    const char *file = served->config.model.model_filename;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    if (!is_ensemble(served) &&
        !accepted(snug_engine_describe(version->queue.instances[0].engine, &info))) {
        return NULL;
    }
    json_t *config = json_pack(
        "{ss ss ss so sI so so so so so}", "name", served->name, "platform", platform_of(served),
        "backend", is_ensemble(served) ? "" : "snug", "version_policy", policy_of(&served->config),
        "max_batch_size", (json_int_t)form->max_batch_size, "input",
        port_configs_of(form, &form->inputs), "output", port_configs_of(form, &form->outputs),
        "instance_group", groups_of(served->name, &version->queue), "default_model_filename",
        any_text(file != NULL ? file : ""), "parameters",
        parameters_of(&served->config.model,
                      is_ensemble(served) ? NULL : snug_precision_name(info.precision)));
    if (is_ensemble(served)) {
        json_object_set_new(config, "ensemble_scheduling", scheduling_of(&served->config.steps));
    }
    if (version->queue.rules.most_rows > 1 || served->config.batching.priority_levels > 0) {
        json_object_set_new(config, "dynamic_batching", batching_of(&version->queue));
    }
    return config;
}

json_t *describe_unready(const model_status *item) {
    return json_pack("{ss ss so}", "name", item->name, "state",
                     item->is_loading ? "LOADING" : "UNAVAILABLE", "reason",
                     any_text(item->is_loading ? "" : item->reason));
}

json_t *describe_index(const model_states *models, bool ready_only) {
    json_t *rows = json_array();
    for (const model_status *item = models->items; item < models->items + models->count; item++) {
        for (size_t i = 0; item->served != NULL && i < item->served->version_count; i++) {
            json_array_append_new(rows, json_pack("{ss so ss ss}", "name", item->name, "version",
                                                  version_text(&item->served->versions[i]), "state",
                                                  "READY", "reason", ""));
        }
        if (item->served == NULL && !ready_only) {
            json_array_append_new(rows, describe_unready(item));
        }
    }
    return rows;
}

static json_t *tally_of(int64_t count, int64_t ns) {
    return json_pack("{sI sI}", "count", (json_int_t)count, "ns", (json_int_t)ns);
}

static json_t *request_tallies(const counts *totals) {
    static const char *const phases[] = {"queue", "compute_input", "compute_infer",
                                         "compute_output"};
    json_t *tallies =
        json_pack("{so so so so}", "success", tally_of(totals->success.count, totals->success.ns),
                  "fail", tally_of(totals->failure.count, totals->failure.ns), "cache_hit",
                  tally_of(0, 0), "cache_miss", tally_of(0, 0));
    for (int i = 0; i < PHASE_COUNT; i++) {
        json_object_set_new(tallies, phases[i],
                            tally_of(totals->success.count, totals->phase_ns[i]));
    }
    return tallies;
}

/* Each request writes its own response, so a batch spends no time on outputs. */
static json_t *batch_tallies(const counts *totals) {
    json_t *list = json_array();
    for (int rows = 0; rows <= LARGEST_TALLIED_BATCH; rows++) {
        int64_t count = totals->batches[rows].count;
        if (count > 0) {
            json_array_append_new(
                list, json_pack("{si so so so}", "batch_size", rows, "compute_input",
                                tally_of(count, totals->batches[rows].input_ns), "compute_infer",
                                tally_of(count, totals->batches[rows].infer_ns), "compute_output",
                                tally_of(count, 0)));
        }
    }
    return list;
}

void add_statistics(json_t *list, const served_model *served, const model_version *only) {
    for (size_t i = 0; i < served->version_count; i++) {
        const model_version *version = &served->versions[i];
        if (only == NULL || only == version) {
            counts totals = read_counts(version->queue.counters);
            json_array_append_new(list, json_pack("{ss so sI sI sI so so}", "name", served->name,
                                                  "version", version_text(version),
                                                  "last_inference", (json_int_t)totals.latest_ms,
                                                  "inference_count", (json_int_t)totals.rows,
                                                  "execution_count", (json_int_t)totals.runs,
                                                  "inference_stats", request_tallies(&totals),
                                                  "batch_stats", batch_tallies(&totals)));
        }
    }
}
