/* Gives scratch back to the caller's allocator. */
#include "runtime/memory/accounts.h"

void sn_return_loan(sn_pool *pool, void *memory, size_t size) {
    if (memory != NULL) {
        pool->allocator.release(pool->allocator.user, memory, size);
    }
    sn_lock(pool);
    sn_refund(pool, SN_ACCOUNT_SCRATCH, size);
    sn_announce(pool);
    sn_unlock(pool);
}

bool sn_return_loans(sn_pool *pool) {
    bool returned = false;
    for (size_t i = 0; i < pool->loans.count;) {
        sn_loan loan = pool->loans.items[i];
        if (!sn_lane_reached(pool, loan.lane, loan.serial)) {
            i++;
            continue;
        }
        pool->loans.items[i] = pool->loans.items[--pool->loans.count];
        sn_unlock(pool);
        sn_return_loan(pool, loan.memory, loan.size);
        sn_lock(pool);
        returned = true;
        i = 0;
    }
    return returned;
}
