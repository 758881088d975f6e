/* Configures libmicrohttpd, and hands it the listener's connections. */
#include "http/daemon.h"

#include <limits.h>
#include <string.h>

#include "http/exchange.h"
#include "support/clock.h"

/* Half of it is the read buffer. More saves system calls, but is cleared after every request. */
#define CONNECTION_MEMORY ((size_t)512 << 10)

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

/* libmicrohttpd closes a socket that it cannot take. */
static void adopt(listener *self, int socket, const struct sockaddr *address, socklen_t size) {
    MHD_add_connection(((http_server *)self)->daemon, socket, address, size);
}

bool start_http(http_server *self, service *shared, const char *host, const char *number) {
    struct MHD_OptionItem settings[] = {
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_THREAD_STACK_SIZE, REQUEST_STACK_BYTES, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, INT_MAX, NULL}, /* the listener keeps to the real one */
        {MHD_OPTION_CONNECTION_TIMEOUT, shared->peers.timeout_ns / NS_PER_S + 1, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)note_connection, shared},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)end_exchange, self},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)leave_encoded, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    self->port = (listener){.shared = shared, .adopt = adopt};
    self->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                                        MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET,
                                    0, NULL, NULL, advance_exchange, self, MHD_OPTION_ARRAY,
                                    settings, MHD_OPTION_END);
    TRY(self->daemon != NULL || reject("cannot serve HTTP: %m"));
    return start_listener(&self->port, host, number);
}

void stop_http(http_server *self) {
    stop_listener(&self->port);
    if (self->daemon != NULL) {
        MHD_stop_daemon(self->daemon);
    }
}
