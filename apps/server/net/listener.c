/* Binds the socket, and accepts connections within the limits on them and on descriptors. */
#include "net/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/clock.h"

/* How long a connection that was cut off is given to close. */
#define PAUSE_NS NS_PER_MS

/* With nobody to cut off, only time can help. */
#define LONG_PAUSE_NS (50 * NS_PER_MS)

static int listen_at(const struct addrinfo *address) {
    int on = 1;
    int bound = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bound >= 0 && setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(bound, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(bound, address->ai_addr, address->ai_addrlen) == 0 && listen(bound, SOMAXCONN) == 0) {
        return bound;
    }
    record_problem(PROBLEM_UNAVAILABLE, "%m");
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

static void write_address(listener *self) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char number[NI_MAXSERV] = "";
    if (getsockname(self->socket, (struct sockaddr *)&address, &size) == 0) {
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, number, sizeof number,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    }
    snprintf(self->address, sizeof self->address, strchr(host, ':') != NULL ? "[%s]:%s" : "%s:%s",
             host, number);
}

/* A connection that waits to be accepted may be a health probe, so it must not be left there. */
static void make_room(clients *peers, bool lacks_descriptors) {
    struct timespec pause =
        as_timespec(evict_client(peers, lacks_descriptors) ? PAUSE_NS : LONG_PAUSE_NS);
    nanosleep(&pause, NULL);
}

static void accept_one(listener *self) {
    clients *peers = &self->shared->peers;
    if (peers->count >= peers->limit + peers->surplus_limit) {
        make_room(peers, false);
        return;
    }
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int socket =
        accept4(self->socket, (struct sockaddr *)&address, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0) {
        self->adopt(self, socket, (struct sockaddr *)&address, size);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        make_room(peers, true);
    }
}

static void *accept_all(void *user) {
    listener *self = user;
    while (!self->stops) {
        if (poll(&(struct pollfd){.fd = self->socket, .events = POLLIN}, 1, -1) > 0) {
            accept_one(self);
        }
    }
    return NULL;
}

bool start_listener(listener *self, const char *host, const char *number) {
    self->socket = -1;
    TRY(open_socket(host, number, &self->socket) ||
        reject("cannot listen on %s port %s: %s", host, number, latest_problem()->cause));
    write_address(self);
    self->is_running = pthread_create(&self->thread, NULL, accept_all, self) == 0;
    if (!self->is_running) {
        close(self->socket);
    }
    return self->is_running || reject("cannot start a thread");
}

void stop_listener(listener *self) {
    if (self->is_running) {
        self->is_running = false;
        self->stops = true;
        shutdown(self->socket, SHUT_RDWR);
        pthread_join(self->thread, NULL);
        close(self->socket);
    }
}
