/* Builds, finds and evicts plans. Planning happens outside the cache's lock. */
#include <string.h>

#include "base/table.h"
#include "runtime/engine/engine.h"

#define MAX_ENTRIES 256
#define MAX_HOST_BYTES ((size_t)16 << 20)
#define MAX_TILED_HOST_BYTES ((size_t)128 << 20)
#define KEPT_QUOTES 64

/* A tuned entry outlasts this many runs of others, so that passing shapes do not flush it out. */
#define RUNS_OF_GRACE 4096

static size_t staging_offset(const snug_engine *engine) {
    return SN_KEY_HEADER + engine->input_count * sizeof(snug_shape);
}

snug_status sn_key_create(const snug_engine *engine, sn_key *key) {
    key->size = staging_offset(engine) + engine->port_count * sizeof(bool) + sizeof(sn_key_bands);
    key->bytes = sn_alloc(key->size, 1);
    return key->bytes != NULL ? SNUG_OK : sn_fail_host_memory();
}

snug_status sn_key_copy(const sn_key *source, sn_key *key) {
    *key = (sn_key){sn_alloc(source->size, 1), source->size};
    if (key->bytes == NULL) {
        return sn_fail_host_memory();
    }
    memcpy(key->bytes, source->bytes, key->size);
    return SNUG_OK;
}

void sn_key_set_shape(const sn_key *key, size_t input, int rank, const int64_t *dims) {
    snug_shape *shape = (snug_shape *)(key->bytes + SN_KEY_HEADER) + input;
    shape->rank = rank;
    for (int axis = 0; axis < SNUG_MAX_RANK; axis++) {
        shape->dims[axis] = axis < rank ? dims[axis] : 0;
    }
}

const snug_shape *sn_key_shapes(const sn_key *key) {
    return (const snug_shape *)(key->bytes + SN_KEY_HEADER);
}

bool *sn_key_staging(const snug_engine *engine, const sn_key *key) {
    return (bool *)(key->bytes + staging_offset(engine));
}

sn_key_bands *sn_key_bands_of(const sn_key *key) {
    return (sn_key_bands *)(key->bytes + key->size) - 1;
}

static sn_plan_version *retain_version(sn_plan_version *version) {
    if (version != NULL) {
        atomic_fetch_add(&version->references, 1);
    }
    return version;
}

static void release_version(snug_engine *engine, sn_plan_version *version) {
    if (version == NULL || atomic_fetch_sub(&version->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < engine->pool->lane_count; i++) {
        sn_graph_cache_release(engine->pool, &version->graphs[i]);
    }
    sn_plan_release(version->plan);
    sn_free(version);
}

snug_status sn_plan_for_key(const snug_engine *engine, const sn_key *key, sn_effort effort,
                            sn_plan **plan) {
    const bool *staging = sn_key_staging(engine, key);
    sn_request request = {.inputs = sn_key_shapes(key),
                          .staged_inputs = staging,
                          .staged_outputs = staging + engine->input_count,
                          .effort = effort,
                          .tiling = sn_tiling_for(*sn_key_bands_of(key))};
    return sn_plan_first(engine->planner, &request, plan);
}

static snug_status make_plan(const snug_engine *engine, const sn_plan_entry *entry,
                             sn_effort effort, sn_plan **plan) {
    if (entry->parent != NULL) {
        return sn_plan_next(entry->parent->plan, entry->key.bytes + SN_KEY_HEADER, effort, plan);
    }
    return sn_plan_for_key(engine, &entry->key, effort, plan);
}

static snug_status make_version(snug_engine *engine, const sn_plan_entry *entry, sn_effort effort,
                                sn_plan_version **result) {
    sn_plan *plan = NULL;
    SN_TRY(make_plan(engine, entry, effort, &plan));
    sn_plan_version *version =
        sn_alloc(1, sizeof *version + engine->pool->lane_count * sizeof(sn_graph_cache));
    if (version == NULL) {
        sn_plan_release(plan);
        return sn_fail_host_memory();
    }
    atomic_init(&version->references, 1);
    version->id = atomic_fetch_add(&engine->plans.built, 1) + 1;
    version->lineage =
        sn_hash_step(entry->parent != NULL ? entry->parent->lineage : 0,
                     sn_hash(entry->key.bytes + SN_KEY_HEADER, entry->key.size - SN_KEY_HEADER));
    version->plan = plan;
    version->effort = effort;
    version->may_fault = plan->can_fault;
    *result = version;
    return SNUG_OK;
}

static void release_entry(snug_engine *engine, sn_plan_entry *entry) {
    if (entry == NULL || atomic_fetch_sub(&entry->references, 1) > 1) {
        return;
    }
    release_version(engine, entry->current);
    release_version(engine, entry->leanest);
    release_version(engine, entry->parent);
    pthread_mutex_destroy(&entry->tuning);
    sn_free(entry);
}

static snug_status make_entry(snug_engine *engine, const sn_key *key, sn_plan_version *parent,
                              sn_effort effort, sn_plan_entry **result) {
    sn_plan_entry *entry = sn_alloc(1, sizeof *entry + key->size);
    if (entry == NULL) {
        return sn_fail_host_memory();
    }
    atomic_init(&entry->references, 1);
    atomic_init(&entry->due, SN_RUNS_BEFORE_TUNING);
    pthread_mutex_init(&entry->tuning, NULL);
    entry->key = (sn_key){memcpy(entry + 1, key->bytes, key->size), key->size};
    entry->parent = retain_version(parent);
    sn_plan_version *version = NULL;
    snug_status status = make_version(engine, entry, effort, &version);
    if (status != SNUG_OK) {
        release_entry(engine, entry);
        return status;
    }
    atomic_init(&entry->current, version);
    entry->leanest = retain_version(version);
    entry->is_tiled = version->plan->is_tiled;
    *result = entry;
    return SNUG_OK;
}

void sn_plan_ref_release(snug_engine *engine, sn_plan_ref *ref) {
    release_version(engine, ref->version);
    release_entry(engine, ref->entry);
    *ref = (sn_plan_ref){0};
}

void sn_plan_ref_assign(snug_engine *engine, sn_plan_ref *ref, const sn_plan_ref *source) {
    const sn_plan_ref copy = {source->entry, retain_version(source->version)};
    atomic_fetch_add(&copy.entry->references, 1);
    sn_plan_ref_release(engine, ref);
    *ref = copy;
}

/* Needs the lock, as do the functions down to `insert`. */
static sn_plan_ref ref_to(sn_plan_entry *entry, sn_plan_version *version) {
    atomic_fetch_add(&entry->references, 1);
    return (sn_plan_ref){entry, retain_version(version)};
}

static void recount(sn_plan_cache *cache, sn_plan_entry *entry) {
    const sn_plan_version *current = entry->current;
    cache->host_bytes[entry->is_tiled] -= entry->host_bytes;
    entry->host_bytes = sizeof *entry + 2 * entry->key.size + current->plan->host_bytes +
                        (entry->leanest != current ? entry->leanest->plan->host_bytes : 0);
    cache->host_bytes[entry->is_tiled] += entry->host_bytes;
}

static bool is_quoted(const sn_plan_cache *cache, const sn_plan_entry *entry) {
    return entry->quote > 0 && cache->quotes - entry->quote < KEPT_QUOTES;
}

typedef struct victim_search {
    const sn_plan_cache *cache;
    const sn_plan_entry *spared;
    bool takes[2]; /* by `is_tiled` */
    sn_plan_entry *oldest;
} victim_search;

static uint64_t claim_to_stay(const sn_plan_entry *entry) {
    return entry->last_use + (entry->due == SN_SETTLED ? RUNS_OF_GRACE : 0);
}

static void consider_victim(void *user, const void *key, size_t key_size, void *value) {
    (void)key;
    (void)key_size;
    victim_search *search = user;
    sn_plan_entry *entry = value;
    if (entry != search->spared && search->takes[entry->is_tiled] &&
        !is_quoted(search->cache, entry) &&
        (search->oldest == NULL || claim_to_stay(entry) < claim_to_stay(search->oldest))) {
        search->oldest = entry;
    }
}

/* The caller takes over the cache's reference. */
static void remove_entry(sn_plan_cache *cache, sn_plan_entry *entry) {
    sn_map_remove(&cache->entries, entry->key.bytes, entry->key.size);
    cache->host_bytes[entry->is_tiled] -= entry->host_bytes;
    entry->host_bytes = 0;
    for (size_t i = 0; i < SN_PROBATION_LENGTH; i++) {
        cache->probation[i] = cache->probation[i] != entry ? cache->probation[i] : NULL;
    }
}

static bool was_dropped_lately(const sn_plan_cache *cache, uint64_t lineage) {
    for (size_t i = 0; i < SN_MIN(cache->dropped_count, SN_REMEMBERED_KEYS); i++) {
        if (cache->dropped[i] == lineage) {
            return true;
        }
    }
    return false;
}

/* Hands over the entry whose place in the queue `fresh` takes, unless that has earned its stay. */
static sn_plan_entry *put_on_probation(sn_plan_cache *cache, sn_plan_entry *fresh) {
    if (was_dropped_lately(cache, fresh->leanest->lineage)) {
        fresh->runs = 1;
        return NULL;
    }
    sn_plan_entry **place = &cache->probation[cache->probation_count++ % SN_PROBATION_LENGTH];
    sn_plan_entry *oldest = *place;
    *place = fresh;
    if (oldest == NULL || oldest->runs > 1 || oldest->quote > 0 || oldest->expected ||
        oldest->due != SN_RUNS_BEFORE_TUNING) {
        return NULL;
    }
    cache->dropped[cache->dropped_count++ % SN_REMEMBERED_KEYS] = oldest->leanest->lineage;
    remove_entry(cache, oldest);
    return oldest;
}

/* Hands over an entry if the cache is past a bound. */
static sn_plan_entry *remove_excess(sn_plan_cache *cache, const sn_plan_entry *spared) {
    bool is_crowded = cache->entries.count > MAX_ENTRIES;
    victim_search search = {.cache = cache,
                            .spared = spared,
                            .takes = {is_crowded || cache->host_bytes[0] > MAX_HOST_BYTES,
                                      is_crowded || cache->host_bytes[1] > MAX_TILED_HOST_BYTES}};
    if (search.takes[0] || search.takes[1]) {
        sn_map_visit(&cache->entries, consider_victim, &search);
    }
    if (search.oldest != NULL) {
        remove_entry(cache, search.oldest);
    }
    return search.oldest;
}

/* True if these shapes were tuned or announced with nothing staged, as queries do it. */
static bool is_expected(snug_engine *engine, const sn_key *key, sn_plan_entry *fresh) {
    bool *staging = sn_key_staging(engine, &fresh->key);
    memset(staging, 0, engine->port_count * sizeof *staging);
    const sn_plan_entry *sibling = sn_map_get(&engine->plans.entries, fresh->key.bytes, key->size);
    memcpy(fresh->key.bytes, key->bytes, key->size);
    return sibling != NULL && (sibling->expected || sibling->due == SN_SETTLED);
}

/* Chooses `fresh`, or the entry of a thread that was quicker. May hand over a `victim`. */
static snug_status insert(snug_engine *engine, const sn_key *key, sn_plan_entry *fresh,
                          sn_plan_ref *ref, sn_plan_entry **victim) {
    sn_plan_cache *cache = &engine->plans;
    sn_plan_entry *entry = sn_map_get(&cache->entries, key->bytes, key->size);
    if (entry == NULL) {
        if (fresh->parent == NULL && is_expected(engine, key, fresh)) {
            fresh->expected = true;
            fresh->due = 1;
        }
        SN_TRY(sn_map_put(&cache->entries, key->bytes, key->size, fresh));
        atomic_fetch_add(&fresh->references, 1);
        fresh->last_use = cache->clock;
        recount(cache, fresh);
        *victim = put_on_probation(cache, fresh);
        entry = fresh;
    }
    *ref = ref_to(entry, entry->current);
    return SNUG_OK;
}

static void enforce_bounds(snug_engine *engine, const sn_plan_entry *spared) {
    sn_plan_entry *victim;
    do {
        pthread_mutex_lock(&engine->plans.lock);
        victim = remove_excess(&engine->plans, spared);
        pthread_mutex_unlock(&engine->plans.lock);
        release_entry(engine, victim);
    } while (victim != NULL);
}

static bool has_key(const sn_plan_ref *ref, const sn_key *key) {
    return ref->entry != NULL && ref->entry->key.size == key->size &&
           memcmp(ref->entry->key.bytes, key->bytes, key->size) == 0;
}

static snug_status look_up(snug_engine *engine, const sn_key *key, sn_plan_version *parent,
                           sn_effort effort, sn_plan_ref *ref) {
    sn_plan_cache *cache = &engine->plans;
    sn_plan_ref found = {0};
    pthread_mutex_lock(&cache->lock);
    sn_plan_entry *entry =
        has_key(ref, key) ? ref->entry : sn_map_get(&cache->entries, key->bytes, key->size);
    if (entry != NULL) {
        found = ref_to(entry, entry->current);
    }
    pthread_mutex_unlock(&cache->lock);
    if (entry == NULL) {
        SN_TRY(make_entry(engine, key, parent, effort, &entry));
        sn_plan_entry *victim = NULL;
        pthread_mutex_lock(&cache->lock);
        snug_status status = insert(engine, key, entry, &found, &victim);
        pthread_mutex_unlock(&cache->lock);
        release_entry(engine, victim);
        release_entry(engine, entry);
        SN_TRY(status);
        enforce_bounds(engine, found.entry);
    }
    sn_plan_ref_release(engine, ref);
    *ref = found;
    return SNUG_OK;
}

snug_status sn_find_plan(snug_engine *engine, const sn_key *key, sn_plan_version *parent,
                         sn_effort effort, sn_plan_ref *ref) {
    if (!has_key(ref, key) || ref->entry->current != ref->version) {
        SN_TRY(look_up(engine, key, parent, effort, ref));
    }
    atomic_store_explicit(&ref->entry->last_use, atomic_fetch_add(&engine->plans.clock, 1),
                          memory_order_relaxed);
    return ref->version->effort < effort ? sn_plan_ref_replan(engine, ref) : SNUG_OK;
}

snug_status sn_plan_ref_replan(snug_engine *engine, sn_plan_ref *ref) {
    sn_plan_entry *entry = ref->entry;
    sn_plan_version *version = NULL;
    SN_TRY(make_version(engine, entry, SN_EFFORT_THOROUGH, &version));
    sn_plan_version *outdone = NULL;
    pthread_mutex_lock(&engine->plans.lock);
    sn_plan_version *replaced = NULL;
    /* A query's search that began before the tuning must not undo it. */
    if (entry->due != SN_SETTLED || entry->current == ref->version) {
        replaced = atomic_exchange(&entry->current, retain_version(version));
    }
    if (version->plan->scratch_size <= entry->leanest->plan->scratch_size) {
        outdone = entry->leanest;
        entry->leanest = retain_version(version);
    }
    version->allows_graphs = entry->due == SN_SETTLED;
    if (entry->host_bytes > 0) {
        recount(&engine->plans, entry);
    }
    pthread_mutex_unlock(&engine->plans.lock);
    release_version(engine, outdone);
    release_version(engine, replaced);
    release_version(engine, ref->version);
    ref->version = version;
    return SNUG_OK;
}

snug_status sn_plan_ref_use_leanest(snug_engine *engine, sn_plan_ref *ref) {
    if (ref->version->effort == SN_EFFORT_QUICK) {
        SN_TRY(sn_plan_ref_replan(engine, ref));
    }
    pthread_mutex_lock(&engine->plans.lock);
    sn_plan_version *leanest = retain_version(ref->entry->leanest);
    pthread_mutex_unlock(&engine->plans.lock);
    release_version(engine, ref->version);
    ref->version = leanest;
    return SNUG_OK;
}

snug_status sn_plan_ref_squeeze(snug_engine *engine, size_t room, sn_plan_ref *ref) {
    const sn_plan *plan = ref->version->plan;
    bool may_shrink = plan->live_size <= room || ref->version->effort != SN_EFFORT_QUICK;
    return plan->scratch_size > room && may_shrink ? sn_plan_ref_use_leanest(engine, ref) : SNUG_OK;
}

void sn_plan_ref_quote(snug_engine *engine, const sn_plan_ref *ref) {
    sn_plan_cache *cache = &engine->plans;
    pthread_mutex_lock(&cache->lock);
    if (!is_quoted(cache, ref->entry)) {
        ref->entry->quote = ++cache->quotes;
    }
    pthread_mutex_unlock(&cache->lock);
}

void sn_plan_ref_allow_graphs(snug_engine *engine, const sn_plan_ref *ref) {
    pthread_mutex_lock(&engine->plans.lock);
    sn_plan_version *current = ref->entry->current;
    current->allows_graphs = true;
    ref->entry->leanest->allows_graphs = true;
    pthread_mutex_unlock(&engine->plans.lock);
}

static void release_visited(void *engine, const void *key, size_t key_size, void *entry) {
    (void)key;
    (void)key_size;
    release_entry(engine, entry);
}

void sn_plan_cache_clear(snug_engine *engine) {
    sn_map_visit(&engine->plans.entries, release_visited, engine);
    sn_map_release(&engine->plans.entries, NULL);
}
