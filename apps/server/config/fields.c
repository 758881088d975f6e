/* Finds fields by name and converts their text. */
#include "config/fields.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Protobuf's JSON also spells max_batch_size as maxBatchSize. */
static bool spells(const char *given, const char *name) {
    for (; *name != '\0'; name++, given++) {
        if (*name == '_' && *given == toupper((unsigned char)name[1])) {
            name++;
        } else {
            TRY(*given == *name);
        }
    }
    return *given == '\0';
}

field *next_field(const field *message, const char *name, const field *previous) {
    if (message == NULL) {
        return NULL;
    }
    field *item = previous != NULL ? previous->next : message->children;
    while (item != NULL && !spells(item->name, name)) {
        item = item->next;
    }
    if (item != NULL) {
        item->is_used = true;
    }
    return item;
}

size_t count_fields(const field *message, const char *name) {
    size_t count = 0;
    FOR_FIELDS (item, message, name) {
        count++;
    }
    return count;
}

bool as_message(const field *item) {
    return item->text == NULL ||
           reject_at(item->line, "%s is '%s': expected { ... }", item->name, item->text);
}

static bool as_scalar(const field *item) {
    return item->text != NULL ||
           reject_at(item->line, "%s is a message: expected a value", item->name);
}

bool as_integer(const field *item, int64_t least, int64_t most, int64_t *result) {
    TRY(as_scalar(item));
    char *end;
    errno = 0;
    long long value = strtoll(item->text, &end, 0);
    TRY((end > item->text && *end == '\0' && errno == 0 && value >= least && value <= most) ||
        reject_at(item->line, "%s is '%s': expected a whole number from %lld to %lld", item->name,
                  item->text, (long long)least, (long long)most));
    *result = value;
    return true;
}

static bool get_single(const field *message, const char *name, field **result) {
    *result = next_field(message, name, NULL);
    const field *second = *result != NULL ? next_field(message, name, *result) : NULL;
    return second == NULL || reject_at(second->line, "%s is given more than once", name);
}

bool get_message(const field *message, const char *name, field **result) {
    return get_single(message, name, result) && (*result == NULL || as_message(*result));
}

bool get_text(const field *message, const char *name, const char **result) {
    field *item;
    TRY(get_single(message, name, &item) && (item == NULL || as_scalar(item)));
    if (item != NULL && item->text[0] != '\0') {
        *result = item->text;
    }
    return true;
}

bool get_integer(const field *message, const char *name, int64_t most, int64_t *result) {
    field *item;
    return get_single(message, name, &item) && (item == NULL || as_integer(item, 0, most, result));
}

bool get_shape(const field *message, const char *name, snug_shape *result) {
    result->rank = 0;
    FOR_FIELDS (item, message, name) {
        TRY(result->rank < SNUG_MAX_RANK ||
            reject_at(item->line, "%s has more than %d axes", name, SNUG_MAX_RANK));
        TRY(as_integer(item, -1, INT64_MAX, &result->dims[result->rank++]));
    }
    return true;
}

void list_unused(const field *message, buffer *list) {
    for (const field *item = message->children; item != NULL; item = item->next) {
        if (item->is_used) {
            list_unused(item, list);
        } else {
            buffer_print(list, "%s%s (line %d)", list->size > 0 ? ", " : "", item->name,
                         item->line);
        }
    }
}
