/* Parses provider options, and refuses those that it does not know. */
#include "settings.h"

#include <strings.h>

#include "support/options.h"

static const char prefix[] = "ep." PROVIDER_NAME ".";

static OrtStatus *read_option(const char *key, const char *text, settings *result) {
    if (!is_runtime_option(key) && strcmp(key, "precision") != 0) {
        return fail(ORT_INVALID_ARGUMENT,
                    "Snug: unknown option '%s': expected device, precision, budget, threads, "
                    "lanes, cache_dir, cache_limit or no_cache",
                    key);
    }
    bool is_set = is_runtime_option(key) ? set_runtime_option(&result->runtime, key, text)
                                         : set_engine_option(&result->engine, key, text);
    return is_set ? NULL
                  : fail(ORT_INVALID_ARGUMENT, "Snug: option %s: '%s' is refused: %s", key, text,
                         latest_problem()->cause);
}

OrtStatus *read_settings(const OrtKeyValuePairs *entries, settings *result) {
    *result = (settings){.runtime = SNUG_INIT(snug_runtime_options),
                         .engine = SNUG_INIT(snug_engine_options)};
    const char *const *keys;
    const char *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t i = 0; i < count; i++) {
        if (strncasecmp(keys[i], prefix, strlen(prefix)) == 0) {
            RETURN_IF_ERROR(read_option(keys[i] + strlen(prefix), values[i], result));
        }
    }
    return NULL;
}
