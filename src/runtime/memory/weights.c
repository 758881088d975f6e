/* Adds an engine's weights to the pool, and removes them. */
#include "runtime/memory/weights.h"

#include <string.h>
#include <sys/mman.h>

#include "runtime/memory/accounts.h"
#include "runtime/memory/budget.h"

/* Each part costs a copy and an event, which is worth it only for a copy of some length. */
#define PAGES_PER_SMALLEST_PART 2

static snug_status pin(sn_device *device, sn_residency *weights, const void *image) {
    size_t even_share = weights->image_size / SN_MAX_WEIGHT_PARTS + 1;
    weights->part_size = SN_MAX(sn_round_up(even_share, SN_BUFFER_ALIGNMENT),
                                PAGES_PER_SMALLEST_PART * device->granularity);
    while (weights->part_count * weights->part_size < weights->image_size) {
        SN_TRY(device->backend->create_event(device, false, &weights->parts[weights->part_count]));
        weights->part_count++;
    }
    SN_TRY(device->backend->allocate_pinned(device, weights->image_size, &weights->pinned));
    memcpy(weights->pinned, image, weights->image_size);
    return SNUG_OK;
}

static snug_status place(sn_pool *pool, sn_residency *weights, const void *image) {
    sn_device *device = pool->device;
    SN_TRY(sn_range_open(device, &weights->range, weights->size));
    if (!device->is_host) {
        SN_TRY(pin(device, weights, image));
    }
    sn_claim claim = {.weights = weights, .patience = SN_TAKES_FREE, .ceiling = pool->limit};
    SN_TRY(sn_budget_claim(pool, &claim));
    snug_status status = SNUG_OUT_OF_MEMORY;
    if (claim.granted) {
        status = sn_residency_restore(pool, weights, image);
        if (status == SNUG_OK) {
            status = sn_residency_send_parts(pool, weights, weights->part_count);
        }
        sn_lock(pool);
        weights->users--;
        sn_note_peak(pool);
        sn_announce(pool);
        sn_unlock(pool);
    }
    if (status == SNUG_OUT_OF_MEMORY) {
        return device->is_host ? sn_residency_spill(pool, weights, image) : SNUG_OK;
    }
    return status;
}

snug_status sn_weights_create(sn_pool *pool, const void *image, size_t size,
                              sn_residency **result) {
    sn_residency *weights = sn_alloc(1, sizeof *weights);
    uint64_t *serials = sn_alloc(pool->lane_count, sizeof *serials);
    if (weights == NULL || serials == NULL) {
        sn_free(weights);
        sn_free(serials);
        return sn_fail_host_memory();
    }
    weights->image_size = size;
    weights->size = sn_whole_pages(pool, size);
    weights->state = size > 0 ? SN_ABSENT : SN_PRESENT;
    weights->serials = serials;
    pthread_mutex_init(&weights->sending, NULL);
    sn_lock(pool);
    snug_status status = sn_vector_push(&pool->residencies, weights);
    sn_unlock(pool);
    if (status == SNUG_OK && size > 0) {
        status = place(pool, weights, image);
    }
    if (status != SNUG_OK) {
        sn_weights_release(pool, weights);
        return status;
    }
    *result = weights;
    return SNUG_OK;
}

void sn_weights_release(sn_pool *pool, sn_residency *weights) {
    if (weights == NULL) {
        return;
    }
    sn_device *device = pool->device;
    sn_lock(pool);
    sn_residency_discard(pool, weights);
    for (size_t i = 0; i < pool->residencies.count; i++) {
        if (pool->residencies.items[i] == weights) {
            pool->residencies.items[i] = pool->residencies.items[--pool->residencies.count];
        }
    }
    sn_unlock(pool);
    sn_range_close(device, &weights->range);
    for (size_t part = 0; part < weights->part_count; part++) {
        device->backend->destroy_event(device, weights->parts[part]);
    }
    if (weights->pinned != NULL) {
        device->backend->free_pinned(device, weights->pinned);
    }
    if (weights->spilled != NULL) {
        munmap(weights->spilled, weights->image_size);
    }
    pthread_mutex_destroy(&weights->sending);
    sn_free(weights->serials);
    sn_free(weights);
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
    SN_TRY(restores ? sn_residency_restore(pool, weights, NULL) : SNUG_OK);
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
        if (status == SNUG_OK && weights->holds++ == 0) {
            pool->held_weights += weights->size;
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
    if (--weights->holds == 0) {
        pool->held_weights -= weights->size;
    }
    sn_announce(pool);
    sn_unlock(pool);
}

sn_weights_state sn_weights_inspect(sn_pool *pool, const sn_residency *weights) {
    sn_lock(pool);
    sn_weights_state state = {.is_resident = weights->state == SN_PRESENT,
                              .evictions = weights->evictions};
    sn_unlock(pool);
    return state;
}
