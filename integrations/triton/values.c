/* Reads JSON messages, and the values of backend settings and model parameters. */
#include "values.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

triton_error *read_message(triton_message *message, json_t **json) {
    const char *text = NULL;
    size_t length = 0;
    TRY(TRITONSERVER_MessageSerializeToJson(message, &text, &length));
    json_error_t fault;
    *json = json_loadb(text, length, 0, &fault);
    return *json ? NULL : fail(TRITON_INVALID, "cannot read the configuration: %s", fault.text);
}

const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

triton_error *read_count(const char *key, const char *text, int32_t *count) {
    char *end = NULL;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end != '\0' || value < 0 || value > INT32_MAX) {
        return fail(TRITON_INVALID, "%s: '%s' is not a whole number from 0 to %d", key, text,
                    INT32_MAX);
    }
    *count = (int32_t)value;
    return NULL;
}

triton_error *read_flag(const char *key, const char *text, bool *flag) {
    *flag = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (!*flag && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0) {
        return fail(TRITON_INVALID, "%s: '%s' is neither true nor false", key, text);
    }
    return NULL;
}

static triton_error *about(const char *key, snug_status status) {
    return status == SNUG_OK ? NULL : fail(TRITON_INVALID, "%s: %s", key, snug_last_error());
}

triton_error *read_size(const char *key, const char *text, uint64_t *bytes) {
    return about(key, snug_parse_size(text, bytes));
}

triton_error *read_precision(const char *key, const char *text, snug_precision *precision) {
    return about(key, snug_parse_precision(text, precision));
}
