/* The budget: the one door through which device memory and lanes are taken.
 *
 * A claim gets all that it asks for at once, or holds nothing while it waits, and claims wait in
 * order of arrival. So none deadlocks or starves. The exception is a request that needs more
 * between two segments. One such holder at a time may wait, at the front of the queue, where all
 * that it waits for is running; any other is declined, and must let go of what it has. */
#pragma once

#include "runtime/memory/pool.h"

typedef enum sn_patience {
    SN_WAITS,
    SN_RECLAIMS,  /* may take what is idle, but is declined if it would have to wait */
    SN_TAKES_FREE /* is declined unless there is room as things stand */
} sn_patience;

typedef struct sn_claim {
    sn_residency *weights; /* or NULL */
    bool needs_lane;
    size_t scratch; /* in the lane, in whole pages */
    bool enqueued;
    snug_stream stream; /* if enqueued */
    size_t loose;       /* bytes outside lanes and weights */
    sn_account loose_account;
    sn_patience patience;
    size_t ceiling; /* on the pool's total: its limit, until the device refuses */

    bool is_holder;
    size_t holding; /* a holder's bytes, but for those of `lane` */

    /* Results. A holder that is to grow its lane sets `lane` beforehand. */
    sn_lane *lane;
    bool granted;
    bool lane_busy; /* earlier work may still use the lane */
    bool restores;  /* the claimant must bring the weights in */
    bool waited;
    size_t added; /* bytes that the claimant must now bring into being */
    size_t total; /* the pool's, with those */

    struct sn_claim *next;
} sn_claim;

/* A granted claim owns its lane, uses its weights, and is counted in the accounts. One that could
 * not fit even alone fails with SNUG_OUT_OF_MEMORY and the figures. */
SNUG_MUST_CHECK snug_status sn_budget_claim(sn_pool *pool, sn_claim *claim);

/* Call after undoing a granted claim that failed with `status`. True if the device was full, in
 * which case the claim is ready to be made again, and will free more this time. */
bool sn_budget_retry(sn_claim *claim, snug_status status);

/* For a failure outside any claim: the driver also takes memory, as when it loads a kernel. True
 * if the device was full and something idle has been freed, so that trying again may work. */
bool sn_budget_relieve(sn_pool *pool, snug_status status);
