/* Allocates a caller's buffer: a free block if one suits, else a new chunk within the budget. */
#include "runtime/memory/allocate.h"

#include "runtime/memory/lease.h"

/* With a `holder`, it may succeed without a block. */
static snug_status claim_block(sn_pool *pool, const sn_lease *holder, size_t size,
                               sn_heap_block **block) {
    sn_claim claim = {.loose =
                          SN_MAX(sn_whole_pages(pool, size), sn_buffers_shared_chunk_size(pool)),
                      .loose_account = SN_ACCOUNT_BUFFERS,
                      .ceiling = pool->limit};
    /* An output allocator waits on behalf of its request. */
    if (sn_lease_in_callback != NULL && sn_lease_in_callback->pool == pool) {
        claim.ticket = sn_lease_in_callback->ticket;
        claim.rank = sn_lease_in_callback->rank;
    }
    if (holder != NULL) {
        sn_lease_describe(holder, &claim);
    }
    snug_status status;
    do {
        status = sn_budget_claim(pool, &claim);
        if (!claim.granted) {
            return status;
        }
        status = sn_buffers_create_chunk(pool, claim.loose, size, block);
    } while (sn_budget_retry(&claim, status));
    return status;
}

/* An output allocator runs inside a request, which must not wait behind those that wait for it. */
static snug_status new_block(sn_pool *pool, size_t size, sn_heap_block **block) {
    sn_lease *holder = sn_lease_in_callback;
    if (holder != NULL && holder->pool == pool && holder->lane != NULL) {
        SN_TRY(claim_block(pool, holder, size, block));
        if (*block != NULL) {
            return SNUG_OK;
        }
        SN_TRY(sn_lease_park(holder));
    }
    SN_TRY(claim_block(pool, NULL, size, block));
    return *block != NULL
               ? SNUG_OK
               : sn_fail(SNUG_INTERNAL_ERROR, "a claim ended with no memory and no error");
}

/* An output of snug_context_run is written on a lane's stream, which the caller cannot name. */
static snug_status follow_last_use(sn_device *device, const sn_heap_block *block,
                                   snug_stream stream) {
    bool for_a_lane = sn_lease_in_callback != NULL && !sn_lease_in_callback->enqueued;
    return for_a_lane ? device->backend->wait_event(device, block->event)
                      : device->backend->order_after(device, stream, block->event);
}

snug_status sn_allocate(sn_pool *pool, size_t bytes, snug_stream stream, void **memory) {
    if (bytes > SN_MAX_BYTES) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "out of memory: no device has %zu bytes", bytes);
    }
    sn_device *device = pool->device;
    if (sn_is_captured(device, stream)) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the stream is being captured: allocate before the capture");
    }
    size_t size = sn_round_up(SN_MAX(bytes, 1), SNUG_SCRATCH_ALIGNMENT);
    bool draining = false;
    sn_heap_block *block = sn_buffers_reuse_block(pool, size, stream, &draining);
    if (block == NULL) {
        sn_buffers_release_surplus(pool, size);
        SN_TRY(new_block(pool, size, &block));
    }
    snug_status status = draining ? follow_last_use(device, block, stream) : SNUG_OK;
    if (status != SNUG_OK) {
        sn_buffers_free(pool, block->address, stream);
        return status;
    }
    *memory = block->address;
    return SNUG_OK;
}
