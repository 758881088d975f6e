/* Adds an engine's weights to the pool, and removes them. */
#include "runtime/memory/weights.h"

#include "runtime/memory/accounts.h"
#include "runtime/memory/budget.h"
#include "runtime/memory/ownership.h"
#include "runtime/memory/sharing.h"

/* Succeeds without them if there is no room. */
static snug_status bring_in_if_free(sn_pool *pool, sn_residency *weights) {
    sn_claim claim = {.weights = weights, .patience = SN_TAKES_FREE, .ceiling = pool->limit};
    SN_TRY(sn_budget_claim(pool, &claim));
    if (!claim.granted) {
        return SNUG_OK;
    }
    bool in_flight = false;
    snug_status status = claim.restores ? sn_residency_restore(pool, weights) : SNUG_OK;
    if (status == SNUG_OK) {
        status = sn_residency_send(pool, weights, &in_flight);
    }
    sn_lock(pool);
    sn_note_peak(pool);
    sn_unlock(pool);
    return status == SNUG_OUT_OF_MEMORY ? SNUG_OK : status;
}

/* On the host, new pieces that found no room go to their files, as the image is about to go. */
static snug_status forget_sources(sn_pool *pool, sn_residency *weights) {
    for (size_t i = 0; i < weights->pieces.count; i++) {
        sn_piece *piece = weights->pieces.items[i];
        if (piece->source != NULL) {
            SN_TRY(piece->pages == NULL ? sn_piece_spill(pool, piece) : SNUG_OK);
            piece->source = NULL;
        }
    }
    return SNUG_OK;
}

/* The thread holds `sharing`. */
static snug_status place(sn_pool *pool, sn_residency *weights, char *image, sn_image_block *blocks,
                         size_t count) {
    SN_TRY(sn_share_weights(pool, weights, image, blocks, count));
    snug_status status = bring_in_if_free(pool, weights);
    status = status == SNUG_OK ? forget_sources(pool, weights) : status;
    /* The claim's use has kept the pieces from being evicted until now. */
    sn_lock(pool);
    weights->users = 0;
    sn_announce(pool);
    sn_unlock(pool);
    return status;
}

/* The thread holds `sharing`. */
static void destroy(sn_pool *pool, sn_residency *weights) {
    sn_disown_pieces(pool, weights);
    sn_close_empty_slabs(pool);
    sn_free(weights->serials);
    sn_free(weights);
}

snug_status sn_weights_create(sn_pool *pool, char *image, sn_image_block *blocks, size_t count,
                              sn_residency **result) {
    sn_residency *weights = sn_alloc(1, sizeof *weights);
    uint64_t *serials = sn_alloc(pool->lane_count, sizeof *serials);
    if (weights == NULL || serials == NULL) {
        sn_free(weights);
        sn_free(serials);
        return sn_fail_host_memory();
    }
    weights->serials = serials;
    for (size_t i = 0; i < count; i++) {
        weights->image_size += blocks[i].size;
    }
    pthread_mutex_lock(&pool->sharing);
    snug_status status = count > 0 ? place(pool, weights, image, blocks, count) : SNUG_OK;
    if (status == SNUG_OK) {
        *result = weights;
    } else {
        destroy(pool, weights);
    }
    pthread_mutex_unlock(&pool->sharing);
    return status;
}

void sn_weights_release(sn_pool *pool, sn_residency *weights) {
    if (weights == NULL) {
        return;
    }
    /* Even an engine without weights has kernels that must outlive its work. */
    sn_lock(pool);
    sn_residency_await_users(pool, weights);
    sn_unlock(pool);
    pthread_mutex_lock(&pool->sharing);
    destroy(pool, weights);
    pthread_mutex_unlock(&pool->sharing);
    /* Pieces may have stayed for this engine's sake alone. One that cannot leave stays on. */
    sn_lock(pool);
    snug_status status = sn_residency_evict_dismissed(pool);
    (void)status;
    sn_unlock(pool);
}

snug_status sn_weights_evict(sn_pool *pool, sn_residency *weights) {
    sn_lock(pool);
    snug_status status = sn_residency_evict(pool, weights);
    sn_unlock(pool);
    return status;
}

/* For the user that a granted claim made. Returns with all of the weights on the device. */
static snug_status bring_in(sn_pool *pool, sn_residency *weights, bool restores) {
    bool in_flight = false;
    SN_TRY(restores ? sn_residency_restore(pool, weights) : SNUG_OK);
    SN_TRY(sn_residency_send(pool, weights, &in_flight));
    return in_flight ? sn_wait_stream(pool->device, pool->weight_stream) : SNUG_OK;
}

snug_status sn_weights_hold(sn_pool *pool, sn_residency *weights, sn_ticket *ticket) {
    sn_claim claim = {
        .weights = weights, .ticket = ticket, .rank = ticket->rank, .ceiling = pool->limit};
    snug_status status;
    do {
        SN_TRY(sn_budget_claim(pool, &claim));
        status = bring_in(pool, weights, claim.restores);
        sn_lock(pool);
        if (status == SNUG_OK) {
            sn_residency_hold(pool, weights, 1);
        }
        weights->users--;
        sn_note_peak(pool);
        sn_announce(pool);
        sn_unlock(pool);
    } while (sn_budget_retry(&claim, status));
    return status;
}

void sn_weights_let_go(sn_pool *pool, sn_residency *weights) {
    sn_lock(pool);
    sn_residency_hold(pool, weights, -1);
    sn_announce(pool);
    sn_unlock(pool);
}

sn_weights_state sn_weights_inspect(sn_pool *pool, const sn_residency *weights) {
    sn_lock(pool);
    sn_weights_state state = {.is_resident = sn_residency_is_resident(weights),
                              .evictions = weights->evictions};
    sn_unlock(pool);
    return state;
}
