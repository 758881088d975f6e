/* Lists the connections, and shuts down the sockets of those that are late. */
#include "net/clients.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "core/log.h"
#include "support/clock.h"

#define SLOWEST_BYTES_PER_SECOND 65536.0
#define SURPLUS_NS (2 * NS_PER_S)
#define LINGER_NS (5 * NS_PER_S)
#define LINGER_SILENCE_MS 1000
#define SURPLUS_CONNECTIONS 64

/* Left for models' files, the cache and the GPU's driver. */
#define RESERVED_DESCRIPTORS 192

void open_clients(clients *set, int limit, int64_t timeout_ns) {
    *set = (clients){.limit = limit < INT_MAX / 2 ? limit : INT_MAX / 2,
                     .surplus_limit = SURPLUS_CONNECTIONS,
                     .timeout_ns = timeout_ns,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        files.rlim_cur >= (rlim_t)set->limit + SURPLUS_CONNECTIONS + RESERVED_DESCRIPTORS) {
        return;
    }
    int allowed = (int)files.rlim_cur;
    int room = allowed - (allowed / 2 < RESERVED_DESCRIPTORS ? allowed / 2 : RESERVED_DESCRIPTORS);
    set->surplus_limit = room / 4 < SURPLUS_CONNECTIONS ? room / 4 + 1 : SURPLUS_CONNECTIONS;
    if (room - set->surplus_limit < set->limit) {
        set->limit = room - set->surplus_limit;
        log_line("warning: the process may open only %d files (ulimit -n), so --max-connections "
                 "is %d",
                 allowed, set->limit);
    }
}

client *add_client(clients *set, int socket) {
    client *peer = calloc(1, sizeof *peer);
    if (peer == NULL) {
        return NULL;
    }
    peer->socket = socket;
    peer->is_surplus = ++set->count > set->limit;
    set_deadline(set, peer, now_ns(), 0);
    pthread_mutex_lock(&set->lock);
    peer->link = &set->first;
    peer->next = set->first;
    if (peer->next != NULL) {
        peer->next->link = &peer->next;
    }
    set->first = peer;
    pthread_mutex_unlock(&set->lock);
    return peer;
}

void remove_client(clients *set, client *gone) {
    if (gone == NULL) {
        return;
    }
    pthread_mutex_lock(&set->lock);
    *gone->link = gone->next;
    if (gone->next != NULL) {
        gone->next->link = gone->link;
    }
    pthread_mutex_unlock(&set->lock);
    set->count--;
    free(gone);
}

int64_t time_allowed(const clients *set, size_t bytes) {
    return set->timeout_ns + duration_ns((double)bytes / SLOWEST_BYTES_PER_SECOND, NS_PER_S);
}

void set_deadline(const clients *set, client *peer, int64_t start, size_t bytes) {
    peer->deadline = start + (peer->is_surplus ? SURPLUS_NS : time_allowed(set, bytes));
}

void lift_deadline(client *peer) {
    peer->deadline = INT64_MAX;
}

bool has_hung_up(const void *peer) {
    struct pollfd closed = {.fd = ((const client *)peer)->socket, .events = POLLRDHUP};
    return poll(&closed, 1, 0) > 0;
}

void cut_off_late_clients(clients *set) {
    int64_t now = now_ns();
    pthread_mutex_lock(&set->lock);
    for (client *peer = set->first; peer != NULL; peer = peer->next) {
        if (now > peer->deadline) {
            shutdown(peer->socket, SHUT_RDWR);
        }
    }
    pthread_mutex_unlock(&set->lock);
}

bool evict_client(clients *set, bool or_idle) {
    client *surplus = NULL;
    client *idle = NULL;
    pthread_mutex_lock(&set->lock);
    for (client *peer = set->first; peer != NULL; peer = peer->next) {
        surplus = peer->is_surplus && !peer->is_evicted ? peer : surplus;
        idle = or_idle && peer->exchanges == 0 && !peer->is_evicted ? peer : idle;
    }
    client *chosen = surplus != NULL ? surplus : idle;
    if (chosen != NULL) {
        chosen->is_evicted = true;
        shutdown(chosen->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&set->lock);
    return chosen != NULL;
}

void linger(const client *peer) {
    shutdown(peer->socket, SHUT_WR);
    struct pollfd readable = {.fd = peer->socket, .events = POLLIN};
    char dropped[32 << 10];
    int64_t deadline = now_ns() + LINGER_NS;
    while (now_ns() < deadline && poll(&readable, 1, LINGER_SILENCE_MS) > 0 &&
           recv(peer->socket, dropped, sizeof dropped, 0) > 0) {
    }
}
