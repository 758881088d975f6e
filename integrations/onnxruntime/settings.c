/* Parses provider options, and refuses those that it does not know. */
#include "settings.h"

#include <errno.h>
#include <strings.h>

static const char prefix[] = "ep." PROVIDER_NAME ".";

static OrtStatus *parse_threads(const char *text, int32_t *threads) {
    char *end;
    errno = 0;
    long number = strtol(text, &end, 10);
    if (errno != 0 || end == text || *end != '\0' || number < 0 || number > INT32_MAX) {
        return fail(ORT_INVALID_ARGUMENT, "Snug: option threads: '%s' is not a count", text);
    }
    *threads = (int32_t)number;
    return NULL;
}

static OrtStatus *read_option(const char *key, const char *text, settings *result) {
    snug_status status = SNUG_OK;
    if (strcmp(key, "device") == 0) {
        result->runtime.device = text;
    } else if (strcmp(key, "cache_dir") == 0) {
        result->runtime.cache_dir = *text != '\0' ? text : NULL;
    } else if (strcmp(key, "threads") == 0) {
        return parse_threads(text, &result->runtime.threads);
    } else if (strcmp(key, "budget") == 0) {
        status = snug_parse_size(text, &result->runtime.budget);
    } else if (strcmp(key, "precision") == 0) {
        status = snug_parse_precision(text, &result->precision);
    } else {
        return fail(ORT_INVALID_ARGUMENT,
                    "Snug: unknown option '%s': expected device, precision, budget, cache_dir or "
                    "threads",
                    key);
    }
    return status == SNUG_OK
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "Snug: option %s: %s", key, snug_last_error());
}

OrtStatus *read_settings(const OrtKeyValuePairs *entries, settings *result) {
    *result = (settings){.runtime = SNUG_INIT(snug_runtime_options)};
    const char *const *keys;
    const char *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t i = 0; i < count; i++) {
        if (strncasecmp(keys[i], prefix, strlen(prefix)) == 0) {
            TRY(read_option(keys[i] + strlen(prefix), values[i], result));
        }
    }
    return NULL;
}
