/* Admits a request, collects its body, calls its route and sends the answer. */
#include "http/exchange.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "http/daemon.h"
#include "http/decode.h"
#include "http/routes.h"
#include "net/compression.h"
#include "net/token.h"
#include "support/clock.h"
#include "support/host_pool.h"
#include "support/unicode.h"

#define JSON_LENGTH "Inference-Header-Content-Length"

/* Up to this size an answer is copied together, so that it leaves with its headers in one send. */
#define LARGEST_JOINED ((size_t)32 << 10)

typedef struct exchange {
    service *shared;
    struct MHD_Connection *connection;
    client *peer;
    int64_t start;
    http_call asked;
    coding body_coding;
    buffer body;
    size_t padding;  /* before the body, so that the tensors after its JSON are aligned */
    bool drops_body; /* as Triton does on a GET; health needs no token, so it holds nothing */
    bool has_failed;
    bool left_body_unread;
    problem failure;
    reply answer; /* lent to libmicrohttpd until the exchange ends */
} exchange;

static const char *header(const exchange *current, const char *name) {
    return MHD_lookup_connection_value(current->connection, MHD_HEADER_KIND, name);
}

static size_t max_body(const exchange *current) {
    return current->shared->models.host.options->max_body;
}

static bool check_size(const exchange *current, size_t size) {
    return size <= max_body(current) ||
           reject_as(PROBLEM_TOO_LARGE, "the body has more than the %zu bytes of --max-body",
                     max_body(current));
}

static bool check_access(exchange *current, const http_server *self, const char *method,
                         const char *path) {
    const service *shared = current->shared;
    bool is_routed = find_route(method, path, &current->asked);
    const route *chosen = current->asked.chosen;
    if (is_routed && chosen->kind == ROUTE_HEALTH) {
        return true;
    }
    TRY(check_token(&shared->token, header(current, MHD_HTTP_HEADER_AUTHORIZATION)) && is_routed);
    TRY(!self->is_for_metrics || chosen->kind == ROUTE_METRICS ||
        reject_as(PROBLEM_NOT_FOUND, "this port serves only /metrics"));
    return check_admission(shared, current->peer);
}

static bool has_body(const exchange *current) {
    size_t size;
    return header(current, MHD_HTTP_HEADER_TRANSFER_ENCODING) != NULL ||
           (parse_length(header(current, MHD_HTTP_HEADER_CONTENT_LENGTH), &size) && size > 0);
}

static bool prepare_body(exchange *current) {
    current->drops_body = strcmp(current->asked.chosen->method, "POST") != 0;
    if (current->drops_body) {
        return buffer_reserve(&current->body, 0);
    }
    TRY(read_coding(header(current, MHD_HTTP_HEADER_CONTENT_ENCODING), &current->body_coding));
    size_t size;
    size = parse_length(header(current, MHD_HTTP_HEADER_CONTENT_LENGTH), &size) ? size : 0;
    TRY(check_size(current, size));
    size_t json_size;
    current->asked.json_length = header(current, JSON_LENGTH);
    if (parse_length(current->asked.json_length, &json_size)) {
        current->padding = -json_size % POOL_ALIGNMENT;
    }
    TRY(buffer_reserve(&current->body, current->padding + size));
    current->body.size = current->padding;
    return true;
}

static void note_failure(exchange *current) {
    current->has_failed = true;
    current->failure = *latest_problem();
    buffer_release(&current->body);
}

/* No answer can go out in the middle of a body, so after a failure the rest is dropped. */
static void collect(exchange *current, const char *chunk, size_t size) {
    if (current->has_failed || current->drops_body) {
        return;
    }
    size_t total = current->body.size - current->padding + size;
    if (check_size(current, total) && buffer_reserve(&current->body, size)) {
        buffer_add(&current->body, chunk, size);
        set_deadline(&current->shared->peers, current->peer, current->start, total);
    } else {
        note_failure(current);
    }
}

static bool handle(exchange *current) {
    http_call *asked = &current->asked;
    asked->call.models = &current->shared->models;
    asked->connections = current->shared->peers.count;
    asked->from = (caller){has_hung_up, current->peer};
    asked->call.is_from_page =
        current->shared->token.size == 0 && header(current, MHD_HTTP_HEADER_ORIGIN) != NULL;
    asked->body =
        (span){current->body.data + current->padding, current->body.size - current->padding};
    if (current->body_coding != CODING_NONE && asked->body.size > 0) {
        buffer plain = {0};
        bool expanded = expand(asked->body, max_body(current), &plain);
        buffer_release(&current->body);
        current->body = plain;
        TRY(expanded);
        asked->body = (span){plain.data, plain.size};
    }
    return answer_call(asked, &current->answer);
}

/* Compresses the answer, or joins a small one, into its text alone. */
static bool pack(reply *answer, coding kind) {
    buffer packed = {0};
    if (kind == CODING_NONE && (count_parts(answer) == 1 || reply_size(answer) > LARGEST_JOINED)) {
        return true;
    }
    for (size_t i = 0; kind == CODING_NONE && i < count_parts(answer); i++) {
        buffer_add(&packed, reply_part(answer, i).start, reply_part(answer, i).size);
    }
    bool done = kind == CODING_NONE ? !packed.failed : compress_reply(answer, kind, &packed);
    release_reply(answer);
    answer->text = packed;
    return done;
}

static struct MHD_Response *lend(const reply *answer) {
    size_t count = count_parts(answer);
    if (count == 1) {
        span text = reply_part(answer, 0);
        return MHD_create_response_from_buffer(text.size, (void *)text.start,
                                               MHD_RESPMEM_PERSISTENT);
    }
    struct MHD_IoVec *parts = calloc(count, sizeof *parts);
    if (parts == NULL) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        parts[i] = (struct MHD_IoVec){reply_part(answer, i).start, reply_part(answer, i).size};
    }
    struct MHD_Response *response =
        MHD_create_response_from_iovec(parts, (unsigned)count, NULL, NULL);
    free(parts);
    return response;
}

/* `headers` has names and values in turn, then NULL. A NULL value leaves its header out. */
static enum MHD_Result send_answer(exchange *current, unsigned status, const char *const *headers) {
    struct MHD_Response *response = current->answer.text.failed ? NULL : lend(&current->answer);
    if (response == NULL) {
        return MHD_NO;
    }
    for (; headers[0] != NULL; headers += 2) {
        if (headers[1] != NULL) {
            MHD_add_response_header(response, headers[0], headers[1]);
        }
    }
    if (current->shared->models.host.draining || current->peer->is_surplus) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    set_deadline(&current->shared->peers, current->peer, now_ns(), reply_size(&current->answer));
    enum MHD_Result result = MHD_queue_response(current->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static const unsigned statuses[PROBLEM_KIND_COUNT] = {
    [PROBLEM_NONE] = 500,           [PROBLEM_INVALID] = 400,
    [PROBLEM_USAGE] = 400,          [PROBLEM_UNAUTHENTICATED] = 401,
    [PROBLEM_FORBIDDEN] = 403,      [PROBLEM_NOT_FOUND] = 404,
    [PROBLEM_EXISTS] = 400,         [PROBLEM_WRONG_METHOD] = 405,
    [PROBLEM_WRONG_ENCODING] = 415, [PROBLEM_TOO_LARGE] = 413,
    [PROBLEM_INTERNAL] = 500,       [PROBLEM_UNAVAILABLE] = 503,
    [PROBLEM_TIMED_OUT] = 503,      [PROBLEM_CANCELLED] = 503,
};

static enum MHD_Result send_failure(exchange *current) {
    unsigned status = statuses[current->failure.kind];
    if (status == MHD_HTTP_INTERNAL_SERVER_ERROR) {
        log_line("model '%s': %s", current->asked.name, current->failure.cause);
    }
    release_reply(&current->answer);
    buffer *text = &current->answer.text;
    buffer_print(text, "{\"error\":");
    buffer_escape(text, current->failure.cause, ESCAPE_JSON);
    buffer_print(text, "}");
    const char *headers[] = {MHD_HTTP_HEADER_CONTENT_TYPE,
                             "application/json",
                             MHD_HTTP_HEADER_WWW_AUTHENTICATE,
                             status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL,
                             MHD_HTTP_HEADER_ALLOW,
                             status == MHD_HTTP_METHOD_NOT_ALLOWED ? current->asked.chosen->method
                                                                   : NULL,
                             MHD_HTTP_HEADER_RETRY_AFTER,
                             status == MHD_HTTP_SERVICE_UNAVAILABLE ? "1" : NULL,
                             NULL};
    return send_answer(current, status, headers);
}

static enum MHD_Result send_success(exchange *current) {
    reply *answer = &current->answer;
    bool is_binary = count_parts(answer) > 1;
    const char *type = is_binary ? "application/octet-stream" : "application/json";
    type = answer->content_type != NULL ? answer->content_type : type;
    char json_length[32];
    snprintf(json_length, sizeof json_length, "%zu", answer->text.size);
    coding kind = answer->text.size > 0
                      ? choose_coding(header(current, MHD_HTTP_HEADER_ACCEPT_ENCODING))
                      : CODING_NONE;
    if (!pack(answer, kind)) {
        note_failure(current);
        return send_failure(current);
    }
    const char *headers[] = {MHD_HTTP_HEADER_CONTENT_TYPE,
                             type,
                             JSON_LENGTH,
                             is_binary ? json_length : NULL,
                             MHD_HTTP_HEADER_CONTENT_ENCODING,
                             kind != CODING_NONE ? coding_name(kind) : NULL,
                             NULL};
    return send_answer(current, MHD_HTTP_OK, headers);
}

static enum MHD_Result begin(const http_server *self, struct MHD_Connection *connection,
                             const char *path, const char *method, void **state) {
    client *peer =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    exchange *current = peer != NULL ? calloc(1, sizeof *current) : NULL;
    if (current == NULL) {
        return MHD_NO;
    }
    *state = current;
    current->shared = self->port.shared;
    current->connection = connection;
    current->peer = peer;
    current->start = now_ns();
    self->port.shared->exchanges++;
    peer->exchanges++;
    pool_swap_held(0);
    set_deadline(&self->port.shared->peers, peer, current->start, 0);
    if (check_access(current, self, method, path) && prepare_body(current)) {
        return MHD_YES;
    }
    note_failure(current);
    /* Answering now ends the connection, which is worth it only to spare a body. */
    current->left_body_unread = has_body(current);
    return current->left_body_unread ? send_failure(current) : MHD_YES;
}

enum MHD_Result advance_exchange(void *user, struct MHD_Connection *connection, const char *path,
                                 const char *method, const char *protocol, const char *chunk,
                                 size_t *chunk_size, void **state) {
    (void)protocol;
    exchange *current = *state;
    if (current == NULL) {
        return begin(user, connection, path, method, state);
    }
    if (*chunk_size > 0) {
        collect(current, chunk, *chunk_size);
        *chunk_size = 0;
        return MHD_YES;
    }
    lift_deadline(current->peer);
    if (!current->has_failed && !handle(current)) {
        note_failure(current);
    }
    buffer_release(&current->body);
    return current->has_failed ? send_failure(current) : send_success(current);
}

void end_exchange(void *user, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode reason) {
    (void)user;
    (void)connection;
    exchange *current = *state;
    if (current == NULL) {
        return;
    }
    if (current->left_body_unread && reason == MHD_REQUEST_TERMINATED_COMPLETED_OK) {
        linger(current->peer);
    }
    set_deadline(&current->shared->peers, current->peer, now_ns(), 0);
    buffer_release(&current->body);
    release_reply(&current->answer);
    current->peer->exchanges--;
    current->shared->exchanges--;
    free(current);
    *state = NULL;
}
