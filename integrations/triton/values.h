/* Reads Triton's JSON messages and the text of settings. */
#ifndef SNUG_TRITON_VALUES_H
#define SNUG_TRITON_VALUES_H

#include <jansson.h>

#include "report.h"

/* Release the result with json_decref. */
triton_error *read_message(triton_message *message, json_t **json);

/* A string member, or "" if there is none. */
const char *text_of(const json_t *object, const char *key);

/* These name `key` in their errors. */
triton_error *read_count(const char *key, const char *text, int32_t *count);
triton_error *read_flag(const char *key, const char *text, bool *flag);
triton_error *read_size(const char *key, const char *text, uint64_t *bytes);
triton_error *read_precision(const char *key, const char *text, snug_precision *precision);

#endif
