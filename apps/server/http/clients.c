/* Lists the connections, and shuts down the sockets of those that are late. */
#include "http/clients.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"

#define SLOWEST_BYTES_PER_SECOND 65536.0
#define SURPLUS_NS (2 * NS_PER_S)
#define LINGER_NS (5 * NS_PER_S)
#define LINGER_SILENCE_MS 1000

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

void set_deadline(const clients *set, client *peer, int64_t start, size_t bytes) {
    peer->deadline = start + (peer->is_surplus ? SURPLUS_NS : set->timeout_ns) +
                     duration_ns((double)bytes / SLOWEST_BYTES_PER_SECOND, NS_PER_S);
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

void linger(const client *peer) {
    shutdown(peer->socket, SHUT_WR);
    struct pollfd readable = {.fd = peer->socket, .events = POLLIN};
    char dropped[32 << 10];
    int64_t deadline = now_ns() + LINGER_NS;
    while (now_ns() < deadline && poll(&readable, 1, LINGER_SILENCE_MS) > 0 &&
           recv(peer->socket, dropped, sizeof dropped, 0) > 0) {
    }
}
