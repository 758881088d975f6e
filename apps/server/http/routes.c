/* Matches paths, and carries the operations as JSON. */
#include "http/routes.h"

#include <microhttpd.h>
#include <string.h>
#include <strings.h>

#include "core/metrics.h"
#include "core/status.h"
#include "http/envelope.h"
#include "http/infer.h"
#include "support/memory.h"

static bool metrics(const http_call *asked, reply *answer) {
    answer->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return write_metrics(asked->call.models, asked->connections, &answer->text);
}

static bool status_page(const http_call *asked, reply *answer) {
    (void)asked;
    static const unsigned char page[] = {
#include "status_page.inc"
    };
    answer->content_type = "text/html; charset=utf-8";
    buffer_add(&answer->text, page, sizeof page);
    return !answer->text.failed;
}

#define GET(pattern, ...)                                                                          \
    { "GET", pattern, __VA_ARGS__ }
#define POST(pattern, ...)                                                                         \
    { "POST", pattern, __VA_ARGS__ }

static const route routes[] = {
    POST("/v2/models/@/infer", .handle = infer),
    GET("/v2/health/live", server_live, .kind = ROUTE_HEALTH),
    GET("/v2/health/ready", server_ready, .kind = ROUTE_HEALTH),
    GET("/v2", .perform = server_metadata),
    GET("/v2/models/stats", .perform = model_statistics),
    GET("/v2/models/@", .perform = model_metadata),
    GET("/v2/models/@/ready", .perform = model_ready),
    GET("/v2/models/@/config", .perform = model_configuration),
    GET("/v2/models/@/stats", .perform = model_statistics),
    POST("/v2/models/@/memory", .perform = model_memory),
    GET("/v2/status", .perform = server_status),
    GET("/status", .handle = status_page, .kind = ROUTE_HEALTH),
    POST("/v2/repository/index", .perform = repository_index),
    POST("/v2/repository/models/*/load", .perform = repository_load),
    POST("/v2/repository/models/*/unload", .perform = repository_unload),
    GET("/metrics", .handle = metrics, .kind = ROUTE_METRICS),
    GET("/v2/systemsharedmemory/status", .perform = system_region_status),
    GET("/v2/systemsharedmemory/region/*/status", .perform = system_region_status),
    POST("/v2/systemsharedmemory/region/*/register", .perform = register_system_region),
    POST("/v2/systemsharedmemory/region/*/unregister", .perform = unregister_system_region),
    POST("/v2/systemsharedmemory/unregister", .perform = unregister_system_region),
    GET("/v2/cudasharedmemory/status", .perform = cuda_region_status),
    GET("/v2/cudasharedmemory/region/*/status", .perform = cuda_region_status),
    POST("/v2/cudasharedmemory/region/*/register", .perform = register_cuda_region),
    POST("/v2/cudasharedmemory/region/*/unregister", .perform = unregister_cuda_region),
    POST("/v2/cudasharedmemory/unregister", .perform = unregister_cuda_region),
};

/* Decodes up to the next slash. An encoded slash stays within the segment. */
static bool take_segment(const char **path, char *segment) {
    char encoded[3 * CLIENT_NAME_SIZE];
    size_t length = strcspn(*path, "/");
    TRY(length > 0 && length < sizeof encoded);
    *(char *)mempcpy(encoded, *path, length) = '\0';
    *path += length;
    length = MHD_http_unescape(encoded);
    TRY(length == strlen(encoded) && length < CLIENT_NAME_SIZE);
    memcpy(segment, encoded, length + 1);
    return true;
}

static bool matches(const char *pattern, const char *path, http_call *asked) {
    static const char versions[] = "/versions/";
    asked->call.name = asked->call.version = NULL;
    for (; *pattern != '\0'; pattern++) {
        if (*pattern != '*' && *pattern != '@') {
            TRY(*path++ == *pattern);
            continue;
        }
        TRY(take_segment(&path, asked->name));
        asked->call.name = asked->name;
        if (*pattern == '@' && strncmp(path, versions, strlen(versions)) == 0) {
            path += strlen(versions);
            TRY(take_segment(&path, asked->version));
            asked->call.version = asked->version;
        }
    }
    return *path == '\0' || strcmp(path, "/") == 0;
}

/* A client that takes the server for a proxy sends a whole URL, which a server must accept. */
static const char *path_of(const char *target) {
    bool is_url = strncasecmp(target, "http://", strlen("http://")) == 0 ||
                  strncasecmp(target, "https://", strlen("https://")) == 0;
    return is_url ? strchrnul(strchr(target, '/') + strlen("//"), '/') : target;
}

bool find_route(const char *method, const char *target, http_call *asked) {
    const char *path = path_of(target);
    for (const route *next = routes; next < routes + COUNT_OF(routes); next++) {
        if (matches(next->pattern, path, asked)) {
            asked->chosen = next;
            return strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, next->method) == 0 ||
                   reject_as(PROBLEM_WRONG_METHOD, "this route takes %s, not %.20s", next->method,
                             method);
        }
    }
    return reject_as(PROBLEM_NOT_FOUND, "there is no route %.200s", path);
}

static int add_json(const char *bytes, size_t size, void *text) {
    buffer_add(text, bytes, size);
    return 0;
}

static bool write_json(const json_t *document, buffer *text) {
    int status = json_dump_callback(document, add_json, text, JSON_COMPACT);
    return !text->failed && (status == 0 || obtained(NULL));
}

bool answer_call(const http_call *asked, reply *answer) {
    if (asked->chosen->handle != NULL) {
        return asked->chosen->handle(asked, answer);
    }
    /* An unload or an unregistration has nothing to say, so its body may be anything. */
    bool has_body = asked->body.size > 0 && strstr(asked->chosen->pattern, "/un") == NULL;
    envelope json = {0};
    json_t *document = NULL;
    bool done = !has_body || read_envelope(asked->body, &json);
    operation_call call = asked->call;
    call.body = json.root;
    done = done && asked->chosen->perform(&call, &document) &&
           (document == NULL || write_json(document, &answer->text));
    json_decref(document);
    release_envelope(&json);
    return done;
}
