/* Opens lanes, follows their work and takes their pages back. */
#include "runtime/runtime.h"

snug_status sn_lane_open(snug_runtime *runtime, sn_lane *lane) {
    sn_device *device = runtime->device;
    if (lane->fault != NULL) {
        return SNUG_OK;
    }
    if (lane->range.base == NULL) {
        SN_TRY(sn_range_open(device, &lane->range, sn_whole_pages(runtime, runtime->limit)));
    }
    if (lane->stream == NULL) {
        SN_TRY(device->backend->create_stream(device, &lane->stream));
    }
    if (lane->event == NULL) {
        SN_TRY(device->backend->create_event(device, false, &lane->event));
    }
    return sn_pinned_take_word(&runtime->pinned, &lane->fault);
}

void sn_lane_close(snug_runtime *runtime, sn_lane *lane) {
    sn_device *device = runtime->device;
    sn_range_close(device, &lane->range);
    if (lane->event != NULL) {
        device->backend->destroy_event(device, lane->event);
    }
    if (lane->stream != NULL) {
        device->backend->destroy_stream(device, lane->stream);
    }
}

bool sn_lane_reached(snug_runtime *runtime, sn_lane *lane, uint64_t serial) {
    sn_device *device = runtime->device;
    if (lane->finished < serial && device->backend->event_done(device, lane->event)) {
        lane->finished = lane->submitted;
    }
    return lane->finished >= serial;
}

bool sn_lane_idle(snug_runtime *runtime, sn_lane *lane) {
    return !lane->owned && sn_lane_reached(runtime, lane, lane->submitted);
}

void sn_lane_await(snug_runtime *runtime, sn_lane *lane, uint64_t serial) {
    if (sn_lane_reached(runtime, lane, serial)) {
        return;
    }
    uint64_t submitted = lane->submitted;
    sn_unlock(runtime);
    /* After a failure the device runs nothing more, so the work is over either way. */
    (void)runtime->device->backend->wait_event(runtime->device, lane->event);
    sn_lock(runtime);
    lane->finished = SN_MAX(lane->finished, submitted);
}

void sn_lane_recount(snug_runtime *runtime, sn_lane *lane) {
    runtime->held[SN_ACCOUNT_SCRATCH] -= lane->counted;
    lane->counted = lane->range.mapped;
    runtime->held[SN_ACCOUNT_SCRATCH] += lane->counted;
}

void sn_lane_shrink(snug_runtime *runtime, sn_lane *lane, size_t size) {
    if (lane->counted <= size) {
        return;
    }
    lane->owned = true;
    sn_unlock(runtime);
    sn_range_shrink(runtime->device, &lane->range, size);
    sn_lock(runtime);
    sn_lane_recount(runtime, lane);
    lane->owned = false;
    sn_announce(runtime);
}
