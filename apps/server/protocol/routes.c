/* Matches paths, and handles the routes that need only a few lines. */
#include "protocol/routes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/describe.h"
#include "protocol/infer.h"
#include "protocol/metrics.h"
#include "support/memory.h"

static int add_json(const char *bytes, size_t size, void *text) {
    buffer_add(text, bytes, size);
    return 0;
}

/* Takes over the document. */
static bool send_json(json_t *document, reply *answer) {
    TRY(obtained(document));
    int status = json_dump_callback(document, add_json, &answer->text, JSON_COMPACT);
    json_decref(document);
    return !answer->text.failed && (status == 0 || obtained(NULL));
}

static bool succeed(const call *asked, reply *answer) {
    (void)asked;
    (void)answer;
    return true;
}

static bool still_live(const call *asked, reply *answer) {
    (void)answer;
    return check_devices(&asked->models->host.places);
}

static bool server_ready(const call *asked, reply *answer) {
    TRY(still_live(asked, answer));
    TRY(!asked->models->host.draining || reject("the server is shutting down"));
    return asked->models->started || reject("the server is loading its models");
}

static bool server_metadata(const call *asked, reply *answer) {
    (void)asked;
    return send_json(describe_server(), answer);
}

static bool model_metadata(const call *asked, reply *answer) {
    return send_json(describe_model(asked->served, asked->of_version), answer);
}

static bool model_configuration(const call *asked, reply *answer) {
    return send_json(describe_config(asked->served, asked->of_version), answer);
}

static bool model_statistics(const call *asked, reply *answer) {
    json_t *list = json_array();
    add_statistics(list, asked->served, asked->has_version ? asked->of_version : NULL);
    return send_json(json_pack("{so}", "model_stats", list), answer);
}

static bool all_statistics(const call *asked, reply *answer) {
    survey taken;
    TRY(take_survey(asked->models, false, &taken));
    json_t *list = json_array();
    for (size_t i = 0; i < taken.count; i++) {
        if (taken.items[i].served != NULL) {
            add_statistics(list, taken.items[i].served, NULL);
        }
    }
    release_survey(&taken);
    return send_json(json_pack("{so}", "model_stats", list), answer);
}

static bool read_optional_body(const call *asked, envelope *json) {
    return read_envelope(asked->body.size > 0 ? asked->body : (span){"{}", 2}, json);
}

static bool repository_index(const call *asked, reply *answer) {
    envelope json;
    const json_t *ready;
    survey taken = {0};
    bool done = read_optional_body(asked, &json) &&
                get_member(json.root, "ready", JSON_TRUE, &ready) &&
                take_survey(asked->models, true, &taken) &&
                send_json(describe_index(&taken, json_is_true(ready)), answer);
    release_survey(&taken);
    release_envelope(&json);
    return done;
}

/* Any page may have a browser send a POST to loopback, but cannot keep it from naming the origin.
 */
static bool check_control(const call *asked) {
    TRY(!asked->is_from_page ||
        reject_as(HTTP_FORBIDDEN, "a request with an Origin header may load or unload only if the "
                                  "server has a token"));
    return asked->models->host.options->allow_load ||
           reject_as(HTTP_FORBIDDEN, "load and unload are off: start the server with --allow-load "
                                     "or --model-control-mode=explicit");
}

static bool check_no_files(const json_t *parameters) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)parameters, key, value) {
        TRY(strncmp(key, "file:", strlen("file:")) != 0 ||
            reject("a load cannot bring files: put the model in the repository"));
    }
    return true;
}

static bool repository_load(const call *asked, reply *answer) {
    (void)answer;
    TRY(check_control(asked));
    envelope json;
    const json_t *parameters;
    const json_t *config;
    bool done = read_optional_body(asked, &json) &&
                get_member(json.root, "parameters", JSON_OBJECT, &parameters) &&
                get_member(parameters, "config", JSON_STRING, &config) &&
                check_no_files(parameters) &&
                load_named(asked->models, asked->name, json_string_value(config));
    release_envelope(&json);
    return done;
}

static bool repository_unload(const call *asked, reply *answer) {
    (void)answer;
    TRY(check_control(asked));
    unload_named(asked->models, asked->name);
    return true;
}

static bool no_regions(const call *asked, reply *answer) {
    (void)asked;
    return send_json(json_array(), answer);
}

static bool refuse_region(const call *asked, reply *answer) {
    (void)asked;
    (void)answer;
    return reject("shared memory is not supported: send tensors in the body");
}

static bool metrics(const call *asked, reply *answer) {
    answer->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return write_metrics(asked->models, asked->connections, &answer->text);
}

#define SHARED_MEMORY_ROUTES(root)                                                                 \
    {"GET", root "/status", no_regions, ROUTE_GUARDED},                                            \
        {"POST", root "/unregister", succeed, ROUTE_GUARDED},                                      \
        {"GET", root "/region/*/status", refuse_region, ROUTE_GUARDED},                            \
        {"POST", root "/region/*/register", refuse_region, ROUTE_GUARDED}, {                       \
        "POST", root "/region/*/unregister", succeed, ROUTE_GUARDED                                \
    }

static const route routes[] = {
    {"POST", "/v2/models/@/infer", infer, ROUTE_GUARDED},
    {"GET", "/v2/health/live", still_live, ROUTE_HEALTH},
    {"GET", "/v2/health/ready", server_ready, ROUTE_HEALTH},
    {"GET", "/v2", server_metadata, ROUTE_GUARDED},
    {"GET", "/v2/models/stats", all_statistics, ROUTE_GUARDED},
    {"GET", "/v2/models/@", model_metadata, ROUTE_GUARDED},
    {"GET", "/v2/models/@/ready", still_live, ROUTE_GUARDED},
    {"GET", "/v2/models/@/config", model_configuration, ROUTE_GUARDED},
    {"GET", "/v2/models/@/stats", model_statistics, ROUTE_GUARDED},
    {"POST", "/v2/repository/index", repository_index, ROUTE_GUARDED},
    {"POST", "/v2/repository/models/*/load", repository_load, ROUTE_GUARDED},
    {"POST", "/v2/repository/models/*/unload", repository_unload, ROUTE_GUARDED},
    {"GET", "/metrics", metrics, ROUTE_METRICS},
    SHARED_MEMORY_ROUTES("/v2/systemsharedmemory"),
    SHARED_MEMORY_ROUTES("/v2/cudasharedmemory"),
};

/* Decodes up to the next slash. An encoded slash stays within the segment. */
static bool take_segment(const char **path, char *segment) {
    const char *at = *path;
    size_t length = 0;
    while (*at != '\0' && *at != '/') {
        char next = *at++;
        if (next == '%' && isxdigit((unsigned char)at[0]) && isxdigit((unsigned char)at[1])) {
            next = (char)strtol((char[]){at[0], at[1], '\0'}, NULL, 16);
            at += 2;
        }
        TRY(next != '\0' && length + 1 < SEGMENT_SIZE);
        segment[length++] = next;
    }
    segment[length] = '\0';
    *path = at;
    return length > 0;
}

static bool matches(const char *pattern, const char *path, call *asked) {
    static const char versions[] = "/versions/";
    for (; *pattern != '\0'; pattern++) {
        TRY(*pattern == '*' || *pattern == '@' ? take_segment(&path, asked->name)
                                               : *path++ == *pattern);
        if (*pattern == '@') {
            asked->has_version = strncmp(path, versions, strlen(versions)) == 0;
            path += asked->has_version ? strlen(versions) : 0;
            TRY(!asked->has_version || take_segment(&path, asked->version));
        }
    }
    return *path == '\0' || strcmp(path, "/") == 0;
}

bool find_route(const char *method, const char *path, call *asked) {
    for (const route *next = routes; next < routes + COUNT_OF(routes); next++) {
        if (matches(next->pattern, path, asked)) {
            asked->chosen = next;
            return strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, next->method) == 0 ||
                   reject_as(HTTP_WRONG_METHOD, "this route takes %s, not %.20s", next->method,
                             method);
        }
    }
    return reject_as(HTTP_NOT_FOUND, "there is no route %.200s", path);
}

bool answer_call(call *asked, reply *answer) {
    TRY(strchr(asked->chosen->pattern, '@') == NULL ||
        acquire_model(asked->models, asked->name, asked->has_version ? asked->version : NULL,
                      &asked->served, &asked->of_version));
    bool done = asked->chosen->handle(asked, answer);
    release_model(asked->served);
    return done;
}
