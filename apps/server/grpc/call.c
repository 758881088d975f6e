/* Admits a call, cuts its bytes into messages, and hands those to workers. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "grpc/connection.h"
#include "net/token.h"
#include "support/clock.h"
#include "support/host_pool.h"

/* A stream with so many messages unanswered is not read, so that flow control holds its client. */
#define MOST_EXCHANGES 64

static service *service_of(const grpc_call *call) {
    return call->connection->server->port.shared;
}

/* ---- Opening and closing ---- */

grpc_call *open_call(grpc_connection *connection, int32_t stream) {
    grpc_call *call = malloc(sizeof *call);
    if (call != NULL) {
        *call = (grpc_call){.connection = connection, .stream = stream, .next = connection->calls};
        call->is_authorised = service_of(call)->token.size == 0;
        connection->calls = call;
        connection->peer->exchanges++;
    }
    return call;
}

static void free_call(grpc_call *call) {
    buffer_release(&call->backlog);
    buffer_release(&call->watched_message);
    buffer_release(&call->cause);
    free(call);
}

void close_call(grpc_call *call) {
    grpc_call **link = &call->connection->calls;
    while (*link != call) {
        link = &(*link)->next;
    }
    *link = call->next;
    call->connection->peer->exchanges--;
    call->connection->last_call = now_ns();
    call->is_closed = true;
    abort_call(call, GRPC_CANCELLED, "");
    if (call->first == NULL) {
        free_call(call);
    }
}

/* A number and a letter for its unit. 0 if it is anything else. */
static int64_t read_deadline(const char *text) {
    static const char letters[] = "HMSmun";
    static const int64_t units[] = {3600 * NS_PER_S, 60 * NS_PER_S, NS_PER_S,
                                    NS_PER_MS,       NS_PER_US,     1};
    char *end;
    double count = (double)strtoull(text, &end, 10);
    const char *letter = end > text && *end != '\0' ? strchr(letters, *end) : NULL;
    return letter != NULL ? now_ns() + duration_ns(count, units[letter - letters]) : 0;
}

void read_header(grpc_call *call, const char *name, const char *value) {
    if (strcmp(name, ":path") == 0) {
        call->method = find_method(value);
    } else if (strcmp(name, "content-type") == 0) {
        call->is_grpc = strncmp(value, "application/grpc", strlen("application/grpc")) == 0;
    } else if (strcmp(name, "authorization") == 0) {
        call->is_authorised = check_token(&service_of(call)->token, value);
    } else if (strcmp(name, "grpc-timeout") == 0) {
        call->deadline = read_deadline(value);
    } else if (strcmp(name, "grpc-encoding") == 0) {
        call->has_unknown_coding = !read_coding(value, &call->compression);
        call->compression = call->has_unknown_coding ? CODING_NONE : call->compression;
    }
}

static bool admit(const grpc_call *call) {
    const service *shared = service_of(call);
    bool is_health = call->method != NULL && call->method->is_health;
    TRY(call->is_grpc || reject("this port serves gRPC: expected the type application/grpc"));
    TRY(is_health || call->is_authorised || check_token(&shared->token, NULL));
    TRY(call->method != NULL || reject_as(PROBLEM_WRONG_METHOD, "Snug has no such method"));
    TRY(!call->has_unknown_coding ||
        reject_as(PROBLEM_WRONG_ENCODING, "grpc-encoding must be gzip, deflate or identity"));
    return is_health || check_admission(shared, call->connection->peer);
}

/* The one message of a call that is no stream is awaited from the start. */
void begin_call(grpc_call *call) {
    if (!admit(call) || (!call->method->is_stream && add_exchange(call) == NULL)) {
        end_call_with_problem(call);
    }
}

/* ---- Answering a message ---- */

static bool is_abandoned(const void *call) {
    return ((const grpc_call *)call)->is_abandoned;
}

/* Needs no lock. After a failure, only a stream has an answer to give. */
static bool make_answer(grpc_exchange *exchange) {
    grpc_message *message = &exchange->message;
    pool_swap_held(message->bytes.capacity);
    bool is_answered = answer_message(message, &exchange->answer);
    if (!is_answered && message->method->is_stream) {
        if (latest_problem()->kind == PROBLEM_INTERNAL) {
            log_line("%s", latest_problem()->cause);
        }
        is_answered = answer_with_problem(message, &exchange->answer);
    }
    if (!message->method->is_watched) {
        buffer_release(&message->bytes);
    }
    return is_answered;
}

static void settle(grpc_exchange *exchange, bool is_answered) {
    grpc_call *call = exchange->call;
    exchange->state = EXCHANGE_ANSWERED;
    exchange->since = now_ns();
    if (call->is_abandoned) {
        remove_exchange(exchange);
    } else if (!is_answered) {
        remove_exchange(exchange);
        end_call_with_problem(call);
    } else {
        advance_response(call);
    }
}

static void work_on(worker_task *task) {
    grpc_exchange *exchange = (grpc_exchange *)task;
    grpc_call *call = exchange->call;
    grpc_connection *connection = call->connection;
    bool is_answered = !call->is_abandoned && make_answer(exchange);
    pthread_mutex_lock(&connection->lock);
    settle(exchange, is_answered);
    if (call->is_closed && call->first == NULL) {
        free_call(call);
    }
    pump_connection(connection, true);
    if (--connection->running == 0) {
        pthread_cond_signal(&connection->has_no_work);
    }
    pthread_mutex_unlock(&connection->lock);
}

/* Sends the answer to the watched message, unless it is the one that was sent last. */
static void answer_watcher(grpc_exchange *exchange) {
    grpc_call *call = exchange->call;
    bool is_answered = make_answer(exchange);
    buffer_release(&call->watched_message);
    call->watched_message = exchange->message.bytes;
    exchange->message.bytes = (buffer){0};
    const buffer *text = &exchange->answer.text;
    int status = is_answered ? (unsigned char)text->data[text->size - 1] : 0;
    if (is_answered && status == call->watched_answer) {
        remove_exchange(exchange);
    } else {
        call->watched_answer = status;
        settle(exchange, is_answered);
    }
}

static bool hand_to_worker(grpc_exchange *exchange) {
    grpc_connection *connection = exchange->call->connection;
    grpc_server *server = connection->server;
    int most = server->workers.most_threads;
    exchange->is_counted = true;
    TRY(++server->messages <= most ||
        reject_as(PROBLEM_UNAVAILABLE,
                  "the server is overloaded: it has the %d requests of --max-connections", most));
    exchange->task.run = work_on;
    TRY(submit_task(&server->workers, &exchange->task));
    connection->running++;
    return true;
}

/* A stream answers a message that it refuses, and goes on. */
static bool refuse(grpc_exchange *exchange) {
    exchange->is_refused = true;
    bool is_answered = exchange->call->method->is_stream &&
                       answer_with_problem(&exchange->message, &exchange->answer);
    buffer_release(&exchange->message.bytes);
    return is_answered;
}

static void dispatch(grpc_exchange *exchange) {
    grpc_call *call = exchange->call;
    const grpc_method *method = call->method;
    exchange->state = EXCHANGE_RUNNING;
    if (method->is_watched) {
        answer_watcher(exchange);
    } else if (exchange->is_refused || method->is_health) {
        settle(exchange, exchange->is_refused || make_answer(exchange));
    } else if (!hand_to_worker(exchange)) {
        settle(exchange, refuse(exchange));
    }
    if (!method->is_stream && !method->is_watched) {
        end_call(call, GRPC_OK, "");
    }
}

/* ---- Receiving ---- */

static grpc_message message_for(grpc_call *call) {
    return (grpc_message){
        call->method, &service_of(call)->models, {is_abandoned, call}, .deadline = call->deadline};
}

/* Acts on a message's prefix. */
static bool begin_message(grpc_exchange *exchange) {
    grpc_call *call = exchange->call;
    uint32_t length;
    memcpy(&length, exchange->prefix + 1, sizeof length);
    exchange->length = ntohl(length);
    exchange->message = message_for(call);
    TRY(exchange->prefix[0] == 0 || call->compression != CODING_NONE ||
        reject("a message is compressed, but the call has no grpc-encoding"));
    exchange->message.compression = exchange->prefix[0] != 0 ? call->compression : CODING_NONE;
    size_t most = service_of(call)->models.host.options->max_body;
    TRY(!call->method->is_health || exchange->length <= MAX_HEALTH_MESSAGE ||
        reject_as(PROBLEM_TOO_LARGE, "a health check has over %zu bytes", MAX_HEALTH_MESSAGE));
    pool_swap_held(0);
    return ((exchange->length <= most ||
             reject_as(PROBLEM_TOO_LARGE, "the message has more than the %zu bytes of --max-body",
                       most)) &&
            buffer_reserve(&exchange->message.bytes, exchange->length)) ||
           refuse(exchange);
}

static span take_at_most(span *rest, size_t most) {
    span taken = {rest->start, rest->size < most ? rest->size : most};
    *rest = (span){rest->start + taken.size, rest->size - taken.size};
    return taken;
}

static bool fill_message(grpc_exchange *exchange, span *rest) {
    if (exchange->received < MESSAGE_PREFIX_BYTES) {
        span part = take_at_most(rest, MESSAGE_PREFIX_BYTES - exchange->received);
        memcpy(exchange->prefix + exchange->received, part.start, part.size);
        exchange->received += part.size;
        if (exchange->received < MESSAGE_PREFIX_BYTES) {
            return true;
        }
        TRY(begin_message(exchange));
    }
    size_t whole = MESSAGE_PREFIX_BYTES + exchange->length;
    span part = take_at_most(rest, whole - exchange->received);
    if (!exchange->is_refused) {
        buffer_add(&exchange->message.bytes, part.start, part.size);
    }
    exchange->received += part.size;
    if (exchange->received == whole) {
        dispatch(exchange);
    }
    return true;
}

static bool is_arriving(const grpc_call *call) {
    return call->first != NULL && call->last->state == EXCHANGE_ARRIVING;
}

static bool begin_exchange(grpc_call *call) {
    TRY(call->method->is_stream || reject("this method takes one message"));
    return check_admission(service_of(call), call->connection->peer) && add_exchange(call) != NULL;
}

/* Returns how many of the bytes the call could take now. */
static size_t take_in(grpc_call *call, span bytes) {
    span rest = bytes;
    while (rest.size > 0 && !call->is_ending &&
           (is_arriving(call) || call->exchange_count < MOST_EXCHANGES)) {
        if ((!is_arriving(call) && !begin_exchange(call)) || !fill_message(call->last, &rest)) {
            end_call_with_problem(call);
        }
    }
    size_t used = call->is_ending ? bytes.size : bytes.size - rest.size;
    nghttp2_session_consume_stream(call->connection->session, call->stream, used);
    return used;
}

void receive_bytes(grpc_call *call, span bytes) {
    size_t used = call->backlog.size == 0 ? take_in(call, bytes) : 0;
    if (used == bytes.size) {
        return;
    }
    /* Once half of it has been read, moving the rest costs no more than reading that did. */
    buffer *backlog = &call->backlog;
    if (call->backlog_used > backlog->size / 2) {
        backlog->size -= call->backlog_used;
        memmove(backlog->data, backlog->data + call->backlog_used, backlog->size);
        call->backlog_used = 0;
    }
    buffer_add(backlog, bytes.start + used, bytes.size - used);
    if (backlog->failed) {
        end_call_with_problem(call);
    }
}

void resume_input(grpc_call *call) {
    /* Taking bytes in may end the call, which releases its backlog. */
    buffer backlog = call->backlog;
    call->backlog = (buffer){0};
    if (backlog.size > 0) {
        size_t used = call->backlog_used;
        call->backlog_used += take_in(call, (span){backlog.data + used, backlog.size - used});
        if (call->backlog_used < backlog.size) {
            call->backlog = backlog;
            return;
        }
        call->backlog_used = 0;
    }
    buffer_release(&backlog);
    if (!call->has_all_input || call->is_ending) {
        return;
    }
    if (is_arriving(call)) {
        end_call(call, GRPC_INVALID_ARGUMENT, "the call ended before its message was complete");
    } else if (!call->method->is_watched) {
        end_call(call, GRPC_OK, "");
    }
}

/* ---- Time ---- */

static void renew_watched_answer(grpc_call *call) {
    grpc_exchange *exchange = add_exchange(call);
    if (exchange != NULL) {
        exchange->state = EXCHANGE_RUNNING;
        exchange->message = message_for(call);
        exchange->message.bytes = call->watched_message;
        call->watched_message = (buffer){0};
        answer_watcher(exchange);
    }
}

void check_call(grpc_call *call, int64_t now) {
    const service *shared = service_of(call);
    const grpc_exchange *first = call->first;
    if (call->is_abandoned || call->has_ended || call->method == NULL) {
        return;
    }
    if (call->deadline > 0 && now > call->deadline) {
        abort_call(call, GRPC_DEADLINE_EXCEEDED, "the call's deadline has passed");
    } else if (first != NULL && first->state == EXCHANGE_ANSWERED &&
               now > first->since + time_allowed(&shared->peers, reply_size(&first->answer))) {
        abort_call(call, GRPC_DEADLINE_EXCEEDED,
                   "the client read no answer within --client-timeout");
    } else if (is_arriving(call) &&
               now > call->last->since + time_allowed(&shared->peers, call->last->received)) {
        end_call(call, GRPC_DEADLINE_EXCEEDED,
                 "the client's message did not arrive within --client-timeout");
    } else if (call->watched_answer != 0 && first == NULL && !call->is_ending) {
        renew_watched_answer(call);
    }
    if (shared->models.host.draining && !call->is_ending && !is_arriving(call)) {
        end_call(call, GRPC_UNAVAILABLE, "the server is shutting down");
    }
}
