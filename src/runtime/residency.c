/* Moves weights to the device and off it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/budget.h"

/* Each part costs a copy and an event, which is worth it only for a copy of some length. */
#define PAGES_PER_SMALLEST_PART 2

static int open_unlinked(const char *folder) {
    char path[PATH_MAX];
    if (folder == NULL || snprintf(path, sizeof path, "%s/snug-XXXXXX", folder) >= PATH_MAX) {
        return -1;
    }
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0) {
        unlink(path);
    }
    return file;
}

static bool transfer_file(int file, char *memory, size_t size, bool writing) {
    for (size_t done = 0; done < size;) {
        ssize_t count = writing ? pwrite(file, memory + done, size - done, (off_t)done)
                                : pread(file, memory + done, size - done, (off_t)done);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return false;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static snug_status spill(const snug_runtime *runtime, sn_residency *weights, const void *image) {
    /* /tmp comes last because it is often memory. */
    const char *folders[] = {secure_getenv("TMPDIR"), runtime->cache.folder, "/var/tmp", "/tmp"};
    int error = 0;
    for (size_t i = 0; i < SN_COUNT_OF(folders); i++) {
        int file = open_unlinked(folders[i]);
        if (file >= 0 && transfer_file(file, (char *)image, weights->image_size, true)) {
            weights->file = file;
            return SNUG_OK;
        }
        error = errno;
        if (file >= 0) {
            close(file);
        }
    }
    return sn_fail(SNUG_IO_ERROR, "cannot write %s of evicted weights to a temporary file: %s",
                   sn_size_text(weights->image_size).chars, strerror(error));
}

static snug_status send_part(snug_runtime *runtime, sn_residency *weights, size_t part) {
    sn_device *device = runtime->device;
    size_t offset = part * weights->part_size;
    SN_TRY(device->backend->copy(device, runtime->weight_stream, weights->range.base + offset,
                                 (char *)weights->pinned + offset,
                                 SN_MIN(weights->part_size, weights->image_size - offset)));
    snug_status status =
        device->backend->record_event(device, weights->parts[part], runtime->weight_stream);
    if (status != SNUG_OK) {
        (void)device->backend->wait_stream(device, runtime->weight_stream);
    }
    return status;
}

static snug_status send_parts(snug_runtime *runtime, sn_residency *weights, size_t count) {
    snug_status status = SNUG_OK;
    pthread_mutex_lock(&weights->sending);
    while (weights->parts_sent < count && status == SNUG_OK) {
        status = send_part(runtime, weights, weights->parts_sent);
        weights->parts_sent += status == SNUG_OK;
    }
    pthread_mutex_unlock(&weights->sending);
    return status;
}

static snug_status fill(snug_runtime *runtime, sn_residency *weights, const void *image) {
    if (!runtime->device->is_host) {
        weights->parts_sent = 0;
        SN_TRY(send_parts(runtime, weights, 1));
        weights->in_flight = true;
        return SNUG_OK;
    }
    if (image != NULL) {
        memcpy(weights->range.base, image, weights->image_size);
    } else if (!transfer_file(weights->file, weights->range.base, weights->image_size, false)) {
        return sn_fail(SNUG_IO_ERROR, "cannot read evicted weights back: %s", strerror(errno));
    }
    return SNUG_OK;
}

/* Locked. Ends a move. */
static void settle(snug_runtime *runtime, sn_residency *weights) {
    weights->state = weights->range.mapped > 0 ? SN_PRESENT : SN_ABSENT;
    runtime->held[SN_ACCOUNT_WEIGHTS] -= weights->size - weights->range.mapped;
    sn_announce(runtime);
}

snug_status sn_residency_restore(snug_runtime *runtime, sn_residency *weights, const void *image) {
    snug_status status = sn_range_grow(runtime->device, &weights->range, weights->size);
    if (status == SNUG_OK) {
        status = fill(runtime, weights, image);
    }
    if (status != SNUG_OK) {
        sn_range_shrink(runtime->device, &weights->range, 0);
    }
    sn_lock(runtime);
    settle(runtime, weights);
    sn_unlock(runtime);
    return status;
}

snug_status sn_residency_send(snug_runtime *runtime, sn_residency *weights, bool *in_flight) {
    sn_device *device = runtime->device;
    *in_flight = weights->in_flight;
    if (*in_flight) {
        SN_TRY(send_parts(runtime, weights, weights->part_count));
        *in_flight = !device->backend->event_done(device, weights->parts[weights->part_count - 1]);
        if (!*in_flight) {
            weights->in_flight = false;
        }
    }
    return SNUG_OK;
}

snug_status sn_residency_order(sn_device *device, const sn_residency *weights, snug_stream stream,
                               size_t size, size_t *arrived) {
    size = SN_MIN(size, weights->image_size);
    if (size <= *arrived) {
        return SNUG_OK;
    }
    size_t part = (size - 1) / weights->part_size;
    *arrived = (part + 1) * weights->part_size;
    return device->backend->order_after(device, stream, weights->parts[part]);
}

bool sn_residency_idle(snug_runtime *runtime, sn_residency *weights) {
    bool idle = weights->state == SN_PRESENT && weights->users == 0 && weights->size > 0;
    for (size_t i = 0; i < runtime->lane_count && idle; i++) {
        idle = sn_lane_reached(runtime, &runtime->lanes[i], weights->serials[i]);
    }
    return idle;
}

/* Relocks. */
static void await_users(snug_runtime *runtime, sn_residency *weights) {
    while (weights->users > 0) {
        sn_await_change(runtime);
    }
    for (size_t i = 0; i < runtime->lane_count; i++) {
        sn_lane_await(runtime, &runtime->lanes[i], weights->serials[i]);
    }
}

static snug_status leave_device(snug_runtime *runtime, sn_residency *weights, bool for_good) {
    sn_device *device = runtime->device;
    if (device->is_host && weights->file < 0 && !for_good) {
        SN_TRY(spill(runtime, weights, weights->range.base));
    }
    if (atomic_exchange(&weights->in_flight, false)) {
        (void)device->backend->wait_event(device, weights->parts[weights->parts_sent - 1]);
    }
    sn_range_shrink(device, &weights->range, 0);
    return SNUG_OK;
}

/* Relocks. */
static snug_status withdraw(snug_runtime *runtime, sn_residency *weights, bool for_good) {
    while (sn_residency_moving(weights)) {
        sn_await_change(runtime);
    }
    if (weights->state == SN_ABSENT || weights->size == 0) {
        return SNUG_OK;
    }
    weights->state = SN_GOING;
    await_users(runtime, weights);
    sn_unlock(runtime);
    snug_status status = leave_device(runtime, weights, for_good);
    sn_lock(runtime);
    weights->evictions += status == SNUG_OK;
    settle(runtime, weights);
    return status;
}

snug_status sn_residency_evict(snug_runtime *runtime, sn_residency *weights) {
    return withdraw(runtime, weights, false);
}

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

static snug_status place(snug_runtime *runtime, sn_residency *weights, const void *image) {
    sn_device *device = runtime->device;
    SN_TRY(sn_range_open(device, &weights->range, weights->size));
    if (!device->is_host) {
        SN_TRY(pin(device, weights, image));
    }
    sn_claim claim = {.weights = weights, .patience = SN_TAKES_FREE, .ceiling = runtime->limit};
    SN_TRY(sn_budget_claim(runtime, &claim));
    snug_status status = SNUG_OUT_OF_MEMORY;
    if (claim.granted) {
        status = sn_residency_restore(runtime, weights, image);
        if (status == SNUG_OK) {
            status = send_parts(runtime, weights, weights->part_count);
        }
        sn_lock(runtime);
        weights->users--;
        sn_note_peak(runtime);
        sn_announce(runtime);
        sn_unlock(runtime);
    }
    if (status == SNUG_OUT_OF_MEMORY) {
        return device->is_host ? spill(runtime, weights, image) : SNUG_OK;
    }
    return status;
}

snug_status sn_residency_create(snug_runtime *runtime, const void *image, size_t size,
                                sn_residency **result) {
    sn_residency *weights = sn_alloc(1, sizeof *weights);
    uint64_t *serials = sn_alloc(runtime->lane_count, sizeof *serials);
    if (weights == NULL || serials == NULL) {
        sn_free(weights);
        sn_free(serials);
        return sn_fail_host_memory();
    }
    weights->image_size = size;
    weights->size = sn_whole_pages(runtime, size);
    weights->file = -1;
    weights->state = size > 0 ? SN_ABSENT : SN_PRESENT;
    weights->serials = serials;
    pthread_mutex_init(&weights->sending, NULL);
    sn_lock(runtime);
    snug_status status = sn_vector_push(&runtime->residencies, weights);
    sn_unlock(runtime);
    if (status == SNUG_OK && size > 0) {
        status = place(runtime, weights, image);
    }
    if (status != SNUG_OK) {
        sn_residency_release(runtime, weights);
        return status;
    }
    *result = weights;
    return SNUG_OK;
}

void sn_residency_release(snug_runtime *runtime, sn_residency *weights) {
    if (weights == NULL) {
        return;
    }
    sn_device *device = runtime->device;
    sn_lock(runtime);
    /* Even an engine without weights has kernels that must outlive its work. */
    await_users(runtime, weights);
    (void)withdraw(runtime, weights, true);
    for (size_t i = 0; i < runtime->residencies.count; i++) {
        if (runtime->residencies.items[i] == weights) {
            runtime->residencies.items[i] =
                runtime->residencies.items[--runtime->residencies.count];
        }
    }
    sn_unlock(runtime);
    sn_range_close(device, &weights->range);
    for (size_t part = 0; part < weights->part_count; part++) {
        device->backend->destroy_event(device, weights->parts[part]);
    }
    if (weights->pinned != NULL) {
        device->backend->free_pinned(device, weights->pinned);
    }
    if (weights->file >= 0) {
        close(weights->file);
    }
    pthread_mutex_destroy(&weights->sending);
    sn_free(weights->serials);
    sn_free(weights);
}
