/* Open connections and their deadlines. libmicrohttpd times out only a silent client, so one that
 * trickles is cut off from here. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "support/problem.h"

typedef struct client {
    int socket;
    bool is_surplus;      /* came beyond the limit on connections */
    bool is_evicted;      /* under the set's lock */
    atomic_int exchanges; /* its requests in progress */
    atomic_int_fast64_t deadline;
    struct client *next;
    struct client **link;
} client;

typedef struct clients {
    int limit;
    int surplus_limit; /* connections accepted beyond the limit, for probes or to be refused */
    int64_t timeout_ns;
    atomic_int count;
    pthread_mutex_t lock;
    client *first;
} clients;

/* Lowers the limit where the process may open too few descriptors for it. */
void open_clients(clients *set, int limit, int64_t timeout_ns);

/* NULL if memory ran out. Remove a client before its socket closes. */
client *add_client(clients *set, int socket);
void remove_client(clients *set, client *gone);

/* The timeout, and the time that `bytes` take at the slowest rate allowed. */
int64_t time_allowed(const clients *set, size_t bytes);

/* Allows that from `start`. */
void set_deadline(const clients *set, client *peer, int64_t start, size_t bytes);
void lift_deadline(client *peer);

/* Whether a client has closed its side of the connection. */
bool has_hung_up(const void *peer);

void cut_off_late_clients(clients *set);

/* Cuts off the oldest surplus client or, failing that and if `or_idle`, the oldest that has no
 * request in progress. False if there is none. */
bool evict_client(clients *set, bool or_idle);

/* Reads and drops what a refused client is still sending, for a short while. Closing on unread
 * bytes resets the connection, and the client would never see why it was refused. */
void linger(const client *peer);
