/* A session's provider options. */
#ifndef SNUG_ONNXRUNTIME_SETTINGS_H
#define SNUG_ONNXRUNTIME_SETTINGS_H

#include "host.h"

#define PROVIDER_NAME "SnugExecutionProvider"

typedef struct settings {
    snug_runtime_options runtime; /* zero wherever the session has no wish */
    snug_engine_options engine;
} settings;

/* Reads the provider's entries of a session's configuration, whose strings the result borrows. */
OrtStatus *read_settings(const OrtKeyValuePairs *entries, settings *result);

#endif
