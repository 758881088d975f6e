/* A claim: what one request asks of the budget (budget.h), and what it was given. */
#pragma once

#include "runtime/memory/pool.h"

typedef enum sn_patience {
    SN_WAITS,
    SN_RECLAIMS,  /* may take idle scratch but no weights, and never waits */
    SN_TAKES_FREE /* is declined unless there is room as things stand */
} sn_patience;

typedef struct sn_claim {
    sn_residency *weights; /* or NULL */
    size_t scratch;        /* in the lane, in whole pages */
    bool needs_lane;
    bool enqueued;
    snug_stream stream; /* if enqueued */
    size_t loose;       /* bytes outside lanes and weights */
    sn_account loose_account;
    sn_patience patience;
    size_t ceiling; /* on the pool's total: its limit, until the device refuses */

    sn_ticket *ticket; /* or NULL */
    sn_rank rank;

    bool is_holder;
    const sn_residency *using; /* a holder's weights */
    size_t holding;            /* a holder's other bytes, but for those of `lane` */

    /* Results. A holder that is to grow its lane sets `lane` beforehand. */
    sn_lane *lane;
    sn_stream_kind stream_kind;
    bool granted;
    bool lane_busy; /* earlier work may still use the lane */
    bool restores;  /* the claimant must bring the weights in */
    bool waited;
    bool waited_for_memory; /* and not just for a lane */
    size_t added;           /* bytes that the claimant must now bring into being */
    size_t total;           /* the pool's, with those */

    /* Guarded by the pool's lock while the claim is in the queue. */
    struct sn_claim *next;
    bool lacks_room; /* in its latest turn, though it had a lane */
    bool is_making_room;
    double overtaken_by; /* the cost of the claims that it has let by */
} sn_claim;
