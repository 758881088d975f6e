/* Opens lanes, follows their work and takes their pages back. */
#include "runtime/memory/accounts.h"

/* A lane normally reserves addresses for the whole limit, so that its scratch never moves. */
static snug_status reserve(sn_pool *pool, sn_lane *lane) {
    size_t size = pool->conserves_addresses ? lane->counted : sn_whole_pages(pool, pool->limit);
    if (lane->range.reserved >= size) {
        return SNUG_OK;
    }
    sn_range_close(&pool->mapper, &lane->range);
    return sn_range_open(&pool->mapper, &lane->range, size);
}

snug_status sn_lane_open(sn_pool *pool, sn_lane *lane, sn_stream_kind kind) {
    sn_device *device = pool->device;
    const sn_backend *backend = device->backend;
    SN_TRY(reserve(pool, lane));
    if (lane->streams[SN_STREAM_PLAIN] == NULL) {
        SN_TRY(backend->create_stream(device, &lane->streams[SN_STREAM_PLAIN]));
    }
    if (lane->event == NULL) {
        SN_TRY(backend->create_event(device, false, &lane->event));
    }
    if (kind != SN_STREAM_PLAIN && lane->streams[kind] == NULL) {
        SN_TRY(backend->create_stream_of_kind(device, kind, &lane->streams[kind]));
    }
    if (kind != SN_STREAM_PLAIN && lane->handover == NULL) {
        SN_TRY(backend->create_event(device, false, &lane->handover));
    }
    return lane->fault == NULL ? sn_pinned_take_word(&pool->pinned, &lane->fault) : SNUG_OK;
}

void sn_lane_close(sn_pool *pool, sn_lane *lane) {
    sn_device *device = pool->device;
    sn_range_close(&pool->mapper, &lane->range);
    if (lane->event != NULL) {
        device->backend->destroy_event(device, lane->event);
    }
    if (lane->handover != NULL) {
        device->backend->destroy_event(device, lane->handover);
    }
    for (size_t kind = 0; kind < SN_STREAM_KIND_COUNT; kind++) {
        if (lane->streams[kind] != NULL) {
            device->backend->destroy_stream(device, lane->streams[kind]);
        }
    }
}

bool sn_lane_reached(sn_pool *pool, sn_lane *lane, uint64_t serial) {
    sn_device *device = pool->device;
    if (lane->finished < serial && device->backend->event_done(device, lane->event)) {
        lane->finished = lane->submitted;
    }
    return lane->finished >= serial;
}

bool sn_lane_idle(sn_pool *pool, sn_lane *lane) {
    return !lane->owned && sn_lane_reached(pool, lane, lane->submitted);
}

void sn_lane_await(sn_pool *pool, sn_lane *lane, uint64_t serial) {
    if (sn_lane_reached(pool, lane, serial)) {
        return;
    }
    uint64_t submitted = lane->submitted;
    sn_unlock(pool);
    /* After a failure the device runs nothing more, so the work is over either way. */
    (void)pool->device->backend->wait_event(pool->device, lane->event);
    sn_lock(pool);
    lane->finished = SN_MAX(lane->finished, submitted);
}

void sn_lane_recount(sn_pool *pool, sn_lane *lane) {
    sn_refund(pool, SN_ACCOUNT_SCRATCH, lane->counted);
    lane->counted = lane->range.mapped;
    sn_charge(pool, SN_ACCOUNT_SCRATCH, lane->counted);
}

void sn_lane_shrink(sn_pool *pool, sn_lane *lane, size_t size) {
    if (lane->counted <= size) {
        return;
    }
    lane->owned = true;
    sn_announce(pool);
    sn_unlock(pool);
    sn_range_shrink(&pool->mapper, &lane->range, size);
    if (pool->conserves_addresses && lane->range.mapped == 0) {
        sn_range_close(&pool->mapper, &lane->range);
    }
    sn_lock(pool);
    sn_lane_recount(pool, lane);
    lane->owned = false;
    sn_announce(pool);
}
