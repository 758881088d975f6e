/* Binds the socket and configures the daemon. */
#include "http/listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "http/exchange.h"

/* Half of it is the read buffer. More saves system calls, but is cleared after every request. */
#define CONNECTION_MEMORY ((size_t)512 << 10)

/* Connections accepted beyond the limit, to be told so. */
#define SURPLUS_CONNECTIONS 64

/* A load compiles on its connection's thread. */
#define STACK_BYTES ((size_t)8 << 20)

static int listen_at(const struct addrinfo *address) {
    int on = 1;
    int bound = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bound >= 0 && setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(bound, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(bound, address->ai_addr, address->ai_addrlen) == 0 && listen(bound, SOMAXCONN) == 0) {
        return bound;
    }
    record_problem(HTTP_UNAVAILABLE, "%m");
    if (bound >= 0) {
        close(bound);
    }
    return -1;
}

static bool open_socket(const char *host, const char *number, int *bound) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(host, number, &hints, &found);
    TRY(status == 0 || reject("%s", gai_strerror(status)));
    for (const struct addrinfo *next = found; next != NULL && *bound < 0; next = next->ai_next) {
        *bound = listen_at(next);
    }
    freeaddrinfo(found);
    return *bound >= 0;
}

static void write_url(listener *self, int bound) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char number[NI_MAXSERV] = "";
    if (getsockname(bound, (struct sockaddr *)&address, &size) == 0) {
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, number, sizeof number,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    }
    snprintf(self->url, sizeof self->url,
             strchr(host, ':') != NULL ? "http://[%s]:%s" : "http://%s:%s", host, number);
}

static void note_connection(void *user, struct MHD_Connection *connection, void **peer,
                            enum MHD_ConnectionNotificationCode event) {
    service *shared = user;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        int socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *peer = add_client(&shared->peers, socket);
    } else {
        remove_client(&shared->peers, *peer);
    }
}

/* Routes decode each segment apart, so that "%2F" and "%00" cannot change a path's structure. */
static size_t leave_encoded(void *user, struct MHD_Connection *connection, char *text) {
    (void)user;
    (void)connection;
    return strlen(text);
}

bool start_listener(listener *self, const char *host, const char *number) {
    self->socket = -1;
    int bound = -1;
    TRY(open_socket(host, number, &bound) ||
        reject("cannot listen on %s port %s: %s", host, number, latest_problem()->cause));
    write_url(self, bound);
    const clients *peers = &self->shared->peers;
    struct MHD_OptionItem settings[] = {
        {MHD_OPTION_LISTEN_SOCKET, bound, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)peers->limit + SURPLUS_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, peers->timeout_ns / NS_PER_S + 1, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)note_connection, self->shared},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)end_exchange, self},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)leave_encoded, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    self->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        advance_exchange, self, MHD_OPTION_ARRAY, settings, MHD_OPTION_END);
    return self->daemon != NULL || reject("cannot serve %s: %m", self->url);
}

void stop_accepting(listener *self) {
    if (self->daemon != NULL && (self->socket = MHD_quiesce_daemon(self->daemon)) >= 0) {
        shutdown(self->socket, SHUT_RDWR);
    }
}

void stop_listener(listener *self) {
    if (self->daemon != NULL) {
        MHD_stop_daemon(self->daemon);
        if (self->socket >= 0) {
            close(self->socket);
        }
    }
}
