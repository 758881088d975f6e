/* Keeps CUDA graphs within their share of the pool's memory. */
#include "runtime/memory/accounts.h"

/* The driver does not say what a graph holds. CUDA takes about 3.3 KiB for each launch. */
#define BYTES_PER_STEP ((size_t)4 << 10)
#define BYTES_PER_SET ((size_t)16 << 10)
#define MOST_BYTES ((size_t)128 << 20)
#define SHARE_OF_LIMIT 16

/* A set gives way to another only after this many runs of others. Were it the least
 * recently used that went, a round of more sets than fit would capture on every request. */
#define RUNS_BEFORE_STALE 1024

/* Relocks. */
static void erase(sn_pool *pool, sn_graph_cache *cache) {
    sn_graph_memory *memory = &pool->graphs;
    sn_graph_set set = cache->set;
    cache->set = (sn_graph_set){0};
    if (set.bytes == 0) {
        return;
    }
    for (size_t i = 0; i < memory->caches.count; i++) {
        if (memory->caches.items[i] == cache) {
            memory->caches.items[i] = memory->caches.items[--memory->caches.count];
        }
    }
    sn_unlock(pool);
    for (size_t i = 0; i < set.ranges.count; i++) {
        pool->device->backend->destroy_graph(pool->device, set.ranges.items[i].graph);
    }
    sn_vector_release(&set.ranges);
    sn_lock(pool);
    sn_refund(pool, SN_ACCOUNT_GRAPHS, set.bytes);
    sn_announce(pool);
}

void sn_graph_cache_release(sn_pool *pool, sn_graph_cache *cache) {
    if (cache->last_use > 0) {
        sn_lock(pool);
        erase(pool, cache);
        sn_unlock(pool);
        sn_vector_release(&cache->ports);
    }
}

size_t sn_graphs_idle_bytes(const sn_pool *pool) {
    size_t bytes = 0;
    for (size_t i = 0; i < pool->graphs.caches.count; i++) {
        const sn_graph_cache *cache = pool->graphs.caches.items[i];
        bytes += cache->busy ? 0 : cache->set.bytes;
    }
    return bytes;
}

/* Relocks if it returns true. */
static bool erase_oldest(sn_pool *pool, uint64_t least_age) {
    const sn_graph_memory *memory = &pool->graphs;
    sn_graph_cache *oldest = NULL;
    for (size_t i = 0; i < memory->caches.count; i++) {
        sn_graph_cache *cache = memory->caches.items[i];
        if (!cache->busy && memory->clock - cache->last_use >= least_age &&
            (oldest == NULL || cache->last_use < oldest->last_use)) {
            oldest = cache;
        }
    }
    if (oldest != NULL) {
        erase(pool, oldest);
    }
    return oldest != NULL;
}

bool sn_graphs_release_one(sn_pool *pool) {
    return erase_oldest(pool, 0);
}

/* Relocks. Counts a set, if that takes room from nothing but stale ones. */
static bool admit(sn_pool *pool, sn_graph_cache *cache, size_t bytes) {
    sn_graph_memory *memory = &pool->graphs;
    size_t share = SN_MIN(MOST_BYTES, pool->limit / SHARE_OF_LIMIT);
    while (pool->held[SN_ACCOUNT_GRAPHS] + bytes > share ||
           sn_committed(pool) + bytes > pool->limit) {
        if (bytes > share || !erase_oldest(pool, RUNS_BEFORE_STALE)) {
            return false;
        }
    }
    if (sn_vector_push(&memory->caches, cache) != SNUG_OK) {
        return false;
    }
    cache->set.bytes = bytes;
    sn_charge(pool, SN_ACCOUNT_GRAPHS, bytes);
    return true;
}

void sn_graph_cache_acquire(sn_pool *pool, sn_graph_cache *cache) {
    sn_lock(pool);
    atomic_store_explicit(&cache->busy, true, memory_order_relaxed);
    cache->last_use = ++pool->graphs.clock;
    sn_unlock(pool);
}

bool sn_graph_cache_renew(sn_pool *pool, sn_graph_cache *cache, size_t step_count) {
    sn_lock(pool);
    erase(pool, cache);
    bool admitted =
        step_count > 0 && admit(pool, cache, BYTES_PER_SET + step_count * BYTES_PER_STEP);
    sn_unlock(pool);
    return admitted;
}
