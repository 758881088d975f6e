/* An engine's cache of plans.
 *
 * An entry stands for one key: a first segment's shapes and staging, or a later segment's parent
 * and the bytes read. It goes through versions: quick, then thorough and tuned. Since a tuned plan
 * may need more scratch than a query promised, the entry also keeps its leanest version.
 *
 * Where sizes vary, most keys never come again. So a new entry is on probation, in a short queue,
 * and stays only if it runs twice meanwhile or its key was seen lately. Passing sizes then take
 * turns in a little warm memory, and push out nothing that recurs. This is the 2Q policy. */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "plan/plan.h"
#include "runtime/memory/graph_memory.h"

typedef struct sn_plan_version {
    atomic_int references;
    uint64_t id;
    uint64_t lineage; /* a hash of its key and its ancestors', which outlasts their ids */
    sn_plan *plan;
    sn_effort effort;
    bool may_fault;
    atomic_bool launched;      /* libraries finish loading a kernel at its first launch */
    atomic_bool allows_graphs; /* it recurs, and is not about to be replaced */
    sn_graph_cache graphs[];   /* by lane */
} sn_plan_version;

/* A key begins with the parent version's id, or zero. A first segment's goes on with a shape per
 * input, a flag per input and output, and an sn_key_bands; a later segment's with the bytes read.
 */
typedef struct sn_key {
    char *bytes;
    size_t size;
} sn_key;

typedef struct sn_key_bands {
    uint8_t level;      /* bands.c's measure of their size; 0 for no tiling */
    bool holds_outputs; /* none may leave scratch before the end */
} sn_key_bands;

/* More than the sizes of bands that are tried for one request. */
#define SN_BAND_LEVELS 24

#define SN_KEY_HEADER sizeof(uint64_t)

#define SN_RUNS_BEFORE_TUNING 3

/* For `due`, once the entry has had its tuning. */
#define SN_SETTLED UINT64_MAX

/* For `due`, while the entry has a job in the background. */
#define SN_QUEUED (SN_SETTLED - 1)

typedef struct sn_plan_entry {
    atomic_int references;
    sn_key key;
    sn_plan_version *parent;
    _Atomic(sn_plan_version *)
        current; /* changes under the cache's lock, which guards the next three */
    sn_plan_version *leanest;
    size_t host_bytes; /* its part of the cache's; 0 once it has left */
    uint64_t quote;    /* the number of the query that gave out its size, or 0 */
    atomic_uint_fast64_t last_use;
    atomic_uint_fast64_t runs;
    atomic_uint_fast64_t due; /* the run at which to tune it */
    atomic_bool expected;     /* the caller named these shapes, so they need not prove to recur */
    atomic_size_t least;      /* 0 until sn_find_least_scratch has been asked */
    bool is_tiled;            /* its host bytes count against a bound of their own */

    /* What bands.c has learnt of the request in bands, by level modulo SN_BAND_LEVELS. */
    atomic_size_t tiled_needs[SN_BAND_LEVELS]; /* 0 until it is known */
    atomic_uint capped_levels;                 /* a bit for each whose plan `is_capped` */

    pthread_mutex_t tuning; /* held by the one thread that tunes it */
} sn_plan_entry;

#define SN_PROBATION_LENGTH 24
#define SN_REMEMBERED_KEYS 256

typedef struct sn_plan_cache {
    pthread_mutex_t lock; /* guards the fields that are not atomic */
    sn_map entries;
    size_t host_bytes[2]; /* by `is_tiled` */
    uint64_t quotes;

    /* Two rings, with counts of all that was ever put in them: the entries on probation, NULL for
     * one that has been evicted since, and the lineages of those that failed it. */
    sn_plan_entry *probation[SN_PROBATION_LENGTH];
    size_t probation_count;
    uint64_t dropped[SN_REMEMBERED_KEYS];
    size_t dropped_count;

    atomic_uint_fast64_t clock;
    atomic_uint_fast64_t built;
    atomic_uint_fast64_t tunings; /* of shapes that were not expected */
} sn_plan_cache;

/* A reference to an entry and to one of its versions. Zero is none. */
typedef struct sn_plan_ref {
    sn_plan_entry *entry;
    sn_plan_version *version;
} sn_plan_ref;

/* A zeroed or copied key for a first segment, to be freed with sn_free(key->bytes), and its parts.
 */
SNUG_MUST_CHECK snug_status sn_key_create(const snug_engine *engine, sn_key *key);
SNUG_MUST_CHECK snug_status sn_key_copy(const sn_key *source, sn_key *key);
void sn_key_set_shape(const sn_key *key, size_t input, int rank, const int64_t *dims);
const snug_shape *sn_key_shapes(const sn_key *key);
bool *sn_key_staging(const snug_engine *engine, const sn_key *key);
sn_key_bands *sn_key_bands_of(const sn_key *key);

/* Plans a first segment, and keeps nothing. */
SNUG_MUST_CHECK snug_status sn_plan_for_key(const snug_engine *engine, const sn_key *key,
                                            sn_effort effort, sn_plan **plan);

/* Makes `ref` the current version for `key`, planned with at least `effort`. Takes no lock if
 * it is that already. `parent` is NULL for a first segment. */
SNUG_MUST_CHECK snug_status sn_find_plan(snug_engine *engine, const sn_key *key,
                                         sn_plan_version *parent, sn_effort effort,
                                         sn_plan_ref *ref);

/* Plans the ref's entry anew, thoroughly, and chooses the result. */
SNUG_MUST_CHECK snug_status sn_plan_ref_replan(snug_engine *engine, sn_plan_ref *ref);

/* Chooses the entry's version with the least scratch, after a thorough search. */
SNUG_MUST_CHECK snug_status sn_plan_ref_use_leanest(snug_engine *engine, sn_plan_ref *ref);

/* The same, but only if the present version needs more than `room` and another may need less. */
SNUG_MUST_CHECK snug_status sn_plan_ref_squeeze(snug_engine *engine, size_t room, sn_plan_ref *ref);

/* Makes `ref` one more reference to what `source` has. */
void sn_plan_ref_assign(snug_engine *engine, sn_plan_ref *ref, const sn_plan_ref *source);

/* Keeps the entry cached for the caller who was told its size. */
void sn_plan_ref_quote(snug_engine *engine, const sn_plan_ref *ref);

void sn_plan_ref_allow_graphs(snug_engine *engine, const sn_plan_ref *ref);
void sn_plan_ref_release(snug_engine *engine, sn_plan_ref *ref);

void sn_plan_cache_clear(snug_engine *engine);

/* ---- bands.c ---- */

bool sn_can_tile(const snug_engine *engine);

sn_tiling sn_tiling_for(sn_key_bands bands);

/* Makes `tiled` the request of the first segment `whole` in the largest bands that need no more
 * than `room`, or else in those that need the least. It is `whole` itself if the request cannot be
 * tiled. */
SNUG_MUST_CHECK snug_status sn_find_tiled_plan(snug_engine *engine, const sn_plan_ref *whole,
                                               size_t room, sn_plan_ref *tiled);

/* For a report: splits and tiles a first segment until it needs no more than `room`, if it can. */
SNUG_MUST_CHECK snug_status sn_plan_ref_shrink(snug_engine *engine, size_t room, sn_plan_ref *ref);

/* What a first segment needs once its batch is split and its picture tiled as far as they can be.
 */
SNUG_MUST_CHECK snug_status sn_find_least_scratch(snug_engine *engine, const sn_plan_ref *ref,
                                                  size_t *least);
