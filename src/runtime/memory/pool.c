/* Opens and closes the pool, and answers questions about it. */
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/memory/accounts.h"

static bool has_limited_addresses(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

snug_status sn_pool_open(sn_pool *pool, sn_device *device, const snug_runtime_options *options) {
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_init(&pool->sharing, NULL);
    pthread_mutex_init(&pool->pinned.lock, NULL);
    sn_condition_init(&pool->changed);
    pool->device = device;
    pool->mapper.device = device;
    pool->pinned.device = device;
    pool->process = getpid();
    pool->conserves_addresses = device->is_host && has_limited_addresses();
    pool->budget = options->budget;
    pool->limit = SN_MIN(device->capacity, options->budget > 0 ? options->budget : SN_MAX_BYTES);
    pool->allocator = options->scratch_allocator;
    pool->cache_folder = options->cache_dir;
    pool->lanes = sn_alloc((size_t)options->lanes, sizeof *pool->lanes);
    if (pool->lanes == NULL) {
        return sn_fail_host_memory();
    }
    pool->lane_count = (size_t)options->lanes;
    if (!device->is_host) {
        SN_TRY(device->backend->create_stream(device, &pool->weight_stream));
    }
    return sn_housekeeper_start(pool, options->idle_timeout_ms);
}

void sn_pool_close(sn_pool *pool) {
    sn_device *device = pool->device;
    sn_housekeeper_stop(pool);
    sn_release_idle_memory(pool);
    sn_buffers_close(pool);
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane_close(pool, &pool->lanes[i]);
    }
    if (pool->weight_stream != NULL) {
        device->backend->destroy_stream(device, pool->weight_stream);
    }
    sn_pinned_close(&pool->pinned);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->pinned.lock);
    pthread_mutex_destroy(&pool->sharing);
    pthread_mutex_destroy(&pool->lock);
    sn_vector_release(&pool->graphs.caches);
    sn_vector_release(&pool->pieces);
    sn_vector_release(&pool->slabs);
    sn_vector_release(&pool->loans);
    sn_free(pool->lanes);
}

snug_memory sn_pool_usage(sn_pool *pool) {
    sn_lock(pool);
    snug_memory usage = {
        .weights = pool->held[SN_ACCOUNT_WEIGHTS],
        .scratch = pool->held[SN_ACCOUNT_SCRATCH],
        .buffers = pool->held[SN_ACCOUNT_BUFFERS],
        .total = sn_held(pool),
        .peak = SN_MAX(pool->peak, sn_held(pool)),
        .budget = pool->budget,
        .replays = pool->held[SN_ACCOUNT_GRAPHS],
        .copied_weights = pool->copied_weights,
        .mappings = pool->mapper.mappings,
        .mapping_microseconds = pool->mapper.microseconds,
    };
    sn_unlock(pool);
    return usage;
}

bool sn_pool_has_waiters(sn_pool *pool) {
    sn_lock(pool);
    bool has_waiters = pool->queue != NULL;
    sn_unlock(pool);
    return has_waiters;
}

void sn_pool_wake(sn_pool *pool) {
    sn_lock(pool);
    sn_announce(pool);
    sn_unlock(pool);
}

uint64_t sn_pool_claim_count(sn_pool *pool) {
    sn_lock(pool);
    uint64_t count = pool->clock;
    sn_unlock(pool);
    return count;
}

void sn_pool_return_loans(sn_pool *pool) {
    if (pool->allocator.allocate != NULL) {
        sn_lock(pool);
        sn_return_loans(pool);
        sn_unlock(pool);
    }
}
