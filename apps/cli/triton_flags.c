/* Sorts Triton's flags into those that have a counterpart, are ignored, or cannot be ignored. */
#include "triton_flags.h"

#include <fnmatch.h>
#include <string.h>

#include "options.h"
#include "progress.h"
#include "support/memory.h"
#include "support/options.h"
#include "support/text.h"

static const struct {
    const char *theirs;
    const char *ours;
} synonyms[] = {
    {"model-store", "model-repository"},
    {"exit-timeout-secs", "drain-timeout"},
    {"http-max-input-size", "max-body"},
};

/* Triton's switches take true or false, and each of those is a flag of Snug's or else nothing. */
static const struct {
    const char *name;
    const char *if_true;
    const char *if_false;
} switches[] = {
    {"allow-client-shm", "--allow-client-shm", NULL},
    {"allow-grpc", NULL, "--no-grpc"},
};

/* Serving without these would open what their user meant to close. */
static const char *const guards[] = {"grpc-use-ssl*", "http-restricted-api",
                                     "grpc-restricted-protocol"};

static const char *const ignored[] = {
    "allow-*metrics",
    "allow-http",
    "allow-sagemaker",
    "allow-vertex-ai",
    "*-directory",
    "*-byte-size",
    "*-thread-count",
    "backend-config",
    "cache-config",
    "exit-on-error",
    "host-policy",
    "id",
    "grpc-*-*",
    "http-header-*",
    "log-*",
    "metrics-address",
    "metrics-config",
    "metrics-interval-ms",
    "min-supported-compute-capability",
    "model-config-name",
    "model-load-*",
    "model-namespacing",
    "rate-limit*",
    "reuse-*-port",
    "sagemaker-*",
    "strict-*",
    "trace-*",
    "vertex-ai-*",
    "disable-auto-complete-config",
    "enable-peer-access",
    "cuda-virtual-address-size",
};

static bool is_among(const char *const *patterns, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], name, 0) == 0) {
            return true;
        }
    }
    return false;
}

typedef struct command_line {
    char **next; /* the words not yet read, up to `end` */
    char **end;
    char **kept; /* where the next word that stays goes */
} command_line;

/* Triton's flags take a value, after an equals sign or as the next word, but for this one. */
static const char *take_value(command_line *line, const char *name, const char *attached) {
    bool has_next = line->next < line->end && strncmp(*line->next, "--", 2) != 0;
    return attached == NULL && has_next && strcmp(name, "disable-auto-complete-config") != 0
               ? *line->next++
               : attached;
}

static bool drop_flag(const char *name, const char *value) {
    bool is_on = true;
    if (is_among(guards, COUNT_OF(guards), name) &&
        (value == NULL || !parse_truth(value, &is_on) || is_on)) {
        return misuse("--%s is not supported, and ignoring it would leave the server open: use "
                      "--token-file, and a proxy for TLS",
                      name);
    }
    show_warning(NULL, as_line(format("ignoring Triton's --%s", name)));
    return true;
}

static bool translate_switch(command_line *line, size_t index, const char *value) {
    bool is_on = true;
    if (value != NULL) {
        TRY(parse_truth(value, &is_on) ||
            misuse("--%s: %s", switches[index].name, latest_problem()->cause));
    } else if (line->next < line->end && parse_truth(*line->next, &is_on)) {
        line->next++;
    }
    const char *ours = is_on ? switches[index].if_true : switches[index].if_false;
    if (ours != NULL) {
        *line->kept++ = format("%s", ours);
    }
    return true;
}

static bool translate_word(command_line *line, char *word) {
    char *value = format("%s", strncmp(word, "--", 2) == 0 ? word + 2 : "");
    const char *name = strsep(&value, "=");
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (strcmp(name, synonyms[i].theirs) == 0) {
            *line->kept++ = format("--%s%s%s", synonyms[i].ours, value != NULL ? "=" : "",
                                   value != NULL ? value : "");
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        if (strcmp(name, switches[i].name) == 0) {
            return translate_switch(line, i, value);
        }
    }
    bool takes_value = false;
    if (!has_flag(FOR_SERVE, name, &takes_value) &&
        (is_among(guards, COUNT_OF(guards), name) || is_among(ignored, COUNT_OF(ignored), name))) {
        return drop_flag(name, take_value(line, name, value));
    }
    *line->kept++ = word;
    if (takes_value && value == NULL && line->next < line->end) {
        *line->kept++ = *line->next++;
    }
    return true;
}

bool translate_triton_flags(int *count, char **arguments) {
    command_line line = {arguments + 1, arguments + *count, arguments + 1};
    while (line.next < line.end && strcmp(*line.next, "--") != 0) {
        TRY(translate_word(&line, *line.next++));
    }
    while (line.next < line.end) {
        *line.kept++ = *line.next++;
    }
    *count = (int)(line.kept - arguments);
    return true;
}
