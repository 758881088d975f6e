/* Keeps a call's exchanges in order, and feeds their answers and its status to nghttp2. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "grpc/connection.h"
#include "support/clock.h"
#include "support/memory.h"
#include "support/unicode.h"

/* Clients refuse more than 8 KiB of trailers, and encoding can triple a text. */
#define LONGEST_CAUSE 2048

static const grpc_status statuses[PROBLEM_KIND_COUNT] = {
    [PROBLEM_NONE] = GRPC_INTERNAL,
    [PROBLEM_INVALID] = GRPC_INVALID_ARGUMENT,
    [PROBLEM_USAGE] = GRPC_INVALID_ARGUMENT,
    [PROBLEM_UNAUTHENTICATED] = GRPC_UNAUTHENTICATED,
    [PROBLEM_FORBIDDEN] = GRPC_PERMISSION_DENIED,
    [PROBLEM_NOT_FOUND] = GRPC_NOT_FOUND,
    [PROBLEM_EXISTS] = GRPC_ALREADY_EXISTS,
    [PROBLEM_WRONG_METHOD] = GRPC_UNIMPLEMENTED,
    [PROBLEM_WRONG_ENCODING] = GRPC_UNIMPLEMENTED,
    [PROBLEM_TOO_LARGE] = GRPC_RESOURCE_EXHAUSTED,
    [PROBLEM_INTERNAL] = GRPC_INTERNAL,
    [PROBLEM_UNAVAILABLE] = GRPC_UNAVAILABLE,
    [PROBLEM_TIMED_OUT] = GRPC_UNAVAILABLE, /* as Triton has a timeout in its queue */
    [PROBLEM_CANCELLED] = GRPC_CANCELLED,
};

/* ---- Exchanges ---- */

grpc_exchange *add_exchange(grpc_call *call) {
    grpc_exchange *exchange = calloc(1, sizeof *exchange);
    if (!obtained(exchange)) {
        return NULL;
    }
    exchange->call = call;
    exchange->since = now_ns();
    *(call->first != NULL ? &call->last->next : &call->first) = exchange;
    call->last = exchange;
    call->exchange_count++;
    call->connection->server->port.shared->exchanges++;
    return exchange;
}

void remove_exchange(grpc_exchange *exchange) {
    grpc_call *call = exchange->call;
    grpc_server *server = call->connection->server;
    grpc_exchange *before = NULL;
    for (grpc_exchange *other = call->first; other != exchange; other = other->next) {
        before = other;
    }
    *(before != NULL ? &before->next : &call->first) = exchange->next;
    call->last = call->last == exchange ? before : call->last;
    call->exchange_count--;
    if (before == NULL && call->first != NULL && call->first->state == EXCHANGE_ANSWERED) {
        call->first->since = now_ns();
    }
    buffer_release(&exchange->message.bytes);
    release_reply(&exchange->answer);
    server->messages -= exchange->is_counted;
    server->port.shared->exchanges--;
    free(exchange);
}

/* ---- Ending ---- */

static void encode_cause(const char *cause, buffer *encoded) {
    buffer text = {0};
    buffer_escape(&text, cause, ESCAPE_UNICODE);
    const char *start = buffer_text(&text);
    for (const char *at = start; *at != '\0' && at - start < LONGEST_CAUSE;) {
        for (const char *end = at + character_length(at, NULL); at < end; at++) {
            bool is_plain = *at >= ' ' && *at <= '~' && *at != '%' && (*at != ' ' || at[1] != '\0');
            buffer_print(encoded, is_plain ? "%c" : "%%%02X", (unsigned char)*at);
        }
    }
    buffer_release(&text);
}

void end_call(grpc_call *call, grpc_status status, const char *cause) {
    if (!call->is_ending || (call->status == GRPC_OK && status != GRPC_OK)) {
        call->is_ending = true;
        call->status = status;
        encode_cause(cause, &call->cause);
    }
    if (call->first != NULL && call->last->state == EXCHANGE_ARRIVING) {
        remove_exchange(call->last);
    }
    buffer_release(&call->backlog);
    advance_response(call);
}

void end_call_with_problem(grpc_call *call) {
    const problem *why = latest_problem();
    bool is_late =
        why->kind == PROBLEM_TIMED_OUT && call->deadline > 0 && now_ns() >= call->deadline;
    if (why->kind == PROBLEM_INTERNAL) {
        log_line("%s", why->cause);
    }
    end_call(call, is_late ? GRPC_DEADLINE_EXCEEDED : statuses[why->kind], why->cause);
}

void abort_call(grpc_call *call, grpc_status status, const char *cause) {
    call->is_abandoned = true;
    bool is_half_sent = call->first != NULL && call->first->part + call->first->offset > 0;
    if (is_half_sent && !call->has_ended && !call->is_closed) {
        call->has_ended = true;
        nghttp2_submit_rst_stream(call->connection->session, NGHTTP2_FLAG_NONE, call->stream,
                                  NGHTTP2_CANCEL);
    }
    for (grpc_exchange *exchange = call->first, *next; exchange != NULL; exchange = next) {
        next = exchange->next;
        if (exchange->state != EXCHANGE_RUNNING) {
            remove_exchange(exchange);
        }
    }
    end_call(call, status, cause);
}

/* ---- Sending ---- */

static nghttp2_nv make_header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NONE};
}

/* A response's headers, and after them its trailers. */
#define HEADER_COUNT 4
#define TRAILER_COUNT 2

typedef struct response_fields {
    nghttp2_nv items[HEADER_COUNT + TRAILER_COUNT];
    char status[sizeof "-2147483648"];
} response_fields;

static void list_fields(const grpc_call *call, response_fields *fields) {
    snprintf(fields->status, sizeof fields->status, "%d", (int)call->status);
    nghttp2_nv items[] = {
        make_header(":status", call->is_grpc ? "200" : "415"),
        make_header("content-type", "application/grpc"),
        make_header("grpc-accept-encoding", "identity,deflate,gzip"),
        make_header("grpc-encoding", coding_name(call->compression)),
        make_header("grpc-status", fields->status),
        make_header("grpc-message", buffer_text(&call->cause)),
    };
    memcpy(fields->items, items, sizeof items);
}

static bool has_answer_ready(const grpc_call *call) {
    return !call->is_abandoned && call->first != NULL && call->first->state == EXCHANGE_ANSWERED;
}

static bool has_only_status_left(const grpc_call *call) {
    return call->is_ending && (call->first == NULL || call->is_abandoned);
}

static size_t copy_answer(grpc_exchange *exchange, uint8_t *target, size_t room) {
    span part = reply_part(&exchange->answer, exchange->part);
    size_t size = part.size - exchange->offset < room ? part.size - exchange->offset : room;
    if (size > 0) {
        memcpy(target, part.start + exchange->offset, size);
    }
    exchange->offset += size;
    if (exchange->offset == part.size) {
        exchange->offset = 0;
        if (++exchange->part == count_parts(&exchange->answer)) {
            remove_exchange(exchange);
        }
    }
    return size;
}

static ssize_t supply_answers(nghttp2_session *session, int32_t stream, uint8_t *target,
                              size_t room, uint32_t *flags, nghttp2_data_source *source,
                              void *user) {
    (void)user;
    grpc_call *call = source->ptr;
    size_t size = 0;
    while (size < room && has_answer_ready(call)) {
        size += copy_answer(call->first, target + size, room - size);
    }
    if (call->has_ended || !has_only_status_left(call)) {
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    }
    response_fields fields;
    list_fields(call, &fields);
    call->has_ended = true;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(session, stream, fields.items + HEADER_COUNT, TRAILER_COUNT) == 0
               ? (ssize_t)size
               : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

void advance_response(grpc_call *call) {
    nghttp2_session *session = call->connection->session;
    if (call->is_closed || call->has_ended ||
        (!has_answer_ready(call) && !has_only_status_left(call))) {
        return;
    }
    if (call->is_responding) {
        nghttp2_session_resume_data(session, call->stream);
        return;
    }
    response_fields fields;
    list_fields(call, &fields);
    nghttp2_data_provider answers = {.source.ptr = call, .read_callback = supply_answers};
    call->is_responding = true;
    call->has_ended = has_only_status_left(call);
    call->connection->is_broken |=
        nghttp2_submit_response(session, call->stream, fields.items,
                                call->has_ended ? COUNT_OF(fields.items) : HEADER_COUNT,
                                call->has_ended ? NULL : &answers) != 0;
}
