/* Interprets the fields of Triton's model configuration that describe the model itself. */
#include "support/config/config.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "support/config/fields.h"
#include "support/options.h"
#include "support/protocol.h"

#define MAX_PORTS 4096

static bool climbs_out(const char *path) {
    for (const char *dots = path; (dots = strstr(dots, "..")) != NULL; dots++) {
        if ((dots == path || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/')) {
            return true;
        }
    }
    return *path == '/';
}

bool get_path(const field *message, const char *name, const char *owner, const char **result) {
    TRY(get_text(message, name, result));
    return *result == NULL || !climbs_out(*result) ||
           reject_at(next_field(message, name, NULL)->line,
                     "%s is '%s', which leaves the %s's folder: expected a relative path without "
                     "a folder named '..'",
                     name, *result, owner);
}

bool read_data_type(const field *message, snug_dtype *dtype) {
    static const char prefix[] = "TYPE_";
    const char *type = NULL;
    TRY(get_text(message, "data_type", &type));
    if (type == NULL || strcmp(type, "TYPE_INVALID") == 0) {
        return true;
    }
    if (strncmp(type, prefix, strlen(prefix)) == 0) {
        const char *name = type + strlen(prefix);
        *dtype = datatype_named(strcmp(name, "STRING") == 0 ? "BYTES" : name);
    }
    return *dtype != SNUG_DTYPE_NONE ||
           reject_at(next_field(message, "data_type", NULL)->line,
                     "data_type is '%s': expected a numeric type, such as TYPE_FP32", type);
}

/* A switch that is off asks for nothing. One that is on is left unused, which gives a warning. */
static bool pass_over_false(const field *message, const char *name) {
    bool is_on = false;
    TRY(get_truth(message, name, &is_on));
    if (is_on) {
        next_field(message, name, NULL)->is_used = false;
    }
    return true;
}

static bool read_port(const field *message, port_config *port) {
    field *reshape;
    TRY(as_message(message) && get_text(message, "name", &port->name) &&
        read_data_type(message, &port->dtype) && get_shape(message, "dims", &port->dims) &&
        get_message(message, "reshape", &reshape) && get_shape(reshape, "shape", &port->reshape) &&
        get_text(message, "format", &port->format) &&
        get_path(message, "label_filename", "model", &port->label_filename));
    TRY(port->name != NULL || reject_at(message->line, "an %s has no name", message->name));
    TRY(reshape == NULL || port->dims.rank > 0 ||
        reject_at(message->line, "'%s' has a reshape but no dims", port->name));
    TRY(pass_over_false(message, "is_shape_tensor") &&
        get_truth(message, "optional", &port->is_optional) &&
        pass_over_false(message, "allow_ragged_batch"));
    port->dims.rank = port->dims.rank > 0 ? port->dims.rank : -1;
    port->reshape.rank = reshape != NULL ? port->reshape.rank : -1;
    return true;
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

static bool read_parameter(const map_entry *entry, config_parameter *parameter) {
    *parameter = (config_parameter){.key = entry->key, .text = "", .source = entry->whole};
    return as_message(entry->value) && get_text(entry->value, "string_value", &parameter->text);
}

static bool read_parameters(const field *root, model_config *config) {
    field_map map;
    bool valid = get_map(root, "parameters", &map) &&
                 obtained(config->parameters = calloc(map.count + 1, sizeof *config->parameters));
    for (size_t i = 0; valid && i < map.count; i++) {
        valid = read_parameter(&map.items[i], &config->parameters[config->parameter_count++]);
    }
    free(map.items);
    return valid;
}

/* TensorRT's FP32 allows TF32. Its INT8 needs a calibration that a config does not hold. */
static snug_precision precision_asked_by(const map_entry *entry) {
    const char *text = entry->value->text != NULL ? entry->value->text : "";
    bool is_on;
    if (strcmp(entry->key, "trt_fp16_enable") == 0 && parse_truth(text, &is_on) && is_on) {
        return SNUG_PRECISION_FP16;
    }
    if (strcmp(entry->key, "precision_mode") != 0) {
        return SNUG_PRECISION_DEFAULT;
    }
    return strcasecmp(text, "FP16") == 0   ? SNUG_PRECISION_FP16
           : strcasecmp(text, "FP32") == 0 ? SNUG_PRECISION_TF32
                                           : SNUG_PRECISION_DEFAULT;
}

static bool read_accelerator(field *message, model_config *config) {
    const char *name = "";
    TRY(as_message(message) && get_text(message, "name", &name));
    message->is_used = strcmp(name, "tensorrt") == 0;
    field_map map = {0};
    bool valid = !message->is_used || get_map(message, "parameters", &map);
    for (size_t i = 0; valid && i < map.count; i++) {
        snug_precision precision = precision_asked_by(&map.items[i]);
        map.items[i].whole->is_used = precision != SNUG_PRECISION_DEFAULT;
        config->precision = precision != SNUG_PRECISION_DEFAULT ? precision : config->precision;
    }
    free(map.items);
    return valid;
}

static bool read_optimization(const field *root, model_config *config) {
    field *optimization;
    field *accelerators;
    TRY(get_message(root, "optimization", &optimization) &&
        get_message(optimization, "execution_accelerators", &accelerators));
    if (optimization != NULL) {
        optimization->is_used = accelerators != NULL;
    }
    FOR_FIELDS (item, accelerators, "gpu_execution_accelerator") {
        TRY(read_accelerator(item, config));
    }
    return true;
}

bool read_model_config(const char *text, size_t size, model_config *config) {
    *config = (model_config){.max_batch_size = -1};
    const field *root = &config->tree;
    TRY(read_pbtxt(text, size, &config->tree));
    config->has_dynamic_batching = next_field(root, "dynamic_batching", NULL) != NULL;
    return get_text(root, "name", &config->name) &&
           get_path(root, "default_model_filename", "version", &config->model_filename) &&
           get_integer(root, "max_batch_size", INT32_MAX, &config->max_batch_size) &&
           read_ports(root, "input", &config->inputs) &&
           read_ports(root, "output", &config->outputs) && read_parameters(root, config) &&
           read_optimization(root, config);
}

void release_model_config(model_config *config) {
    free(config->inputs.items);
    free(config->outputs.items);
    free(config->parameters);
    release_fields(&config->tree);
}

bool apply_parameters(const model_config *config, snug_engine_options *options) {
    if (config->precision != SNUG_PRECISION_DEFAULT) {
        options->precision = config->precision;
    }
    for (size_t i = 0; i < config->parameter_count; i++) {
        const config_parameter *parameter = &config->parameters[i];
        TRY(!is_engine_option(parameter->key) ||
            set_engine_option(options, parameter->key, parameter->text) ||
            reject("parameter %s: %s", parameter->key, latest_problem()->cause));
    }
    return true;
}
