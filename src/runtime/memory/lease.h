/* A lease: the lane, scratch and resident weights that one request runs with. */
#pragma once

#include "runtime/memory/budget.h"

typedef struct sn_lease {
    /* The holder sets these, and the rest to zero. */
    sn_pool *pool;
    sn_residency *weights;
    sn_patience patience;
    sn_ticket *ticket; /* NULL for tuning, which always runs on a plain stream */
    sn_rank rank;
    bool enqueued;
    snug_stream stream; /* the caller's if enqueued; else it becomes the lane's */
    char *given;        /* the caller's scratch, or NULL */
    size_t given_size;
    bool gives_back; /* the lane is to end no larger than it began */

    sn_lane *lane; /* NULL while nothing is held */
    sn_stream_kind stream_kind;
    char *scratch;
    size_t size;     /* in use */
    size_t borrowed; /* from the runtime's scratch allocator */
    size_t lane_size_before;
    void *parked; /* the scratch's content, while the lease has had to let go */
    bool waited;  /* for memory, and not just for a lane */
} sn_lease;

/* Takes a lane with `size` bytes of scratch, or grows to that size, keeping the content; the lane,
 * stream and address may change. A lease that may not wait can succeed and hold no lane. */
SNUG_MUST_CHECK snug_status sn_lease_fit(sn_lease *lease, size_t size);

/* How much scratch a lease could get, perhaps after waiting for other requests. */
typedef struct sn_room {
    size_t spare; /* with no weights evicted */
    size_t most;
} sn_room;

/* As things stand: only sn_lease_fit can promise it. */
sn_room sn_lease_room(const sn_lease *lease);

/* SNUG_BUFFER_TOO_SMALL, for the caller's scratch. */
snug_status sn_refuse_scratch(size_t given, size_t needed);

/* The stream for a segment's kernels, which follows the work on the lease's stream. The two differ
 * when an enqueued request is urgent or confined, since the caller's stream is neither. */
SNUG_MUST_CHECK snug_status sn_lease_branch(const sn_lease *lease, snug_stream *stream);

/* Makes the lease's stream follow that one again. Call it even if a launch failed. */
SNUG_MUST_CHECK snug_status sn_lease_join(const sn_lease *lease, snug_stream stream);

/* Makes `claim` that of the lease's holder. */
void sn_lease_describe(const sn_lease *lease, sn_claim *claim);

/* Moves the scratch to the host and lets go of everything, until the next sn_lease_fit. */
SNUG_MUST_CHECK snug_status sn_lease_park(sn_lease *lease);

/* Waits for the lease's work, and reports a fault that its kernels found. `model`, which may be
 * NULL, lets a fault name its node. */
SNUG_MUST_CHECK snug_status sn_lease_wait(sn_lease *lease, const sn_model *model);

/* Ends the lease after sn_lease_wait, or before any work. */
void sn_lease_end(sn_lease *lease);

/* Ends the lease with its work still queued. */
SNUG_MUST_CHECK snug_status sn_lease_end_queued(sn_lease *lease);

/* Ends the lease after a failure, whose message it keeps. */
void sn_lease_abandon(sn_lease *lease);

/* The lease held by this thread while it is in the caller's output allocator, else NULL. */
extern _Thread_local sn_lease *sn_lease_in_callback;
