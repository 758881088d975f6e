/* Interprets the fields of Triton's model configuration that bear on an ONNX model. */
#include "config/config.h"

#include <stdlib.h>
#include <string.h>

#include "base/tensors.h"
#include "config/fields.h"

#define MAX_INSTANCES 64
#define MAX_PORTS 4096

bool integers_include(const integers *list, int64_t value) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] == value) {
            return true;
        }
    }
    return false;
}

static bool get_integers(const field *message, const char *name, int64_t least, integers *list) {
    list->items = calloc(count_fields(message, name) + 1, sizeof *list->items);
    TRY(obtained(list->items));
    FOR_FIELDS (item, message, name) {
        TRY(as_integer(item, least, INT64_MAX, &list->items[list->count++]));
    }
    return true;
}

/* A config may come from a client, so it names no file outside the model's folder. */
static bool get_file_name(const field *message, const char *name, const char **result) {
    TRY(get_text(message, name, result));
    return *result == NULL || (strchr(*result, '/') == NULL && strcmp(*result, "..") != 0) ||
           reject_at(next_field(message, name, NULL)->line,
                     "%s is '%s': expected a file's name without a folder", name, *result);
}

static bool read_port(const field *message, port_config *port) {
    const char *type = NULL;
    field *reshape;
    TRY(as_message(message) && get_text(message, "name", &port->name) &&
        get_text(message, "data_type", &type) && get_shape(message, "dims", &port->dims) &&
        get_message(message, "reshape", &reshape) && get_shape(reshape, "shape", &port->reshape) &&
        get_text(message, "format", &port->format) &&
        get_file_name(message, "label_filename", &port->label_filename));
    TRY(port->name != NULL || reject_at(message->line, "an %s has no name", message->name));
    TRY(reshape == NULL || port->dims.rank > 0 ||
        reject_at(message->line, "'%s' has a reshape but no dims", port->name));
    port->dims.rank = port->dims.rank > 0 ? port->dims.rank : -1;
    port->reshape.rank = reshape != NULL ? port->reshape.rank : -1;
    if (type != NULL && strncmp(type, "TYPE_", strlen("TYPE_")) == 0) {
        port->dtype = datatype_named(type + strlen("TYPE_"));
    }
    return type == NULL || port->dtype != SNUG_DTYPE_NONE ||
           reject_at(next_field(message, "data_type", NULL)->line,
                     "data_type is '%s': expected a numeric type, such as TYPE_FP32", type);
}

static bool read_ports(const field *root, const char *kind, port_configs *ports) {
    size_t count = count_fields(root, kind);
    TRY(count <= MAX_PORTS || reject_at(root->line, "there are over %d %ss", MAX_PORTS, kind));
    ports->items = calloc(count + 1, sizeof *ports->items);
    TRY(obtained(ports->items));
    FOR_FIELDS (item, root, kind) {
        port_config *port = &ports->items[ports->count++];
        TRY(read_port(item, port));
        for (const port_config *other = ports->items; other < port; other++) {
            TRY(strcmp(other->name, port->name) != 0 ||
                reject_at(item->line, "%s '%s' is given more than once", kind, port->name));
        }
    }
    return true;
}

static bool read_batching(const field *root, batching_config *batching) {
    field *message;
    field *queue;
    TRY(get_message(root, "dynamic_batching", &message));
    batching->is_given = message != NULL;
    return get_integers(message, "preferred_batch_size", 1, &batching->preferred_sizes) &&
           get_integer(message, "max_queue_delay_microseconds", INT64_MAX, &batching->delay_us) &&
           get_message(message, "default_queue_policy", &queue) &&
           get_integer(queue, "max_queue_size", UINT32_MAX, &batching->max_queue_size) &&
           get_integer(queue, "default_timeout_microseconds", INT64_MAX, &batching->timeout_us);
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

static bool read_groups(const field *root, model_config *config) {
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

static bool read_policy(const field *root, model_config *config) {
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
           get_integers(specific, "versions", 1, &config->versions);
}

static bool read_precision(const field *value, model_config *config) {
    const char *text = "";
    TRY(as_message(value) && get_text(value, "string_value", &text));
    return snug_parse_precision(text, &config->precision) == SNUG_OK ||
           reject_at(value->line, "%s", snug_last_error());
}

/* The text format writes a map as entries with a key and a value, and JSON as one object. */
static bool read_parameter(field *entry, model_config *config) {
    const char *key = NULL;
    field *value;
    TRY(as_message(entry) && get_text(entry, "key", &key) &&
        get_message(entry, key != NULL ? "value" : "precision", &value));
    if (key != NULL && strcmp(key, "precision") != 0) {
        char *name = strdup(key);
        TRY(obtained(name));
        free(entry->name);
        entry->name = name;
        entry->is_used = false;
        return true;
    }
    return value == NULL || read_precision(value, config);
}

/* Ignoring these would give wrong answers. */
static bool check_servable(const field *root) {
    static const char *const unsupported[] = {"sequence_batching", "ensemble_scheduling",
                                              "batch_input", "batch_output", NULL};
    for (const char *const *name = unsupported; *name != NULL; name++) {
        const field *item = next_field(root, *name, NULL);
        TRY(item == NULL || reject_at(item->line, "%s is not supported", *name));
    }
    const char *platform = "onnxruntime_onnx";
    const char *backend = "snug";
    TRY(get_text(root, "platform", &platform) && get_text(root, "backend", &backend));
    TRY(strcmp(platform, "onnxruntime_onnx") == 0 || strcmp(platform, "snug") == 0 ||
        reject_at(next_field(root, "platform", NULL)->line,
                  "platform is '%s': expected onnxruntime_onnx", platform));
    return strcmp(backend, "onnxruntime") == 0 || strcmp(backend, "snug") == 0 ||
           reject_at(next_field(root, "backend", NULL)->line,
                     "backend is '%s': expected onnxruntime or snug", backend);
}

bool read_config(const char *text, size_t size, model_config *config) {
    *config = (model_config){.max_batch_size = -1, .latest_count = 1};
    const field *root = &config->tree;
    TRY(read_pbtxt(text, size, &config->tree) && check_servable(root));
    FOR_FIELDS (entry, root, "parameters") {
        TRY(read_parameter(entry, config));
    }
    return get_text(root, "name", &config->name) &&
           get_file_name(root, "default_model_filename", &config->model_filename) &&
           get_integer(root, "max_batch_size", INT32_MAX, &config->max_batch_size) &&
           read_ports(root, "input", &config->inputs) &&
           read_ports(root, "output", &config->outputs) && read_batching(root, &config->batching) &&
           read_groups(root, config) && read_policy(root, config);
}

void release_config(model_config *config) {
    for (size_t i = 0; i < config->group_count; i++) {
        free(config->groups[i].gpus.items);
    }
    free(config->groups);
    free(config->inputs.items);
    free(config->outputs.items);
    free(config->batching.preferred_sizes.items);
    free(config->versions.items);
    release_fields(&config->tree);
}
