/* Moves bytes between a socket and nghttp2, and keeps a connection's time. */
#include "grpc/connection.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/memory.h"

#define MAX_STREAMS 256

/* Wide, so that a picture's tensor arrives without waiting for updates. */
#define STREAM_WINDOW (8 << 20)
#define CONNECTION_WINDOW (64 << 20)
#define LARGEST_FRAME (1 << 20)
#define LARGEST_HEADERS (16 << 10)

#define READ_BYTES ((size_t)256 << 10)

/* With one more frame, the output stays among the blocks that the host's pool never refuses. */
#define SEND_BYTES ((size_t)24 << 10)

#define TICK_MS 100
#define FAREWELL_NS NS_PER_S

/* ---- nghttp2's callbacks ---- */

static bool opens_request(const nghttp2_frame *frame) {
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame) {
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    if (!opens_request(frame)) {
        return 0;
    }
    grpc_call *call = open_call(user, frame->hd.stream_id);
    nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, call);
    return call != NULL ? 0 : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *user) {
    (void)name_size, (void)value_size, (void)flags, (void)user;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (call != NULL && opens_request(frame)) {
        read_header(call, (const char *)name, (const char *)value);
    }
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    (void)user;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (call != NULL && opens_request(frame)) {
        begin_call(call);
    }
    if (call != NULL && ends_stream(frame)) {
        call->has_all_input = true;
    }
    return 0;
}

/* Only a stream's own window holds its client back, so that one full stream blocks no other. */
static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t size, void *user) {
    (void)flags, (void)user;
    nghttp2_session_consume_connection(session, size);
    grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call != NULL) {
        receive_bytes(call, (span){(const char *)bytes, size});
    }
    return 0;
}

/* A client that has its status need send no more. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    (void)user;
    int32_t stream = frame->hd.stream_id;
    if (ends_stream(frame) && nghttp2_session_get_stream_remote_close(session, stream) == 0) {
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_NO_ERROR);
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
    (void)code, (void)user;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call != NULL) {
        nghttp2_session_set_stream_user_data(session, stream, NULL);
        close_call(call);
    }
    return 0;
}

static bool create_session(grpc_connection *self, nghttp2_session_callbacks *callbacks,
                           nghttp2_option *options) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LARGEST_HEADERS},
    };
    return nghttp2_session_server_new2(&self->session, callbacks, self, options) == 0 &&
           nghttp2_submit_settings(self->session, NGHTTP2_FLAG_NONE, settings,
                                   COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(self->session, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW) == 0;
}

static bool open_session(grpc_connection *self) {
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool is_open = nghttp2_session_callbacks_new(&callbacks) == 0 &&
                   nghttp2_option_new(&options) == 0 && create_session(self, callbacks, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return is_open;
}

/* ---- Sending ---- */

static bool has_unsent_output(const grpc_connection *self) {
    return self->sent < self->output.size;
}

/* Gathers frames, so that a small answer leaves with its headers and trailers in one send. */
static void refill_output(grpc_connection *self) {
    self->output.size = self->sent = 0;
    for (grpc_call *call = self->calls; call != NULL; call = call->next) {
        resume_input(call);
    }
    for (ssize_t size = 1; size > 0 && self->output.size < SEND_BYTES;) {
        const uint8_t *frame;
        size = nghttp2_session_mem_send(self->session, &frame);
        buffer_add(&self->output, frame, size > 0 ? (size_t)size : 0);
        self->is_broken |= size < 0 || self->output.failed;
    }
}

void pump_connection(grpc_connection *self, bool wakes) {
    while (self->session != NULL && !self->is_broken) {
        if (!has_unsent_output(self)) {
            refill_output(self);
        }
        if (!has_unsent_output(self)) {
            break;
        }
        ssize_t count = send(self->socket, self->output.data + self->sent,
                             self->output.size - self->sent, MSG_NOSIGNAL);
        if (count < 0) {
            self->is_broken |= errno != EAGAIN && errno != EINTR;
            self->blocked_since = self->blocked_since > 0 ? self->blocked_since : now_ns();
            break;
        }
        self->sent += (size_t)count;
        self->blocked_since = 0;
    }
    if (wakes && self->session != NULL && (self->is_broken || has_unsent_output(self))) {
        eventfd_write(self->wake, 1);
    }
}

/* ---- The connection's thread ---- */

static void say_goodbye(grpc_connection *self) {
    if (!self->is_leaving) {
        self->is_leaving = true;
        nghttp2_submit_goaway(self->session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(self->session),
                              NGHTTP2_NO_ERROR, NULL, 0);
    }
}

/* A stream may rest for as long as it likes, but only while its client answers pings. */
static void keep_time(grpc_connection *self, int64_t now) {
    const service *shared = self->server->port.shared;
    int64_t timeout = shared->peers.timeout_ns;
    for (grpc_call *call = self->calls; call != NULL; call = call->next) {
        check_call(call, now);
    }
    if (shared->models.host.draining || (self->calls == NULL && now > self->last_call + timeout)) {
        say_goodbye(self);
    }
    if (self->calls != NULL && self->pinged == 0 && now > self->last_receipt + timeout) {
        self->pinged = now;
        nghttp2_submit_ping(self->session, NGHTTP2_FLAG_NONE, NULL);
    }
    bool is_silent = self->pinged > 0 && now > self->pinged + timeout && self->running == 0;
    self->is_broken |=
        is_silent || (self->blocked_since > 0 && now > self->blocked_since + timeout);
}

/* Waits for the socket or a worker without the lock. Gives the bytes that came, or -1 at the end.
 */
static ssize_t await_input(grpc_connection *self, uint8_t *input) {
    struct pollfd events[] = {
        {.fd = self->socket, .events = (short)(POLLIN | (has_unsent_output(self) ? POLLOUT : 0))},
        {.fd = self->wake, .events = POLLIN},
    };
    pthread_mutex_unlock(&self->lock);
    ssize_t size = 0;
    poll(events, COUNT_OF(events), TICK_MS);
    if ((events[0].revents & ~POLLOUT) != 0) {
        size = recv(self->socket, input, READ_BYTES, 0);
        size = size > 0 ? size : size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    }
    if (events[1].revents != 0) {
        eventfd_t count;
        eventfd_read(self->wake, &count);
    }
    pthread_mutex_lock(&self->lock);
    return size;
}

static bool has_business(const grpc_connection *self) {
    return !self->is_broken &&
           (has_unsent_output(self) || nghttp2_session_want_read(self->session) ||
            nghttp2_session_want_write(self->session));
}

/* Locked. */
static void converse(grpc_connection *self, uint8_t *input) {
    int64_t checked = self->last_call = self->last_receipt = now_ns();
    int64_t stopped = INT64_MAX - FAREWELL_NS;
    for (pump_connection(self, false); has_business(self); pump_connection(self, false)) {
        ssize_t size = await_input(self, input);
        int64_t now = now_ns();
        if (size > 0) {
            self->last_receipt = now;
            self->pinged = 0;
            size = nghttp2_session_mem_recv(self->session, input, (size_t)size);
        }
        stopped = self->server->stops && now < stopped ? now : stopped;
        self->is_broken |= size < 0 || now > stopped + FAREWELL_NS;
        if (now - checked >= TICK_MS * NS_PER_MS) {
            keep_time(self, now);
            checked = now;
        }
    }
}

static void free_connection(grpc_connection *self) {
    remove_client(&self->server->port.shared->peers, self->peer);
    close(self->socket);
    if (self->wake >= 0) {
        close(self->wake);
    }
    buffer_release(&self->output);
    free(self);
}

static void serve_connection(worker_task *task) {
    grpc_connection *self = (grpc_connection *)task;
    uint8_t *input = malloc(READ_BYTES);
    pthread_mutex_lock(&self->lock);
    if (input != NULL && open_session(self)) {
        converse(self, input);
    }
    free(input);
    while (self->calls != NULL) {
        close_call(self->calls);
    }
    nghttp2_session_del(self->session);
    self->session = NULL;
    while (self->running > 0) {
        pthread_cond_wait(&self->has_no_work, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    if (!self->is_broken) {
        linger(self->peer);
    }
    free_connection(self);
}

/* ---- The server ---- */

static void adopt(listener *listening, int socket, const struct sockaddr *address, socklen_t size) {
    (void)address, (void)size;
    grpc_server *server = (grpc_server *)listening;
    clients *peers = &listening->shared->peers;
    grpc_connection *self = malloc(sizeof *self);
    if (self == NULL) {
        close(socket);
        return;
    }
    *self = (grpc_connection){.task.run = serve_connection,
                              .server = server,
                              .socket = socket,
                              .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                              .peer = add_client(peers, socket),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_no_work = PTHREAD_COND_INITIALIZER};
    if (self->peer != NULL && !self->peer->is_surplus) {
        lift_deadline(self->peer);
    }
    /* Without a descriptor for `wake`, a full socket is noticed at the next tick. */
    if (self->peer == NULL || !submit_task(&server->readers, &self->task)) {
        free_connection(self);
    }
}

bool start_grpc(grpc_server *self, service *shared, const char *host, const char *number) {
    self->port = (listener){.shared = shared, .adopt = adopt};
    open_workers(&self->readers, INT_MAX);
    open_workers(&self->workers, shared->peers.limit);
    return start_listener(&self->port, host, number);
}

void stop_grpc(grpc_server *self) {
    stop_listener(&self->port);
    self->stops = true;
    close_workers(&self->readers);
    close_workers(&self->workers);
}
