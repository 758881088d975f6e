/* A connection, its calls, and their messages. One lock for each connection guards them all. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "grpc/methods.h"
#include "grpc/server.h"

typedef enum grpc_status {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_NOT_FOUND = 5,
    GRPC_ALREADY_EXISTS = 6,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
} grpc_status;

typedef struct grpc_call grpc_call;

typedef struct grpc_connection {
    worker_task task;
    grpc_server *server;
    client *peer;
    int socket;
    int wake; /* an eventfd, for a worker that could not send everything */

    pthread_mutex_t lock;
    pthread_cond_t has_no_work;
    nghttp2_session *session; /* NULL once the connection has closed */
    grpc_call *calls;
    int running;   /* messages that workers have */
    buffer output; /* frames that nghttp2 has made */
    size_t sent;   /* of those */
    bool is_broken;
    int64_t last_call;     /* when it last had one */
    int64_t last_receipt;  /* when bytes last came */
    int64_t blocked_since; /* when the socket last took no more, or 0 */
    int64_t pinged;        /* when a ping was sent that nothing has followed, or 0 */
    bool is_leaving;       /* GOAWAY has been sent */
} grpc_connection;

typedef enum exchange_state {
    EXCHANGE_ARRIVING,
    EXCHANGE_RUNNING,
    EXCHANGE_ANSWERED,
} exchange_state;

/* One message and its answer. */
typedef struct grpc_exchange {
    worker_task task;
    grpc_call *call;
    exchange_state state;
    int64_t since; /* when it began to arrive, or its answer to leave */
    unsigned char prefix[MESSAGE_PREFIX_BYTES];
    size_t received; /* with the prefix */
    size_t length;   /* without it */
    bool is_refused; /* it has its answer already, and its bytes are dropped */
    bool is_counted; /* among the server's messages */
    grpc_message message;
    reply answer;
    size_t part; /* where sending has got to */
    size_t offset;
    struct grpc_exchange *next;
} grpc_exchange;

struct grpc_call {
    grpc_connection *connection;
    int32_t stream;
    const grpc_method *method;
    bool is_grpc; /* by its content-type */
    bool is_authorised;
    bool has_unknown_coding;
    coding compression;
    int64_t deadline; /* or 0 */

    grpc_exchange *first; /* in order of arrival, which is the order of the answers too */
    grpc_exchange *last;
    int exchange_count;
    buffer backlog; /* bytes that wait until there are fewer exchanges */
    size_t backlog_used;
    bool has_all_input;
    int watched_answer; /* the last byte of what a watched method said, or 0 */
    buffer watched_message;

    bool is_responding;       /* the headers have been submitted */
    bool is_ending;           /* it takes no more input, and has its status */
    bool has_ended;           /* the trailers, or a reset, have been submitted */
    atomic_bool is_abandoned; /* nobody wants its answers */
    bool is_closed;           /* nghttp2 has forgotten it */
    grpc_status status;
    buffer cause; /* percent-encoded */
    grpc_call *next;
};

/* ---- connection.c ---- */

/* Sends what can be sent without waiting. A thread other than the connection's own then wakes that
 * one if there is more. */
void pump_connection(grpc_connection *self, bool wakes);

/* ---- call.c: what comes in ---- */

grpc_call *open_call(grpc_connection *connection, int32_t stream);
void read_header(grpc_call *call, const char *name, const char *value);
void begin_call(grpc_call *call);
void receive_bytes(grpc_call *call, span bytes);

/* Takes in what has waited, and ends a call whose input has ended. */
void resume_input(grpc_call *call);

/* Applies deadlines and draining, and renews a watched answer. */
void check_call(grpc_call *call, int64_t now);

/* The call is freed, now or when its last worker has finished. */
void close_call(grpc_call *call);

/* ---- response.c: what goes out ---- */

/* The answers that are due still go first. */
void end_call(grpc_call *call, grpc_status status, const char *cause);
void end_call_with_problem(grpc_call *call);

/* Drops those answers too. */
void abort_call(grpc_call *call, grpc_status status, const char *cause);

/* Has nghttp2 send whatever the call now has to say. */
void advance_response(grpc_call *call);

grpc_exchange *add_exchange(grpc_call *call);
void remove_exchange(grpc_exchange *exchange);
