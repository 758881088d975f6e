/* Scans JSON just enough to bound its depth and find the tensors; Jansson judges the rest. */
#include "http/envelope.h"

#include <string.h>

#define MAX_DEPTH 32
#define MAX_REMAINDER ((size_t)256 << 10)
#define LONGEST_KEY (sizeof "parameters" * sizeof "\\u0000")

/* An input's members lie within the root object, the list of inputs, and the input. */
#define INPUT_DEPTH 3
#define PARAMETER_DEPTH 2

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

typedef struct lifter {
    const char *at;
    const char *end;
    const char *copied; /* the text before this is in the remainder, or has been replaced there */
    buffer *remainder;
    buffer *spans;
} lifter;

static bool check_remainder(const lifter *scan) {
    return scan->remainder->size + (size_t)(scan->at - scan->copied) <= MAX_REMAINDER ||
           reject_as(PROBLEM_TOO_LARGE,
                     "the JSON has more than %zu bytes besides its tensors' data", MAX_REMAINDER);
}

/* Puts a number in place of the text from `start` to where the scan is. */
static void replace(lifter *scan, const char *start, size_t number) {
    buffer_add(scan->remainder, scan->copied, (size_t)(start - scan->copied));
    buffer_print(scan->remainder, "%zu ", number);
    scan->copied = scan->at;
}

static bool lift_data(lifter *scan) {
    span data = {.start = scan->at};
    if (scan->end - scan->at >= 4 && memcmp(scan->at, "null", 4) == 0) {
        return true;
    }
    TRY(skip_list(&scan->at, scan->end));
    data.size = (size_t)(scan->at - data.start);
    replace(scan, data.start, scan->spans->size / sizeof data);
    buffer_add(scan->spans, &data, sizeof data);
    return true;
}

/* Clients hold a request's parameters as UINT64, whose largest value stands for "no limit". */
static void cap_parameter(lifter *scan) {
    const char *start = scan->at;
    int64_t value = 0;
    bool overflows = false;
    for (; scan->at < scan->end && *scan->at >= '0' && *scan->at <= '9'; scan->at++) {
        overflows |= __builtin_mul_overflow(value, 10, &value) ||
                     __builtin_add_overflow(value, *scan->at - '0', &value);
    }
    if (overflows) {
        replace(scan, start, INT64_MAX);
    }
}

static bool lift(lifter *scan) {
    span section = {"", 0}; /* the latest key of the root object */
    for (int depth = 0; scan->at < scan->end;) {
        TRY(check_remainder(scan));
        char next = *scan->at;
        if (next != '"') {
            depth += (next == '{' || next == '[') - (next == '}' || next == ']');
            TRY(check_depth(depth));
            scan->at++;
            continue;
        }
        span key = {scan->at, (size_t)(skip_string(scan->at, scan->end) - scan->at)};
        scan->at = skip_space(scan->at + key.size, scan->end);
        if (scan->at == scan->end || *scan->at != ':') {
            continue;
        }
        scan->at = skip_space(scan->at + 1, scan->end);
        TRY(check_remainder(scan));
        if (depth == 1) {
            section = key;
        } else if (depth == PARAMETER_DEPTH && key_is(section, "parameters")) {
            cap_parameter(scan);
        } else if (depth == INPUT_DEPTH && key_is(key, "data") && key_is(section, "inputs")) {
            TRY(lift_data(scan));
        }
    }
    TRY(check_remainder(scan));
    buffer_add(scan->remainder, scan->copied, (size_t)(scan->end - scan->copied));
    return !scan->remainder->failed && !scan->spans->failed;
}

bool read_envelope(span text, envelope *result) {
    *result = (envelope){0};
    if (text.size >= 3 && memcmp(text.start, "\xEF\xBB\xBF", 3) == 0) {
        text = (span){text.start + 3, text.size - 3};
    }
    buffer remainder = {0};
    lifter scan = {text.start, text.start + text.size, text.start, &remainder, &result->spans};
    bool valid = lift(&scan);
    if (valid) {
        json_error_t error;
        result->root = json_loadb(remainder.data, remainder.size, JSON_REJECT_DUPLICATES, &error);
        valid =
            result->root != NULL || reject("%s JSON: %s",
                                           json_error_code(&error) == json_error_numeric_overflow
                                               ? "a number overflows in the"
                                               : "malformed",
                                           error.text);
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
