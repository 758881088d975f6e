/* Deadlines and cancellation. */
#include "base/ticket.h"

#include "base/memory.h"
#include "base/thread.h"

#define CANCEL_CHECK_MICROSECONDS 20000

/* Some thirty years, so that a deadline cannot overflow. */
#define LONGEST_TIMEOUT 1e9

/* Bits of a ticket's state. */
enum {
    ACTIVE = 1,
    LAUNCHED = 2,
    CANCELLED = 4,
};

void sn_ticket_begin(sn_ticket *ticket) {
    int64_t now = sn_now_microseconds();
    ticket->deadline =
        ticket->timeout > 0 ? now + (int64_t)(SN_MIN(ticket->timeout, LONGEST_TIMEOUT) * 1e6) : 0;
    ticket->next_check = now + CANCEL_CHECK_MICROSECONDS;
    ticket->waited = 0;
    ticket->state = ACTIVE;
}

bool sn_ticket_cancel(sn_ticket *ticket) {
    /* sn_ticket_begin clears the bit, so it does not reach a later request. */
    return (atomic_fetch_or(&ticket->state, CANCELLED) & (ACTIVE | LAUNCHED)) == ACTIVE;
}

bool sn_ticket_is_stopped(const sn_ticket *ticket) {
    return (ticket->state & CANCELLED) != 0 ||
           (ticket->deadline != 0 && sn_now_microseconds() >= ticket->deadline);
}

snug_status sn_ticket_check(const sn_ticket *ticket, const char *when) {
    if (!sn_ticket_is_stopped(ticket)) {
        return SNUG_OK;
    }
    if ((ticket->state & CANCELLED) != 0) {
        return sn_fail(SNUG_CANCELLED, "the request was cancelled %s", when);
    }
    return sn_fail(SNUG_DEADLINE_EXCEEDED, "the request's timeout of %g s ran out %s",
                   ticket->timeout, when);
}

void sn_ticket_poll(sn_ticket *ticket) {
    if (ticket->cancel_check == NULL || sn_now_microseconds() < ticket->next_check ||
        (ticket->state & CANCELLED) != 0) {
        return;
    }
    if (ticket->cancel_check(ticket->cancel_check_user)) {
        sn_ticket_cancel(ticket);
    }
    ticket->next_check = sn_now_microseconds() + CANCEL_CHECK_MICROSECONDS;
}

int64_t sn_ticket_sleep_limit(const sn_ticket *ticket) {
    int64_t until = ticket->cancel_check != NULL ? ticket->next_check : INT64_MAX;
    until = ticket->deadline != 0 ? SN_MIN(until, ticket->deadline) : until;
    if (until == INT64_MAX) {
        return INT64_MAX;
    }
    int64_t left = until - sn_now_microseconds();
    return SN_MAX(left, 0);
}

snug_status sn_ticket_launch(sn_ticket *ticket) {
    sn_ticket_poll(ticket);
    /* Set before the check, so that a cancellation which misses the check does not claim to have
     * come in time. */
    bool had_launched = (atomic_fetch_or(&ticket->state, LAUNCHED) & LAUNCHED) != 0;
    return sn_ticket_check(ticket, had_launched ? "between two segments" : "before it started");
}

void sn_ticket_end(sn_ticket *ticket) {
    ticket->state = 0;
}
