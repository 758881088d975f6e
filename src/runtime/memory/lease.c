/* Turns granted claims into memory, and gives it up again. */
#include "runtime/memory/lease.h"

#include <string.h>

#include "ops/evaluate.h"
#include "runtime/memory/accounts.h"
#include "runtime/memory/transfer.h"

/* An idle lane with this many handles starts afresh with one when it next grows. */
#define HANDLES_BEFORE_MERGING 8

_Thread_local sn_lease *sn_lease_in_callback;

static bool borrows(const sn_lease *lease) {
    return lease->given == NULL && lease->pool->allocator.allocate != NULL;
}

static snug_status check_loan(const void *memory, size_t size) {
    if (memory == NULL) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "the scratch allocator refused %zu bytes", size);
    }
    if ((uintptr_t)memory % SNUG_SCRATCH_ALIGNMENT != 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the scratch allocator returned %p: expected an alignment of %d bytes",
                       memory, SNUG_SCRATCH_ALIGNMENT);
    }
    return SNUG_OK;
}

/* Replaces the lease's loan by a larger one, already counted, with the same content. */
static snug_status borrow(sn_lease *lease, size_t size) {
    sn_pool *pool = lease->pool;
    char *memory = pool->allocator.allocate(pool->allocator.user, size);
    snug_status status = check_loan(memory, size);
    if (status == SNUG_OK && lease->borrowed > 0) {
        status =
            sn_copy_and_wait(&pool->pinned, lease->stream, memory, lease->scratch, lease->borrowed);
    }
    if (status != SNUG_OK) {
        sn_return_loan(pool, memory, size);
        return status;
    }
    if (lease->borrowed > 0) {
        sn_return_loan(pool, lease->scratch, lease->borrowed);
    }
    lease->scratch = memory;
    lease->borrowed = size;
    return SNUG_OK;
}

/* Brings in the weights before anything else, so that their copy starts early. */
static snug_status enter_lane(sn_lease *lease, const sn_claim *claim) {
    sn_pool *pool = lease->pool;
    sn_device *device = pool->device;
    sn_lane *lane = claim->lane;
    lease->lane = lane;
    lease->lane_size_before = lane->range.mapped;
    if (claim->restores) {
        SN_TRY(sn_residency_restore(pool, lease->weights));
    }
    bool has_kinds = lease->ticket != NULL && device->backend->create_stream_of_kind != NULL;
    lease->stream_kind = has_kinds ? claim->stream_kind : SN_STREAM_PLAIN;
    SN_TRY(sn_lane_open(pool, lane, lease->stream_kind));
    lease->stream = lease->enqueued ? lease->stream : lane->streams[lease->stream_kind];
    if (claim->lane_busy) {
        /* Even on the same stream: equal handles, such as CUDA's per-thread one, can differ. */
        return device->backend->order_after(device, lease->stream, lane->event);
    }
    if (claim->scratch > lane->range.mapped &&
        lane->range.extents.count >= HANDLES_BEFORE_MERGING) {
        sn_range_shrink(&pool->mapper, &lane->range, 0);
    }
    return SNUG_OK;
}

static snug_status realise(sn_lease *lease, const sn_claim *claim) {
    sn_pool *pool = lease->pool;
    sn_lane *lane = claim->lane;
    snug_status status = claim->is_holder ? SNUG_OK : enter_lane(lease, claim);
    if (status == SNUG_OK) {
        status = sn_range_grow(&pool->mapper, &lane->range, lane->counted);
    }
    if (claim->loose > 0 && status == SNUG_OK) {
        status = borrow(lease, claim->loose);
    } else if (claim->loose > 0) {
        sn_return_loan(pool, NULL, claim->loose);
    }
    if (claim->added > 0) {
        sn_lock(pool);
        sn_lane_recount(pool, lane);
        sn_note_peak(pool);
        sn_announce(pool);
        sn_unlock(pool);
    }
    return status;
}

/* Locked. */
static void leave_lane(sn_lease *lease) {
    lease->lane->owned = false;
    lease->weights->users--;
    lease->lane = NULL;
    lease->borrowed = 0;
    sn_announce(lease->pool);
}

/* For a lease with no unfinished work of its own. */
static void let_go(sn_lease *lease) {
    sn_pool *pool = lease->pool;
    sn_lane *lane = lease->lane;
    if (lane == NULL) {
        return;
    }
    if (lease->borrowed > 0) {
        sn_return_loan(pool, lease->scratch, lease->borrowed);
    }
    sn_lock(pool);
    leave_lane(lease);
    /* The housekeeper never finds a lane idle that small requests keep busy. */
    bool stale = lane->age > SN_ROUNDS_PER_TIMEOUT;
    if ((stale || lease->gives_back) && sn_lane_idle(pool, lane)) {
        sn_lane_shrink(pool, lane, stale ? 0 : lease->lane_size_before);
    }
    sn_unlock(pool);
}

void sn_lease_describe(const sn_lease *lease, sn_claim *claim) {
    claim->is_holder = true;
    claim->lane = lease->lane;
    claim->using = lease->weights;
    claim->holding = lease->borrowed;
}

static sn_claim claim_for(const sn_lease *lease, size_t size) {
    bool pooled = lease->given == NULL && !borrows(lease);
    sn_claim claim = {
        .scratch = pooled ? sn_whole_pages(lease->pool, size) : 0,
        .enqueued = lease->enqueued,
        .stream = lease->stream,
        .loose = borrows(lease) ? size : 0,
        .loose_account = SN_ACCOUNT_SCRATCH,
        .patience = lease->patience,
        .ticket = lease->ticket,
        .rank = lease->rank,
        .ceiling = lease->pool->limit,
    };
    if (lease->lane != NULL) {
        sn_lease_describe(lease, &claim);
    } else {
        claim.weights = lease->weights;
        claim.needs_lane = true;
    }
    return claim;
}

static snug_status obtain(sn_lease *lease, size_t size, bool *granted) {
    sn_claim claim = claim_for(lease, size);
    snug_status status;
    do {
        status = sn_budget_claim(lease->pool, &claim);
        lease->waited |= claim.waited_for_memory;
        if (!claim.granted) {
            return status;
        }
        status = realise(lease, &claim);
        if (status != SNUG_OK && !claim.is_holder) {
            let_go(lease);
        }
    } while (sn_budget_retry(&claim, status));
    *granted = status == SNUG_OK;
    if (*granted && !borrows(lease)) {
        lease->scratch = lease->given != NULL ? lease->given : lease->lane->range.base;
    }
    return status;
}

snug_status sn_lease_park(sn_lease *lease) {
    SN_TRY(sn_lease_wait(lease, NULL));
    if (lease->given == NULL && lease->size > 0) {
        lease->parked = sn_alloc_bytes(lease->size);
        if (lease->parked == NULL) {
            return sn_fail_host_memory();
        }
        SN_TRY(sn_copy_and_wait(&lease->pool->pinned, lease->stream, lease->parked, lease->scratch,
                                lease->size));
    }
    let_go(lease);
    return SNUG_OK;
}

static snug_status unpark(sn_lease *lease) {
    snug_status status = sn_copy_and_wait(&lease->pool->pinned, lease->stream, lease->scratch,
                                          lease->parked, lease->size);
    sn_free(lease->parked);
    lease->parked = NULL;
    return status;
}

static size_t room_beside(const sn_lease *lease, size_t taken) {
    size_t room = lease->pool->limit - SN_MIN(taken, lease->pool->limit);
    return borrows(lease) ? room : room - room % lease->pool->device->granularity;
}

sn_room sn_lease_room(const sn_lease *lease) {
    sn_pool *pool = lease->pool;
    sn_lock(pool);
    size_t buffers = pool->buffers.in_use;
    size_t all = pool->held[SN_ACCOUNT_WEIGHTS] + sn_residency_bytes(lease->weights, SN_ABSENT);
    size_t fewest = pool->held_weights + sn_residency_unheld_bytes(lease->weights);
    size_t graphs = pool->held[SN_ACCOUNT_GRAPHS];
    sn_unlock(pool);
    /* Graphs give way only after weights, so they count wherever there are weights to evict. */
    return (sn_room){room_beside(lease, buffers + all + (all > fewest ? graphs : 0)),
                     room_beside(lease, buffers + fewest)};
}

snug_status sn_refuse_scratch(size_t given, size_t needed) {
    return sn_fail(SNUG_BUFFER_TOO_SMALL,
                   "the scratch buffer has %zu bytes, but the request needs %zu", given, needed);
}

static bool can_grow_in_place(const sn_lease *lease, size_t size) {
    return !lease->pool->conserves_addresses || lease->given != NULL || borrows(lease) ||
           size <= lease->lane->range.reserved;
}

snug_status sn_lease_fit(sn_lease *lease, size_t size) {
    if (lease->given != NULL && size > lease->given_size) {
        return sn_refuse_scratch(lease->given_size, size);
    }
    size = SN_MAX(size, lease->size);
    if (borrows(lease)) {
        sn_lock(lease->pool);
        sn_return_loans(lease->pool);
        sn_unlock(lease->pool);
    }
    bool granted = lease->lane != NULL && size == lease->size;
    if (!granted && lease->lane != NULL) {
        SN_TRY(can_grow_in_place(lease, size) ? obtain(lease, size, &granted) : SNUG_OK);
        SN_TRY(granted ? SNUG_OK : sn_lease_park(lease));
    }
    if (!granted) {
        SN_TRY(obtain(lease, size, &granted));
    }
    if (granted && lease->parked != NULL) {
        SN_TRY(unpark(lease));
    }
    lease->size = granted ? size : lease->size;
    return SNUG_OK;
}

static snug_status hand_over(const sn_lease *lease, snug_stream from, snug_stream to) {
    sn_device *device = lease->pool->device;
    if (from == to) {
        return SNUG_OK;
    }
    SN_TRY(device->backend->record_event(device, lease->lane->handover, from));
    return device->backend->order_after(device, to, lease->lane->handover);
}

snug_status sn_lease_branch(const sn_lease *lease, snug_stream *stream) {
    bool is_plain = lease->stream_kind == SN_STREAM_PLAIN;
    *stream = is_plain ? lease->stream : lease->lane->streams[lease->stream_kind];
    return hand_over(lease, lease->stream, *stream);
}

snug_status sn_lease_join(const sn_lease *lease, snug_stream stream) {
    return hand_over(lease, stream, lease->stream);
}

/* Returns the fault that the work left, and clears it for the lane's next owner. */
static int32_t take_fault(sn_lane *lane) {
    int32_t fault = *lane->fault;
    *lane->fault = SN_FAULT_NONE;
    return fault;
}

snug_status sn_lease_wait(sn_lease *lease, const sn_model *model) {
    SN_TRY(sn_wait_stream(lease->pool->device, lease->stream));
    return sn_fault_status(take_fault(lease->lane), model);
}

void sn_lease_end(sn_lease *lease) {
    let_go(lease);
    sn_free(lease->parked);
    lease->parked = NULL;
}

void sn_lease_abandon(sn_lease *lease) {
    if (lease->lane != NULL) {
        char message[SN_MESSAGE_CAPACITY];
        memcpy(message, sn_message_buffer(), sizeof message);
        if (sn_lease_wait(lease, NULL) != SNUG_OK) {
            memcpy(sn_message_buffer(), message, sizeof message);
        }
    }
    sn_lease_end(lease);
}

/* Locked. */
static snug_status note_queued_work(sn_lease *lease) {
    sn_pool *pool = lease->pool;
    sn_lane *lane = lease->lane;
    lane->submitted++;
    lane->last_stream = lease->stream;
    lease->weights->serials[lane - pool->lanes] = lane->submitted;
    if (lease->borrowed > 0) {
        SN_TRY(sn_vector_push(&pool->loans,
                              (sn_loan){lease->scratch, lease->borrowed, lane, lane->submitted}));
    }
    leave_lane(lease);
    return SNUG_OK;
}

snug_status sn_lease_end_queued(sn_lease *lease) {
    sn_device *device = lease->pool->device;
    SN_TRY(device->backend->record_event(device, lease->lane->event, lease->stream));
    sn_lock(lease->pool);
    snug_status status = note_queued_work(lease);
    sn_unlock(lease->pool);
    return status;
}
