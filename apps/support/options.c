/* Converts values, and maps options' names to the fields of the library's structs. */
#include "support/options.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"

bool refuse_value(const char *text, const char *expected) {
    return reject("expected %s, not '%s'", expected, text);
}

bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *result) {
    char *end;
    errno = 0;
    *result = strtoll(text, &end, 10);
    bool is_whole = end > text && end[strspn(end, BLANKS)] == '\0';
    return (is_whole && errno == 0 && *result >= least && *result <= most) ||
           reject("expected a whole number from %lld to %lld, but '%s' is %s", (long long)least,
                  (long long)most, text, is_whole ? "out of range" : "not a whole number");
}

bool parse_count(const char *text, int32_t least, int32_t *result) {
    int64_t count;
    TRY(parse_integer(text, least, INT32_MAX, &count));
    *result = (int32_t)count;
    return true;
}

bool take_number(const char **text, double *result) {
    char *end;
    *result = strtod(*text, &end);
    TRY(end > *text);
    if (*end == '/') {
        double divisor = strtod(end + 1, &end);
        TRY(divisor != 0);
        *result /= divisor;
    }
    *text = end + strspn(end, BLANKS);
    return isfinite(*result);
}

bool parse_number(const char *text, double least, double most, double *result) {
    const char *rest = text;
    return (take_number(&rest, result) && *rest == '\0' && *result >= least && *result <= most) ||
           reject("expected a number from %.0f to %.0f, not '%s'", least, most, text);
}

bool parse_positive(const char *text, double *result) {
    const char *rest = text;
    return (take_number(&rest, result) && *rest == '\0' && *result > 0) ||
           refuse_value(text, "a number above zero");
}

bool parse_choice(const char *text, const char *alternatives, int *place) {
    const char *next = alternatives;
    for (*place = 1; *next != '\0'; (*place)++) {
        size_t length = strcspn(next, "|");
        if (length == strlen(text) && strncasecmp(next, text, length) == 0) {
            return true;
        }
        next += length + (next[length] == '|');
    }
    return refuse_value(text, alternatives);
}

bool parse_truth(const char *text, bool *result) {
    int place;
    TRY(parse_choice(text, "true|false|1|0", &place) ||
        reject("'%s' is neither true nor false", text));
    *result = place % 2 == 1;
    return true;
}

/* ---- Options by name ---- */

typedef struct named_option {
    const char *name;
    bool (*read)(const char *text, void *field);
    size_t offset;
} named_option;

static bool read_text(const char *text, void *field) {
    *(const char **)field = *text != '\0' ? text : NULL;
    return true;
}

static bool read_truth(const char *text, void *field) {
    return parse_truth(text, field);
}

static bool read_count(const char *text, void *field) {
    return parse_count(text, 0, field);
}

static bool read_large_count(const char *text, void *field) {
    return parse_integer(text, 0, INT64_MAX, field);
}

static bool read_size(const char *text, void *field) {
    return accepted(snug_parse_size(text, field));
}

static bool read_precision(const char *text, void *field) {
    return accepted(snug_parse_precision(text, field));
}

/* Names with commas between. One block holds the list, and the names after it. */
static bool read_nodes(const char *text, void *field) {
    snug_engine_options *options = field;
    size_t most = strlen(text) / 2 + 1;
    const char **nodes = malloc(most * sizeof *nodes + strlen(text) + 1);
    TRY(obtained(nodes));
    release_engine_options(options);
    options->fp32_nodes = nodes;
    for (char *rest = memcpy(nodes + most, text, strlen(text) + 1); rest != NULL;) {
        char *name = strsep(&rest, ",");
        name += strspn(name, BLANKS);
        for (char *end = strchr(name, '\0'); end > name && strchr(BLANKS, end[-1]) != NULL;) {
            *--end = '\0';
        }
        if (*name != '\0') {
            nodes[options->fp32_node_count++] = name;
        }
    }
    return true;
}

#define RUNTIME(field, read)                                                                       \
    { #field, read, offsetof(snug_runtime_options, field) }
#define ENGINE(field, read)                                                                        \
    { #field, read, offsetof(snug_engine_options, field) }

static const named_option runtime_options[] = {
    RUNTIME(device, read_text),
    RUNTIME(threads, read_count),
    RUNTIME(lanes, read_count),
    RUNTIME(budget, read_size),
    RUNTIME(cache_dir, read_text),
    RUNTIME(cache_limit, read_size),
    RUNTIME(no_cache, read_truth),
    RUNTIME(shrink_context, read_truth),
    {0},
};

static const named_option engine_options[] = {
    ENGINE(precision, read_precision),    ENGINE(deterministic, read_truth),
    ENGINE(independent_rows, read_truth), ENGINE(loop_limit, read_large_count),
    {"fp32_nodes", read_nodes, 0},        {0},
};

static bool is_named(const named_option *option, const char *name) {
    const char *own = option->name;
    while (*own != '\0' && (*name == *own || (*name == '-' && *own == '_'))) {
        name++;
        own++;
    }
    return *own == '\0' && *name == '\0';
}

static const named_option *find_option(const named_option *option, const char *name) {
    while (option->name != NULL && !is_named(option, name)) {
        option++;
    }
    return option->name != NULL ? option : NULL;
}

static bool set_option(const named_option *known, void *options, const char *name,
                       const char *text) {
    const named_option *option = find_option(known, name);
    TRY(option != NULL || reject("there is no such option"));
    return option->read(text, (char *)options + option->offset);
}

bool is_runtime_option(const char *name) {
    return find_option(runtime_options, name) != NULL;
}

bool is_engine_option(const char *name) {
    return find_option(engine_options, name) != NULL;
}

bool set_runtime_option(snug_runtime_options *options, const char *name, const char *text) {
    return set_option(runtime_options, options, name, text);
}

bool set_engine_option(snug_engine_options *options, const char *name, const char *text) {
    return set_option(engine_options, options, name, text);
}

void release_engine_options(snug_engine_options *options) {
    free((void *)options->fp32_nodes);
    options->fp32_nodes = NULL;
    options->fp32_node_count = 0;
}
