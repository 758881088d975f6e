/* The CUDA graphs that plans keep, as memory that the pool counts and may take back. */
#pragma once

#include "runtime/memory/lane.h"

/* Consecutive steps of a plan, as one graph. */
typedef struct sn_captured_range {
    size_t first; /* steps */
    size_t end;
    sn_graph_exec *graph;
} sn_captured_range;

typedef enum sn_coverage {
    SN_COVERS_NOTHING,
    SN_COVERS_INNER_STEPS, /* those that touch none of the caller's tensors */
    SN_COVERS_ALL_STEPS,
} sn_coverage;

typedef struct sn_graph_set {
    sn_coverage coverage;
    SN_VECTOR(sn_captured_range) ranges;
    size_t bytes; /* its part of the pool's account */
} sn_graph_set;

/* Addresses count as stable once they have been the same for more runs than `probation`. */
typedef struct sn_stability {
    uint64_t runs;
    uint64_t probation;
} sn_stability;

/* A space of the caller's that some step touches, and where it was last. */
typedef struct sn_port_address {
    int32_t space;
    const char *address;
} sn_port_address;

/* The graphs of one plan on one lane. Zero is a cache that was never used. While busy it belongs to
 * the owner of its lane; otherwise its graphs may be taken under the pool's lock. */
typedef struct sn_graph_cache {
    sn_graph_set set;
    const char *scratch;
    SN_VECTOR(sn_port_address) ports;
    sn_stability scratch_stability;
    sn_stability port_stability;
    atomic_bool busy;
    uint64_t last_use;
} sn_graph_cache;

/* Guarded by the pool's lock. */
typedef struct sn_graph_memory {
    SN_VECTOR(sn_graph_cache *) caches; /* those whose graphs are counted */
    uint64_t clock;
} sn_graph_memory;

/* Between these two calls the pool leaves the cache's graphs alone. */
void sn_graph_cache_acquire(sn_pool *pool, sn_graph_cache *cache);

static inline void sn_graph_cache_yield(sn_graph_cache *cache) {
    atomic_store_explicit(&cache->busy, false, memory_order_release);
}

/* Destroys the cache's graphs, and counts new ones for this many steps. False if there are none, or
 * if they would take room from graphs that are in use. */
bool sn_graph_cache_renew(sn_pool *pool, sn_graph_cache *cache, size_t step_count);

void sn_graph_cache_release(sn_pool *pool, sn_graph_cache *cache);

/* Locked. The bytes that could be released now. */
size_t sn_graphs_idle_bytes(const sn_pool *pool);

/* Relocks if it returns true. Destroys the graphs of the least recently used idle cache. */
bool sn_graphs_release_one(sn_pool *pool);
