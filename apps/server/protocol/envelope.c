/* Scans JSON just enough to bound its depth and find the tensors; Jansson judges the rest. */
#include "protocol/envelope.h"

#include <string.h>

#define MAX_DEPTH 32
#define MAX_REMAINDER ((size_t)256 << 10)
#define LONGEST_KEY (sizeof "inputs" * sizeof "\\u0000")

/* An input's members lie within the root object, the list of inputs, and the input. */
#define INPUT_DEPTH 3

static const char *skip_space(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n')) {
        at++;
    }
    return at;
}

static const char *skip_string(const char *at, const char *end) {
    for (at++; at < end && *at != '"'; at++) {
        at += *at == '\\' && at + 1 < end;
    }
    return at < end ? at + 1 : end;
}

/* `key` has its quotes. */
static bool key_is(span key, const char *word) {
    TRY(key.size <= LONGEST_KEY);
    if (memchr(key.start, '\\', key.size) == NULL) {
        return key.size == strlen(word) + 2 && memcmp(key.start + 1, word, key.size - 2) == 0;
    }
    json_t *decoded = json_loadb(key.start, key.size, JSON_DECODE_ANY, NULL);
    bool equal = decoded != NULL && strcmp(json_string_value(decoded), word) == 0;
    json_decref(decoded);
    return equal;
}

static bool check_depth(int depth) {
    return depth <= MAX_DEPTH || reject("the JSON is nested more than %d deep", MAX_DEPTH);
}

/* Moves past a list. */
static bool skip_list(const char **cursor, const char *end) {
    const char *at = *cursor;
    TRY((at < end && *at == '[') || reject("an input's \"data\" must be a list"));
    for (int depth = 0; at < end;) {
        char next = *at;
        at = next == '"' ? skip_string(at, end) : at + 1;
        if (next == '[') {
            TRY(check_depth(INPUT_DEPTH + ++depth));
        } else if (next == ']' && --depth == 0) {
            *cursor = at;
            return true;
        }
    }
    return reject("malformed JSON: an input's \"data\" lacks its closing ]");
}

static bool check_remainder(size_t size) {
    return size <= MAX_REMAINDER ||
           reject_as(HTTP_TOO_LARGE, "the JSON has more than %zu bytes besides its tensors' data",
                     MAX_REMAINDER);
}

static bool lift(span text, buffer *remainder, buffer *spans) {
    const char *end = text.start + text.size;
    const char *copied = text.start;
    bool in_inputs = false;
    int depth = 0;
    for (const char *at = text.start; at < end;) {
        TRY(check_remainder(remainder->size + (size_t)(at - copied)));
        if (*at != '"') {
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
            TRY(check_depth(depth));
            at++;
            continue;
        }
        span key = {at, (size_t)(skip_string(at, end) - at)};
        at = skip_space(at + key.size, end);
        bool is_key = at < end && *at == ':';
        in_inputs = is_key && depth == 1 ? key_is(key, "inputs") : in_inputs;
        if (is_key && in_inputs && depth == INPUT_DEPTH && key_is(key, "data")) {
            span data = {.start = at = skip_space(at + 1, end)};
            TRY(check_remainder(remainder->size + (size_t)(at - copied)));
            if (end - at >= 4 && memcmp(at, "null", 4) == 0) {
                continue;
            }
            TRY(skip_list(&at, end));
            data.size = (size_t)(at - data.start);
            buffer_add(remainder, copied, (size_t)(data.start - copied));
            buffer_print(remainder, "%zu ", spans->size / sizeof data);
            buffer_add(spans, &data, sizeof data);
            copied = at;
        }
    }
    TRY(check_remainder(remainder->size + (size_t)(end - copied)));
    buffer_add(remainder, copied, (size_t)(end - copied));
    return !remainder->failed && !spans->failed;
}

bool read_envelope(span text, envelope *result) {
    *result = (envelope){0};
    if (text.size >= 3 && memcmp(text.start, "\xEF\xBB\xBF", 3) == 0) {
        text = (span){text.start + 3, text.size - 3};
    }
    buffer remainder = {0};
    bool valid = lift(text, &remainder, &result->spans);
    if (valid) {
        json_error_t error;
        result->root = json_loadb(remainder.data, remainder.size, JSON_REJECT_DUPLICATES, &error);
        valid = result->root != NULL || reject("malformed JSON: %s", error.text);
    }
    buffer_release(&remainder);
    return valid && (json_is_object(result->root) || reject("the JSON must be an object"));
}

void release_envelope(envelope *result) {
    json_decref(result->root);
    buffer_release(&result->spans);
}

span lifted_data(const envelope *source, const json_t *data) {
    return ((const span *)source->spans.data)[json_integer_value(data)];
}

bool get_member(const json_t *object, const char *name, json_type type, const json_t **member) {
    static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_INTEGER] = "a whole number, zero or more",
                                        [JSON_TRUE] = "true or false"};
    const json_t *value = json_object_get(object, name);
    *member = json_is_null(value) ? NULL : value;
    return *member == NULL || (type == JSON_TRUE && json_is_false(value)) ||
           (json_typeof(value) == type && json_integer_value(value) >= 0) ||
           reject("\"%s\" must be %s", name, kinds[type]);
}
