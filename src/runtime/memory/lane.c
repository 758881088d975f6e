/* Opens lanes, follows their work and takes their pages back. */
#include "runtime/memory/accounts.h"

snug_status sn_lane_open(sn_pool *pool, sn_lane *lane) {
    sn_device *device = pool->device;
    if (lane->fault != NULL) {
        return SNUG_OK;
    }
    if (lane->range.base == NULL) {
        SN_TRY(sn_range_open(device, &lane->range, sn_whole_pages(pool, pool->limit)));
    }
    if (lane->stream == NULL) {
        SN_TRY(device->backend->create_stream(device, &lane->stream));
    }
    if (lane->event == NULL) {
        SN_TRY(device->backend->create_event(device, false, &lane->event));
    }
    return sn_pinned_take_word(&pool->pinned, &lane->fault);
}

void sn_lane_close(sn_pool *pool, sn_lane *lane) {
    sn_device *device = pool->device;
    sn_range_close(device, &lane->range);
    if (lane->event != NULL) {
        device->backend->destroy_event(device, lane->event);
    }
    if (lane->stream != NULL) {
        device->backend->destroy_stream(device, lane->stream);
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
    sn_unlock(pool);
    sn_range_shrink(pool->device, &lane->range, size);
    sn_lock(pool);
    sn_lane_recount(pool, lane);
    lane->owned = false;
    sn_announce(pool);
}
