/* Loans: scratch that comes from the caller's allocator in place of a lane's own pages. */
#pragma once

#include "runtime/memory/lane.h"

/* A loan that enqueued work may still be using. */
typedef struct sn_loan {
    void *memory;
    size_t size;
    sn_lane *lane;
    uint64_t serial;
} sn_loan;

/* Releases `memory`, which may be NULL, and takes `size` off the account. */
void sn_return_loan(sn_pool *pool, void *memory, size_t size);

/* Relocks if it returns true. Returns the loans whose work has finished. */
bool sn_return_loans(sn_pool *pool);
