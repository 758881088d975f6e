/* Moves weights to the device and off it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/memory/accounts.h"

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

static bool write_all(int file, const char *memory, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(file, memory + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return false;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

snug_status sn_residency_spill(const sn_pool *pool, sn_residency *weights, const void *image) {
    /* /tmp comes last because it is often memory. */
    const char *folders[] = {secure_getenv("TMPDIR"), pool->cache_folder, "/var/tmp", "/tmp"};
    int error = 0;
    for (size_t i = 0; i < SN_COUNT_OF(folders); i++) {
        int file = open_unlinked(folders[i]);
        void *mapping = file >= 0 && write_all(file, image, weights->image_size)
                            ? mmap(NULL, weights->image_size, PROT_READ, MAP_SHARED, file, 0)
                            : MAP_FAILED;
        error = errno;
        if (file >= 0) {
            close(file);
        }
        if (mapping != MAP_FAILED) {
            weights->spilled = mapping;
            return SNUG_OK;
        }
    }
    return sn_fail(SNUG_IO_ERROR, "cannot write %s of evicted weights to a temporary file: %s",
                   sn_size_text(weights->image_size).chars, strerror(error));
}

static snug_status send_part(sn_pool *pool, sn_residency *weights, size_t part) {
    sn_device *device = pool->device;
    size_t offset = part * weights->part_size;
    SN_TRY(device->backend->copy(device, pool->weight_stream, weights->range.base + offset,
                                 (char *)weights->pinned + offset,
                                 SN_MIN(weights->part_size, weights->image_size - offset)));
    snug_status status =
        device->backend->record_event(device, weights->parts[part], pool->weight_stream);
    if (status != SNUG_OK) {
        (void)device->backend->wait_stream(device, pool->weight_stream);
    }
    return status;
}

snug_status sn_residency_send_parts(sn_pool *pool, sn_residency *weights, size_t count) {
    snug_status status = SNUG_OK;
    pthread_mutex_lock(&weights->sending);
    while (weights->parts_sent < count && status == SNUG_OK) {
        status = send_part(pool, weights, weights->parts_sent);
        weights->parts_sent += status == SNUG_OK;
    }
    pthread_mutex_unlock(&weights->sending);
    return status;
}

static snug_status fill(sn_pool *pool, sn_residency *weights, const void *image) {
    if (!pool->device->is_host) {
        weights->parts_sent = 0;
        SN_TRY(sn_residency_send_parts(pool, weights, 1));
        weights->in_flight = true;
        return SNUG_OK;
    }
    memcpy(weights->range.base, image != NULL ? image : weights->spilled, weights->image_size);
    if (image == NULL) {
        /* Leaves the file's pages to the system, which may drop them. */
        madvise(weights->spilled, weights->image_size, MADV_DONTNEED);
    }
    return SNUG_OK;
}

/* Locked. Ends a move. */
static void settle(sn_pool *pool, sn_residency *weights) {
    weights->state = weights->range.mapped > 0 ? SN_PRESENT : SN_ABSENT;
    sn_refund(pool, SN_ACCOUNT_WEIGHTS, weights->size - weights->range.mapped);
    sn_announce(pool);
}

snug_status sn_residency_restore(sn_pool *pool, sn_residency *weights, const void *image) {
    snug_status status = sn_range_grow(pool->device, &weights->range, weights->size);
    if (status == SNUG_OK) {
        status = fill(pool, weights, image);
    }
    if (status != SNUG_OK) {
        sn_range_shrink(pool->device, &weights->range, 0);
    }
    sn_lock(pool);
    settle(pool, weights);
    sn_unlock(pool);
    return status;
}

snug_status sn_residency_send(sn_pool *pool, sn_residency *weights, bool *in_flight) {
    sn_device *device = pool->device;
    *in_flight = weights->in_flight;
    if (*in_flight) {
        SN_TRY(sn_residency_send_parts(pool, weights, weights->part_count));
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

bool sn_residency_idle(sn_pool *pool, sn_residency *weights) {
    bool idle = weights->state == SN_PRESENT && weights->users == 0 && weights->holds == 0 &&
                weights->size > 0;
    for (size_t i = 0; i < pool->lane_count && idle; i++) {
        idle = sn_lane_reached(pool, &pool->lanes[i], weights->serials[i]);
    }
    return idle;
}

/* Relocks. */
static void await_users(sn_pool *pool, sn_residency *weights) {
    /* The users that a forked child inherits run only in its parent. */
    while (weights->users > 0 && pool->process == getpid()) {
        sn_await_change(pool);
    }
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane_await(pool, &pool->lanes[i], weights->serials[i]);
    }
}

static snug_status leave_device(sn_pool *pool, sn_residency *weights, bool for_good) {
    sn_device *device = pool->device;
    if (device->is_host && weights->spilled == NULL && !for_good) {
        SN_TRY(sn_residency_spill(pool, weights, weights->range.base));
    }
    if (atomic_exchange(&weights->in_flight, false)) {
        (void)device->backend->wait_event(device, weights->parts[weights->parts_sent - 1]);
    }
    sn_range_shrink(device, &weights->range, 0);
    return SNUG_OK;
}

/* Relocks. */
static snug_status withdraw(sn_pool *pool, sn_residency *weights, bool for_good) {
    while (sn_residency_moving(weights)) {
        sn_await_change(pool);
    }
    if (weights->state == SN_ABSENT || weights->size == 0) {
        return SNUG_OK;
    }
    weights->state = SN_GOING;
    sn_announce(pool);
    await_users(pool, weights);
    bool is_held = weights->holds > 0;
    sn_unlock(pool);
    snug_status status = is_held ? sn_fail(SNUG_INVALID_ARGUMENT,
                                           "the weights cannot be evicted while a context that was "
                                           "captured into a CUDA graph lives: release it first")
                                 : leave_device(pool, weights, for_good);
    sn_lock(pool);
    weights->evictions += status == SNUG_OK;
    settle(pool, weights);
    return status;
}

snug_status sn_residency_evict(sn_pool *pool, sn_residency *weights) {
    return withdraw(pool, weights, false);
}

void sn_residency_discard(sn_pool *pool, sn_residency *weights) {
    /* Even an engine without weights has kernels that must outlive its work. */
    await_users(pool, weights);
    (void)withdraw(pool, weights, true);
}

snug_status sn_residency_await(sn_pool *pool, sn_residency *weights, snug_stream stream) {
    size_t arrived = 0;
    bool in_flight = false;
    SN_TRY(sn_residency_send(pool, weights, &in_flight));
    return in_flight ? sn_residency_order(pool->device, weights, stream, SIZE_MAX, &arrived)
                     : SNUG_OK;
}
