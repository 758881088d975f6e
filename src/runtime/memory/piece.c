/* Moves one piece of weights to the device and off it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/memory/pool.h"

/* Each part costs a copy and an event, which is worth it only for a copy of some length. */
#define PAGES_PER_SMALLEST_PART 2

static snug_status pin(sn_device *device, sn_piece *piece, const char *bytes) {
    size_t even_share = piece->filled / SN_MAX_WEIGHT_PARTS + 1;
    piece->part_size = SN_MAX(sn_round_up(even_share, SN_BUFFER_ALIGNMENT),
                              PAGES_PER_SMALLEST_PART * device->granularity);
    while (piece->part_count * piece->part_size < piece->filled) {
        SN_TRY(device->backend->create_event(device, false, &piece->parts[piece->part_count]));
        piece->part_count++;
    }
    void *pinned = NULL;
    SN_TRY(device->backend->allocate_pinned(device, piece->filled, &pinned));
    piece->copy = memcpy(pinned, bytes, piece->filled);
    return SNUG_OK;
}

snug_status sn_piece_create(sn_pool *pool, char *address, const char *bytes, size_t filled,
                            sn_piece **result) {
    sn_piece *piece = sn_alloc(1, sizeof *piece);
    if (piece == NULL) {
        return sn_fail_host_memory();
    }
    piece->address = address;
    piece->size = sn_whole_pages(pool, filled);
    piece->filled = filled;
    piece->source = pool->device->is_host ? bytes : NULL;
    pthread_mutex_init(&piece->sending, NULL);
    snug_status status = pool->device->is_host ? SNUG_OK : pin(pool->device, piece, bytes);
    if (status != SNUG_OK) {
        sn_piece_destroy(pool, piece);
        return status;
    }
    *result = piece;
    return SNUG_OK;
}

void sn_piece_destroy(sn_pool *pool, sn_piece *piece) {
    if (piece == NULL) {
        return;
    }
    sn_device *device = pool->device;
    sn_piece_leave(pool, piece);
    for (size_t part = 0; part < piece->part_count; part++) {
        device->backend->destroy_event(device, piece->parts[part]);
    }
    if (piece->copy != NULL && device->is_host) {
        munmap(piece->copy, piece->filled);
    } else if (piece->copy != NULL) {
        device->backend->free_pinned(device, piece->copy);
    }
    pthread_mutex_destroy(&piece->sending);
    sn_vector_release(&piece->owners);
    sn_free(piece);
}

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

snug_status sn_piece_spill(const sn_pool *pool, sn_piece *piece) {
    if (piece->copy != NULL) {
        return SNUG_OK;
    }
    const char *bytes = piece->source != NULL ? piece->source : piece->address;
    /* /tmp comes last because it is often memory. */
    const char *folders[] = {secure_getenv("TMPDIR"), pool->cache_folder, "/var/tmp", "/tmp"};
    int error = 0;
    for (size_t i = 0; i < SN_COUNT_OF(folders); i++) {
        int file = open_unlinked(folders[i]);
        void *mapping = file >= 0 && write_all(file, bytes, piece->filled)
                            ? mmap(NULL, piece->filled, PROT_READ, MAP_SHARED, file, 0)
                            : MAP_FAILED;
        error = errno;
        if (file >= 0) {
            close(file);
        }
        if (mapping != MAP_FAILED) {
            piece->copy = mapping;
            return SNUG_OK;
        }
    }
    return sn_fail(SNUG_IO_ERROR, "cannot write %s of evicted weights to a temporary file: %s",
                   sn_size_text(piece->filled).chars, strerror(error));
}

static snug_status send_part(sn_pool *pool, sn_piece *piece, size_t part) {
    sn_device *device = pool->device;
    size_t offset = part * piece->part_size;
    SN_TRY(device->backend->copy(device, pool->weight_stream, piece->address + offset,
                                 piece->copy + offset,
                                 SN_MIN(piece->part_size, piece->filled - offset)));
    snug_status status =
        device->backend->record_event(device, piece->parts[part], pool->weight_stream);
    if (status != SNUG_OK) {
        (void)device->backend->wait_stream(device, pool->weight_stream);
    }
    return status;
}

/* Starts the copies of the first `count` parts, unless they have started. */
static snug_status send_parts(sn_pool *pool, sn_piece *piece, size_t count) {
    snug_status status = SNUG_OK;
    pthread_mutex_lock(&piece->sending);
    while (piece->parts_sent < count && status == SNUG_OK) {
        status = send_part(pool, piece, piece->parts_sent);
        piece->parts_sent += status == SNUG_OK;
    }
    pthread_mutex_unlock(&piece->sending);
    return status;
}

static snug_status fill(sn_pool *pool, sn_piece *piece) {
    if (!pool->device->is_host) {
        piece->parts_sent = 0;
        SN_TRY(send_parts(pool, piece, 1));
        piece->in_flight = true;
    } else if (piece->source != NULL) {
        memcpy(piece->address, piece->source, piece->filled);
    } else {
        memcpy(piece->address, piece->copy, piece->filled);
        /* Leaves the file's pages to the system, which may drop them. */
        madvise(piece->copy, piece->filled, MADV_DONTNEED);
    }
    return SNUG_OK;
}

snug_status sn_piece_enter(sn_pool *pool, sn_piece *piece) {
    SN_TRY(sn_map_pages(&pool->mapper, piece->address, piece->size, &piece->pages));
    snug_status status = fill(pool, piece);
    if (status != SNUG_OK) {
        sn_piece_leave(pool, piece);
    }
    return status;
}

void sn_piece_leave(sn_pool *pool, sn_piece *piece) {
    sn_device *device = pool->device;
    if (atomic_exchange(&piece->in_flight, false)) {
        (void)device->backend->wait_event(device, piece->parts[piece->parts_sent - 1]);
    }
    if (piece->pages != NULL) {
        sn_unmap_pages(&pool->mapper, piece->address, piece->size, piece->pages);
        piece->pages = NULL;
    }
}

snug_status sn_piece_send(sn_pool *pool, sn_piece *piece, bool *in_flight) {
    sn_device *device = pool->device;
    *in_flight = piece->in_flight;
    if (*in_flight) {
        SN_TRY(send_parts(pool, piece, piece->part_count));
        *in_flight = !device->backend->event_done(device, piece->parts[piece->part_count - 1]);
        if (!*in_flight) {
            piece->in_flight = false;
        }
    }
    return SNUG_OK;
}

/* On the host any part of a mapping can be given back, so no byte has to move. */
static snug_status divide_in_place(sn_device *device, sn_piece *whole, sn_piece *halves[2]) {
    if (whole->pages != NULL) {
        sn_pages *first = NULL;
        SN_TRY(device->backend->create_pages(device, halves[0]->size, &first));
        snug_status status =
            device->backend->create_pages(device, halves[1]->size, &halves[1]->pages);
        device->backend->destroy_pages(device, status == SNUG_OK ? whole->pages : first);
        SN_TRY(status);
        halves[0]->pages = first;
        whole->pages = NULL;
    }
    if (whole->copy != NULL) {
        halves[0]->copy = whole->copy;
        halves[1]->copy = whole->copy + halves[0]->size;
        whole->copy = NULL;
    }
    return SNUG_OK;
}

/* A half that cannot be mapped now is left for its next request to bring in. */
static void map_anew(sn_pool *pool, sn_piece *whole, sn_piece *halves[2]) {
    sn_piece_leave(pool, whole);
    for (size_t i = 0; i < 2; i++) {
        bool in_flight = false;
        if (sn_piece_enter(pool, halves[i]) == SNUG_OK &&
            sn_piece_send(pool, halves[i], &in_flight) != SNUG_OK) {
            sn_piece_leave(pool, halves[i]);
        }
    }
}

snug_status sn_piece_divide(sn_pool *pool, sn_piece *whole, size_t size, sn_piece *halves[2]) {
    bool is_host = pool->device->is_host;
    const size_t bounds[] = {0, size, whole->filled};
    snug_status status = SNUG_OK;
    halves[0] = halves[1] = NULL;
    for (size_t i = 0; i < 2 && status == SNUG_OK; i++) {
        const char *bytes = is_host ? NULL : whole->copy + bounds[i];
        status = sn_piece_create(pool, whole->address + bounds[i], bytes, bounds[i + 1] - bounds[i],
                                 &halves[i]);
        if (status == SNUG_OK) {
            status = sn_vector_reserve(&halves[i]->owners, whole->owners.count);
        }
    }
    if (status == SNUG_OK && is_host) {
        status = divide_in_place(pool->device, whole, halves);
    }
    if (status != SNUG_OK) {
        sn_piece_destroy(pool, halves[0]);
        sn_piece_destroy(pool, halves[1]);
    } else if (whole->pages != NULL) {
        map_anew(pool, whole, halves);
    }
    return status;
}
