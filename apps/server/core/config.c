/* Interprets the fields of Triton's model configuration that its server acts on. */
#include "core/config.h"

#include <stdlib.h>
#include <string.h>

#include "support/options.h"

#define MAX_INSTANCES 64

/* Triton heeds a request's timeout only if the config allows it, Snug unless the config forbids. */
static bool read_queue_policy(const field *message, queue_policy *policy) {
    const char *action = "REJECT";
    policy->allows_override = true;
    TRY(get_integer(message, "max_queue_size", UINT32_MAX, &policy->max_size) &&
        get_integer(message, "default_timeout_microseconds", INT64_MAX, &policy->timeout_us) &&
        get_truth(message, "allow_timeout_override", &policy->allows_override) &&
        get_text(message, "timeout_action", &action));
    policy->delays = strcmp(action, "DELAY") == 0;
    return policy->delays || strcmp(action, "REJECT") == 0 ||
           reject_at(message->line, "timeout_action is '%s': expected REJECT or DELAY", action);
}

static bool read_level_policy(const map_entry *entry, batching_config *batching) {
    queue_policy *policy = &batching->policies[batching->policy_count++];
    TRY(parse_integer(entry->key, 1, batching->priority_levels, &policy->level) ||
        reject_at(entry->value->line,
                  "priority_queue_policy has the key '%s', but priority_levels is %lld", entry->key,
                  (long long)batching->priority_levels));
    return as_message(entry->value) && read_queue_policy(entry->value, policy);
}

static bool read_priorities(const field *message, batching_config *batching) {
    /* Triton refuses levels without a default. Here they are left unused, which gives a warning. */
    if (count_fields(message, "default_priority_level") == 0) {
        return true;
    }
    TRY(get_integer(message, "priority_levels", INT32_MAX, &batching->priority_levels));
    field *given = next_field(message, "default_priority_level", NULL);
    TRY(batching->priority_levels == 0 ||
        as_integer(given, 1, batching->priority_levels, &batching->default_level));
    field_map map;
    bool valid = get_map(message, "priority_queue_policy", &map) &&
                 obtained(batching->policies = calloc(map.count + 1, sizeof *batching->policies));
    for (size_t i = 0; valid && i < map.count; i++) {
        valid = read_level_policy(&map.items[i], batching);
    }
    free(map.items);
    return valid;
}

static bool read_batching(const field *root, batching_config *batching) {
    field *message;
    field *queue;
    return get_message(root, "dynamic_batching", &message) &&
           get_integers(message, "preferred_batch_size", 1, &batching->preferred_sizes) &&
           get_integer(message, "max_queue_delay_microseconds", INT64_MAX, &batching->delay_us) &&
           get_message(message, "default_queue_policy", &queue) &&
           read_queue_policy(queue, &batching->default_policy) &&
           read_priorities(message, batching);
}

const queue_policy *policy_for_level(const batching_config *batching, int64_t level) {
    for (size_t i = 0; i < batching->policy_count; i++) {
        if (batching->policies[i].level == level) {
            return &batching->policies[i];
        }
    }
    return &batching->default_policy;
}

static bool read_group(const field *message, instance_group *group) {
    const char *name = NULL;
    const char *kind = "KIND_AUTO";
    TRY(as_message(message) && get_text(message, "name", &name) &&
        get_text(message, "kind", &kind) &&
        get_integer(message, "count", MAX_INSTANCES, &group->count) &&
        get_integers(message, "gpus", 0, &group->gpus));
    group->count = group->count > 0 ? group->count : 1;
    if (strcmp(kind, "KIND_CPU") == 0) {
        group->kind = KIND_CPU;
        return group->gpus.count == 0 || reject_at(message->line, "%s cannot have gpus", kind);
    }
    group->kind = strcmp(kind, "KIND_GPU") == 0 || group->gpus.count > 0 ? KIND_GPU : KIND_AUTO;
    return strcmp(kind, "KIND_GPU") == 0 || strcmp(kind, "KIND_AUTO") == 0 ||
           strcmp(kind, "KIND_MODEL") == 0 ||
           reject_at(next_field(message, "kind", NULL)->line,
                     "kind is '%s': expected KIND_GPU, KIND_CPU or KIND_AUTO", kind);
}

static bool read_groups(const field *root, serving_config *config) {
    size_t count = count_fields(root, "instance_group");
    TRY(count <= MAX_INSTANCES ||
        reject_at(root->line, "there are over %d instance groups", MAX_INSTANCES));
    config->groups = calloc(count + 1, sizeof *config->groups);
    TRY(obtained(config->groups));
    FOR_FIELDS (item, root, "instance_group") {
        TRY(read_group(item, &config->groups[config->group_count++]));
    }
    if (count == 0) {
        config->groups[config->group_count++].count = 1;
    }
    return true;
}

static bool read_policy(const field *root, serving_config *config) {
    field *policy;
    field *latest;
    field *all;
    field *specific;
    TRY(get_message(root, "version_policy", &policy) && get_message(policy, "latest", &latest) &&
        get_message(policy, "all", &all) && get_message(policy, "specific", &specific));
    TRY((latest != NULL) + (all != NULL) + (specific != NULL) <= 1 ||
        reject_at(policy->line, "%s takes one of latest, all and specific", policy->name));
    config->policy = all != NULL ? VERSIONS_ALL : VERSIONS_LATEST;
    config->policy = specific != NULL ? VERSIONS_SPECIFIC : config->policy;
    return get_integer(latest, "num_versions", UINT32_MAX, &config->latest_count) &&
           get_integers(specific, "versions", 0, &config->versions);
}

/* Ignoring these would give wrong answers. */
static bool check_servable(const field *root) {
    static const char *const unsupported[] = {"sequence_batching", "batch_input", "batch_output",
                                              NULL};
    for (const char *const *name = unsupported; *name != NULL; name++) {
        const field *item = next_field(root, *name, NULL);
        TRY(item == NULL || reject_at(item->line, "%s is not supported", *name));
    }
    return true;
}

static bool read_platform(const field *root, serving_config *config) {
    const char *platform = "snug";
    const char *backend = "snug";
    int place;
    TRY(get_text(root, "platform", &platform) && get_text(root, "backend", &backend));
    TRY(parse_choice(platform, "onnxruntime_onnx|tensorrt_plan|ensemble|snug", &place) ||
        reject_at(next_field(root, "platform", NULL)->line,
                  "platform is '%s': expected onnxruntime_onnx, tensorrt_plan or ensemble",
                  platform));
    TRY(!parse_choice(backend, "python|dali", &place) ||
        reject_at(next_field(root, "backend", NULL)->line,
                  "backend is '%s', which Snug does not have. To decode, resize and normalise "
                  "pictures, give the model that reads them a picture: parameter, and drop this "
                  "step. Export any other work to ONNX, or keep Triton with Snug's backend",
                  backend));
    TRY(strcmp(platform, "ensemble") != 0 || config->steps.step_count > 0 ||
        reject_at(next_field(root, "platform", NULL)->line, "%s",
                  "an ensemble needs ensemble_scheduling"));
    TRY(parse_choice(backend, "onnxruntime|tensorrt|snug", &place) ||
        reject_at(next_field(root, "backend", NULL)->line,
                  "backend is '%s': expected onnxruntime, tensorrt or snug", backend));
    config->is_for_tensorrt =
        strcmp(platform, "tensorrt_plan") == 0 || strcmp(backend, "tensorrt") == 0;
    return true;
}

/* Every parameter comes back on the config route, where clients read their own, as Ultralytics'
 * does "metadata". In a file, another one that Snug does not know is likely meant for the server,
 * so it gets a warning. JSON is what a client read from the route, and gets none. */
static void mark_ignored_parameters(const model_config *model) {
    for (size_t i = 0; i < model->parameter_count; i++) {
        const config_parameter *parameter = &model->parameters[i];
        parameter->source->is_used = model->tree.is_json || is_engine_option(parameter->key) ||
                                     strcmp(parameter->key, "metadata") == 0;
    }
}

bool read_config(const char *text, size_t size, serving_config *config) {
    *config = (serving_config){.latest_count = 1};
    const field *root = &config->model.tree;
    TRY(read_model_config(text, size, &config->model) && check_servable(root) &&
        read_ensemble(&config->model, &config->steps) && read_platform(root, config));
    mark_ignored_parameters(&config->model);
    return read_batching(root, &config->batching) && read_groups(root, config) &&
           read_policy(root, config);
}

void release_config(serving_config *config) {
    for (size_t i = 0; i < config->group_count; i++) {
        free(config->groups[i].gpus.items);
    }
    free(config->groups);
    free(config->batching.preferred_sizes.items);
    free(config->batching.policies);
    free(config->versions.items);
    release_ensemble(&config->steps);
    release_model_config(&config->model);
}
