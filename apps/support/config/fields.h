/* Typed access to a message's fields, which marks them as used. A getter leaves its result alone if
 * the field is absent, and a NULL message has no fields. */
#pragma once

#include "support/buffer.h"
#include "support/config/pbtxt.h"

/* The field of this name after `previous`, or the first if that is NULL. */
field *next_field(const field *message, const char *name, const field *previous);
size_t count_fields(const field *message, const char *name);

#define FOR_FIELDS(item, message, name)                                                            \
    for (field *item = next_field(message, name, NULL); item != NULL;                              \
         item = next_field(message, name, item))

bool as_message(const field *item);
bool as_scalar(const field *item);
bool as_integer(const field *item, int64_t least, int64_t most, int64_t *result);

/* These are for fields that may appear once. */
bool get_message(const field *message, const char *name, field **result);
bool get_text(const field *message, const char *name, const char **result);
bool get_integer(const field *message, const char *name, int64_t most, int64_t *result);

bool get_truth(const field *message, const char *name, bool *result);

typedef struct integers {
    int64_t *items;
    size_t count;
} integers;

/* Free the list's items, after a failure too. */
bool get_integers(const field *message, const char *name, int64_t least, integers *list);
bool integers_include(const integers *list, int64_t value);

typedef struct map_entry {
    const char *key;
    field *value;
    field *whole; /* what `list_unused` names if it is marked as unused again */
} map_entry;

typedef struct field_map {
    map_entry *items;
    size_t count;
} field_map;

/* The text format writes a map as entries with a key and a value, and JSON as one object. An entry
 * without a value is left out. Free the map's items, after a failure too. */
bool get_map(const field *message, const char *name, field_map *map);

/* The repeated integers of this name. With none, the rank is 0. */
bool get_shape(const field *message, const char *name, snug_shape *result);

/* Adds "name (line N)" for each field that nobody used, with commas between. */
void list_unused(const field *message, buffer *list);
