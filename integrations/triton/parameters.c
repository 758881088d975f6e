/* Reads the `parameters` of a model's configuration. */
#include "parameters.h"

#include <stdlib.h>
#include <string.h>

static triton_error *read_nodes(parameters *self, const char *text) {
    self->node_text = strdup(text);
    self->nodes = calloc(strlen(text) / 2 + 1, sizeof *self->nodes);
    if (self->node_text == NULL || self->nodes == NULL) {
        return fail_host_memory();
    }
    char *rest = NULL;
    for (char *name = strtok_r(self->node_text, ",", &rest); name != NULL;
         name = strtok_r(NULL, ",", &rest)) {
        self->nodes[self->options.fp32_node_count++] = name + strspn(name, " ");
    }
    self->options.fp32_nodes = self->nodes;
    return NULL;
}

static triton_error *read_parameter(parameters *self, const char *model, const char *key,
                                    const char *text) {
    if (strcmp(key, "precision") == 0) {
        return read_precision(key, text, &self->options.precision);
    }
    if (strcmp(key, "deterministic") == 0) {
        return read_flag(key, text, &self->options.deterministic);
    }
    if (strcmp(key, "fp32_nodes") == 0) {
        return read_nodes(self, text);
    }
    if (strcmp(key, "loop_limit") == 0) {
        int32_t limit = 0;
        TRY(read_count(key, text, &limit));
        self->options.loop_limit = (uint64_t)limit;
        return NULL;
    }
    log_line(TRITON_WARNING, "%s: ignoring the parameter '%s'", model, key);
    return NULL;
}

triton_error *parameters_read(parameters *self, const json_t *config) {
    const char *model = text_of(config, "name");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(config, "parameters"), key, value) {
        TRY(read_parameter(self, model, key, text_of(value, "string_value")));
    }
    if (json_object_get(json_object_get(config, "optimization"), "execution_accelerators")) {
        log_line(TRITON_WARNING, "%s: ignoring execution_accelerators and their precision_mode",
                 model);
    }
    return NULL;
}

void parameters_clear(parameters *self) {
    free(self->node_text);
    free(self->nodes);
}
