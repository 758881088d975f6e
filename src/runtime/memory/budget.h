/* The budget: the one door through which device memory and lanes are taken.
 *
 * A claim gets all that it asks for at once, or holds nothing while it waits, and claims wait in
 * the order that schedule.h gives. So none deadlocks or starves. The exception is a request that
 * needs more between two segments. One such holder at a time may wait, at the front of the queue,
 * where all that it waits for is running; any other is declined, and must let go of what it has. */
#pragma once

#include "runtime/memory/claim.h"

/* A granted claim owns its lane, uses its weights, and is counted in the accounts. One that could
 * not fit even alone fails with SNUG_OUT_OF_MEMORY and the figures. One that waits fails when
 * its ticket says so. */
SNUG_MUST_CHECK snug_status sn_budget_claim(sn_pool *pool, sn_claim *claim);

/* Call after undoing a granted claim that failed with `status`. True if the device was full, in
 * which case the claim is ready to be made again, and will free more this time. */
bool sn_budget_retry(sn_claim *claim, snug_status status);

/* For a failure outside any claim: the driver also takes memory, as when it loads a kernel. True
 * if the device was full and something idle has been freed, so that trying again may work. */
bool sn_budget_relieve(sn_pool *pool, snug_status status);
