/* Finds fields by name and converts their text. */
#include "support/config/fields.h"
#include "support/options.h"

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

bool as_scalar(const field *item) {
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

bool get_truth(const field *message, const char *name, bool *result) {
    field *item;
    TRY(get_single(message, name, &item));
    return item == NULL ||
           (as_scalar(item) && (parse_truth(item->text, result) ||
                                reject_at(item->line, "%s: %s", name, latest_problem()->cause)));
}

bool integers_include(const integers *list, int64_t value) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] == value) {
            return true;
        }
    }
    return false;
}

bool get_integers(const field *message, const char *name, int64_t least, integers *list) {
    list->items = calloc(count_fields(message, name) + 1, sizeof *list->items);
    TRY(obtained(list->items));
    FOR_FIELDS (item, message, name) {
        TRY(as_integer(item, least, INT64_MAX, &list->items[list->count++]));
    }
    return true;
}

static bool add_text_entry(field *entry, field_map *map) {
    map_entry *added = &map->items[map->count];
    *added = (map_entry){.key = "", .whole = entry};
    TRY(get_text(entry, "key", &added->key) && get_single(entry, "value", &added->value));
    map->count += added->value != NULL;
    return true;
}

bool get_map(const field *message, const char *name, field_map *map) {
    size_t most = 1;
    FOR_FIELDS (entry, message, name) {
        for (const field *item = entry->children; item != NULL; item = item->next) {
            most++;
        }
    }
    *map = (field_map){.items = calloc(most, sizeof *map->items)};
    TRY(obtained(map->items));
    FOR_FIELDS (entry, message, name) {
        TRY(as_message(entry));
        /* JSON may have a list of entries too, which only the key's own name gives away. */
        const field *key = next_field(entry, "key", NULL);
        if (!entry->is_json ||
            (key != NULL && key->text != NULL && next_field(entry, "value", NULL) != NULL)) {
            TRY(add_text_entry(entry, map));
            continue;
        }
        for (field *item = entry->children; item != NULL; item = item->next) {
            item->is_used = true;
            map->items[map->count++] = (map_entry){item->name, item, item};
        }
    }
    return true;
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
            const field *key = item->is_json ? NULL : next_field(item, "key", NULL);
            buffer_print(list, "%s%s (line %d)", list->size > 0 ? ", " : "",
                         key != NULL && key->text != NULL ? key->text : item->name, item->line);
        }
    }
}
