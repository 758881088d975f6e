/* Finds an engine's tensors among those that the pool has, and makes a slab of the rest. */
#include "runtime/memory/sharing.h"

#include <string.h>

#include "runtime/memory/accounts.h"
#include "runtime/memory/ownership.h"

typedef struct tensor {
    sn_digest digest;
    size_t size;
    char *address; /* on the device; NULL until it has a place */
} tensor;

typedef struct sn_slab {
    char *base;
    size_t size;               /* in whole pages */
    size_t filled;             /* the bytes of its tensors */
    SN_VECTOR(tensor) tensors; /* by address; those of destroyed pieces stay */
    sn_map by_digest;          /* to the first of the equal tensors */
} sn_slab;

/* Neighbouring pages of one slab. */
typedef struct stretch {
    char *address;
    size_t size;
} stretch;

typedef struct weight_search {
    sn_pool *pool;
    char *image;
    const sn_image_block *blocks;
    tensor *tensors; /* by block */
    size_t count;
    SN_VECTOR(stretch) shared;
} weight_search;

/* Digests are not proof against a file that was made to collide, so the bytes decide. */
static bool piece_has(sn_pool *pool, sn_piece *piece, size_t offset, const char *bytes,
                      size_t size) {
    if (!pool->device->is_host) {
        return memcmp(piece->copy + offset, bytes, size) == 0;
    }
    sn_lock(pool);
    while (sn_piece_moving(piece)) {
        sn_await_change(pool);
    }
    const char *content = piece->state == SN_PRESENT ? piece->address : piece->copy;
    piece->is_compared = true;
    sn_unlock(pool);
    bool is_equal = memcmp(content + offset, bytes, size) == 0;
    sn_lock(pool);
    piece->is_compared = false;
    sn_announce(pool);
    sn_unlock(pool);
    return is_equal;
}

static bool is_equal(const weight_search *self, size_t index, const tensor *candidate) {
    const tensor *wanted = &self->tensors[index];
    if (candidate->size != wanted->size || !sn_digests_equal(candidate->digest, wanted->digest)) {
        return false;
    }
    const char *bytes = self->image + self->blocks[index].offset;
    for (size_t done = 0; done < wanted->size;) {
        sn_piece *piece = sn_find_piece(self->pool, candidate->address + done);
        if (piece == NULL) {
            return false;
        }
        size_t offset = (size_t)(candidate->address + done - piece->address);
        size_t size = SN_MIN(wanted->size - done, piece->size - offset);
        if (!piece_has(self->pool, piece, offset, bytes + done, size)) {
            return false;
        }
        done += size;
    }
    return true;
}

/* Gives the tensors without a place their equals in the slab, and adds up their bytes by page. Of
 * several equals, the one behind the previous match keeps the pages together. */
static void match(weight_search *self, const sn_slab *slab, size_t *bytes_by_page) {
    size_t page = self->pool->device->granularity;
    const tensor *next = slab->tensors.items;
    for (size_t i = 0; i < self->count; i++) {
        tensor *wanted = &self->tensors[i];
        if (wanted->address != NULL) {
            continue;
        }
        const tensor *found = next;
        if (next == slab->tensors.items + slab->tensors.count || !is_equal(self, i, next)) {
            found = sn_map_get(&slab->by_digest, &wanted->digest, sizeof wanted->digest);
            if (found == NULL || !is_equal(self, i, found)) {
                continue;
            }
        }
        next = found + 1;
        wanted->address = found->address;
        size_t start = (size_t)(found->address - slab->base);
        for (size_t at = start; at < start + found->size; at += page - at % page) {
            bytes_by_page[at / page] += SN_MIN(page - at % page, start + found->size - at);
        }
    }
}

static void forget_matches(weight_search *self, stretch pages) {
    for (size_t i = 0; i < self->count; i++) {
        if ((uintptr_t)self->tensors[i].address - (uintptr_t)pages.address < pages.size) {
            self->tensors[i].address = NULL;
        }
    }
}

/* An engine needs all of each page that it shares, so it shares only stretches of which it has a
 * use for half. */
static snug_status keep_dense_stretches(weight_search *self, const sn_slab *slab,
                                        const size_t *bytes_by_page) {
    size_t page = self->pool->device->granularity;
    for (size_t first = 0; first < slab->size / page; first++) {
        size_t end = first;
        size_t bytes = 0;
        for (; end < slab->size / page && bytes_by_page[end] > 0; end++) {
            bytes += bytes_by_page[end];
        }
        stretch pages = {slab->base + first * page, (end - first) * page};
        if (bytes > 0 && 2 * bytes >= SN_MIN(pages.size, slab->filled)) {
            SN_TRY(sn_vector_push(&self->shared, pages));
        } else if (bytes > 0) {
            forget_matches(self, pages);
        }
        first = end;
    }
    return SNUG_OK;
}

static snug_status search_slab(weight_search *self, const sn_slab *slab) {
    size_t *bytes_by_page = sn_alloc(slab->size / self->pool->device->granularity, sizeof(size_t));
    if (bytes_by_page == NULL) {
        return sn_fail_host_memory();
    }
    match(self, slab, bytes_by_page);
    snug_status status = keep_dense_stretches(self, slab, bytes_by_page);
    sn_free(bytes_by_page);
    return status;
}

static size_t unplaced_bytes(const weight_search *self) {
    size_t bytes = 0;
    for (size_t i = 0; i < self->count; i++) {
        bytes += self->tensors[i].address == NULL ? self->tensors[i].size : 0;
    }
    return bytes;
}

/* Sharing must save a page. It may cost the engine a few pages more than it would need alone, which
 * one that nearly fills the budget cannot afford. */
static bool is_worth_sharing(const weight_search *self, size_t image_size) {
    const sn_pool *pool = self->pool;
    size_t alone = sn_whole_pages(pool, image_size);
    size_t own = sn_whole_pages(pool, unplaced_bytes(self));
    size_t needed = own;
    for (size_t i = 0; i < self->shared.count; i++) {
        needed += self->shared.items[i].size;
    }
    return own < alone && needed <= SN_MAX(alone, pool->limit - pool->limit / 8);
}

static snug_status open_slab(sn_pool *pool, size_t filled, sn_slab **result) {
    SN_TRY(sn_vector_reserve(&pool->slabs, pool->slabs.count + 1));
    sn_slab *slab = sn_alloc(1, sizeof *slab);
    if (slab == NULL) {
        return sn_fail_host_memory();
    }
    *slab = (sn_slab){.size = sn_whole_pages(pool, filled), .filled = filled};
    *result = pool->slabs.items[pool->slabs.count++] = slab;
    void *base = NULL;
    SN_TRY(pool->device->backend->reserve(pool->device, slab->size, &base));
    slab->base = base;
    return SNUG_OK;
}

static snug_status place_the_rest(weight_search *self, sn_residency *weights) {
    size_t filled = unplaced_bytes(self);
    if (filled == 0) {
        return SNUG_OK;
    }
    sn_slab *slab = NULL;
    SN_TRY(open_slab(self->pool, filled, &slab));
    SN_TRY(sn_vector_reserve(&slab->tensors, self->count));
    size_t offset = 0;
    for (size_t i = 0; i < self->count; i++) {
        tensor *own = &self->tensors[i];
        if (own->address != NULL) {
            continue;
        }
        if (offset != self->blocks[i].offset) {
            memmove(self->image + offset, self->image + self->blocks[i].offset, own->size);
        }
        own->address = slab->base + offset;
        offset += own->size;
        tensor *listed = &slab->tensors.items[slab->tensors.count++];
        *listed = *own;
        if (sn_map_get(&slab->by_digest, &own->digest, sizeof own->digest) == NULL) {
            SN_TRY(sn_map_put(&slab->by_digest, &own->digest, sizeof own->digest, listed));
        }
    }
    return sn_own_new_pieces(self->pool, weights, slab->base, self->image, filled);
}

static snug_status place_all(weight_search *self, sn_residency *weights) {
    sn_pool *pool = self->pool;
    for (size_t i = 0; i < pool->slabs.count; i++) {
        SN_TRY(search_slab(self, pool->slabs.items[i]));
    }
    bool shares = is_worth_sharing(self, weights->image_size);
    for (size_t i = 0; i < self->shared.count; i++) {
        stretch pages = self->shared.items[i];
        if (shares) {
            SN_TRY(sn_own_shared_pieces(pool, weights, pages.address, pages.size));
        } else {
            forget_matches(self, pages);
        }
    }
    return place_the_rest(self, weights);
}

snug_status sn_share_weights(sn_pool *pool, sn_residency *weights, char *image,
                             sn_image_block *blocks, size_t count) {
    weight_search self = {.pool = pool, .image = image, .blocks = blocks, .count = count};
    self.tensors = sn_alloc(count, sizeof *self.tensors);
    if (self.tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        self.tensors[i] = (tensor){.digest = blocks[i].digest, .size = blocks[i].size};
    }
    snug_status status = place_all(&self, weights);
    for (size_t i = 0; i < count; i++) {
        blocks[i].offset = (uintptr_t)self.tensors[i].address - (uintptr_t)weights->base;
    }
    sn_vector_release(&self.shared);
    sn_free(self.tensors);
    return status;
}

static bool is_empty(const sn_pool *pool, const sn_slab *slab) {
    for (size_t i = 0; i < pool->pieces.count && slab->base != NULL; i++) {
        if ((uintptr_t)pool->pieces.items[i]->address - (uintptr_t)slab->base < slab->size) {
            return false;
        }
    }
    return true;
}

void sn_close_empty_slabs(sn_pool *pool) {
    size_t kept = 0;
    for (size_t i = 0; i < pool->slabs.count; i++) {
        sn_slab *slab = pool->slabs.items[i];
        if (!is_empty(pool, slab)) {
            pool->slabs.items[kept++] = slab;
            continue;
        }
        if (slab->base != NULL) {
            pool->device->backend->unreserve(pool->device, slab->base, slab->size);
        }
        sn_vector_release(&slab->tensors);
        sn_map_release(&slab->by_digest, NULL);
        sn_free(slab);
    }
    pool->slabs.count = kept;
}
