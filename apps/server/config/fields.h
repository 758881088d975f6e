/* Typed access to a message's fields, which marks them as used. A getter leaves its result alone if
 * the field is absent, and a NULL message has no fields. */
#pragma once

#include "base/buffer.h"
#include "config/pbtxt.h"

/* The field of this name after `previous`, or the first if that is NULL. */
field *next_field(const field *message, const char *name, const field *previous);
size_t count_fields(const field *message, const char *name);

#define FOR_FIELDS(item, message, name)                                                            \
    for (field *item = next_field(message, name, NULL); item != NULL;                              \
         item = next_field(message, name, item))

bool as_message(const field *item);
bool as_integer(const field *item, int64_t least, int64_t most, int64_t *result);

/* These are for fields that may appear once. */
bool get_message(const field *message, const char *name, field **result);
bool get_text(const field *message, const char *name, const char **result);
bool get_integer(const field *message, const char *name, int64_t most, int64_t *result);

/* The repeated integers of this name. With none, the rank is 0. */
bool get_shape(const field *message, const char *name, snug_shape *result);

/* Adds "name (line N)" for each field that nobody used, with commas between. */
void list_unused(const field *message, buffer *list);
