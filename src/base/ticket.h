/* A request's ticket: its rank among other requests, its deadline, and whether it was cancelled.
 *
 * Whatever makes a request wait looks at its ticket. The ticket belongs to the thread that runs the
 * request, except that any thread may call sn_ticket_cancel. */
#pragma once

#include <stdatomic.h>

#include "base/status.h"

/* A request is large if it is expected to keep the device for at least this many seconds. Waiting
 * for a shorter one costs less than making way. */
#define SN_LARGE_COST 1e-3

/* A request overtakes a large one that costs this many times as much. */
#define SN_OVERTAKING_RATIO 4

typedef struct sn_rank {
    int32_t priority; /* the caller's; higher goes first */
    double cost;      /* estimated seconds on the device */
} sn_rank;

static inline bool sn_outranks(sn_rank first, sn_rank second) {
    if (first.priority != second.priority) {
        return first.priority > second.priority;
    }
    return second.cost >= SN_LARGE_COST && second.cost >= SN_OVERTAKING_RATIO * first.cost;
}

/* Times are microseconds on sn_now_microseconds' clock. Zero is a ticket that is not in use. */
typedef struct sn_ticket {
    /* The caller's settings. */
    sn_rank rank;
    double timeout; /* in seconds; 0 for none */
    snug_cancel_check cancel_check;
    void *cancel_check_user;

    atomic_int state;
    int64_t deadline;   /* 0 for none */
    int64_t next_check; /* of cancel_check */
    int64_t waited;
} sn_ticket;

/* Begins a request: the timeout counts from now, and sn_ticket_cancel takes effect. */
void sn_ticket_begin(sn_ticket *ticket);

/* True if the request had launched nothing, and now never will. */
bool sn_ticket_cancel(sn_ticket *ticket);

/* SNUG_CANCELLED or SNUG_DEADLINE_EXCEEDED if the request is to stop. `when` continues the message,
 * as in "while it waited for memory". May be called under a lock. */
SNUG_MUST_CHECK snug_status sn_ticket_check(const sn_ticket *ticket, const char *when);

/* The same without a message. */
bool sn_ticket_is_stopped(const sn_ticket *ticket);

/* Asks the caller's cancel_check, if it is time to. No lock may be held. */
void sn_ticket_poll(sn_ticket *ticket);

/* How long the request may sleep before it must poll or check again; INT64_MAX for any time. */
int64_t sn_ticket_sleep_limit(const sn_ticket *ticket);

/* Call before each segment's launches. Polls and checks, and notes that the device has work. */
SNUG_MUST_CHECK snug_status sn_ticket_launch(sn_ticket *ticket);

void sn_ticket_end(sn_ticket *ticket);
