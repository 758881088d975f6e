/* Finds the tiled plans of a request, and the least scratch that would do for it. */
#include <math.h>

#include "runtime/engine/engine.h"

/* Bands of level n have 2^(n/2) bytes. The largest that are tried take this share of the room, and
 * the smallest that share of the untiled plan's live bytes. Below the smallest level, launches
 * would cost more than the work. */
#define COARSEST_SHARE 3
#define FINEST_SHARE 1024
#define SMALLEST_LEVEL 34

/* Larger bands would gain nothing, and could outgrow the fast kernels. */
#define LARGEST_BAND ((size_t)512 << 20)

/* A request holds several bands at a time, so it can as well keep this many bands' bytes whole. */
#define KEPT_BANDS 4

bool sn_can_tile(const snug_engine *engine) {
    return sn_planner_can_tile(engine->planner) && !engine->options.deterministic;
}

sn_tiling sn_tiling_for(sn_key_bands bands) {
    if (bands.level == 0) {
        return (sn_tiling){0};
    }
    size_t bytes = (size_t)exp2(bands.level / 2.0);
    return (sn_tiling){.band_bytes = SN_MIN(bytes, LARGEST_BAND),
                       .kept_bytes = KEPT_BANDS * bytes,
                       .streams_inputs = true,
                       .streams_outputs = !bands.holds_outputs};
}

static int level_of(size_t bytes) {
    return SN_MAX((int)(2 * log2((double)SN_MAX(bytes, 1))), SMALLEST_LEVEL);
}

static int finest_level(const sn_plan *whole) {
    return level_of(whole->live_size / FINEST_SHARE);
}

static int coarsest_level(const sn_plan *whole, size_t room) {
    return SN_MAX(level_of(SN_MIN(room, whole->live_size) / COARSEST_SHARE), finest_level(whole));
}

static void set_level(const sn_key *key, const sn_plan *whole, int level) {
    sn_key_bands *bands = sn_key_bands_of(key);
    bands->level = (uint8_t)level;
    bands->holds_outputs |= whole->read_count > 0;
}

static size_t need_at(const sn_plan_ref *whole, int level) {
    return whole->entry->tiled_needs[level % SN_BAND_LEVELS];
}

/* True if lower levels would gain nothing. Above the largest band, they still keep less whole. */
static bool is_last_level(const sn_plan_ref *whole, int level) {
    bool is_capped = (whole->entry->capped_levels >> level % SN_BAND_LEVELS & 1) != 0;
    return level <= finest_level(whole->version->plan) ||
           (is_capped && level <= level_of(LARGEST_BAND));
}

/* A run has readied its outputs or not by the untiled plan. Only the bound on a loop's steps could
 * make a tiled one differ, which is then of no use. */
static bool ends_alike(const sn_plan *whole, const sn_plan *tiled) {
    return (whole->read_count == 0) == (tiled->read_count == 0);
}

static void note_level(const sn_plan_ref *whole, int level, const sn_plan *tiled) {
    atomic_fetch_or(&whole->entry->capped_levels,
                    (unsigned)tiled->is_capped << level % SN_BAND_LEVELS);
    whole->entry->tiled_needs[level % SN_BAND_LEVELS] =
        ends_alike(whole->version->plan, tiled) ? tiled->scratch_size : SIZE_MAX;
}

/* Smaller bands do not always need less, so it tries every other level. These plans are large and
 * seldom run, and stay out of the cache. */
static snug_status find_leanest_level(const snug_engine *engine, const sn_plan_ref *whole,
                                      const sn_key *key, int *leanest) {
    const sn_plan *plan = whole->version->plan;
    int level = *leanest = coarsest_level(plan, SIZE_MAX);
    for (;; level = SN_MAX(level - 2, finest_level(plan))) {
        if (need_at(whole, level) == 0) {
            sn_plan *tiled = NULL;
            set_level(key, plan, level);
            SN_TRY(sn_plan_for_key(engine, key, SN_EFFORT_QUICK, &tiled));
            note_level(whole, level, tiled);
            sn_plan_release(tiled);
        }
        *leanest = need_at(whole, level) < need_at(whole, *leanest) ? level : *leanest;
        if (is_last_level(whole, level)) {
            return SNUG_OK;
        }
    }
}

static snug_status plan_level(snug_engine *engine, const sn_plan_ref *whole, const sn_key *key,
                              int level, size_t room, sn_plan_ref *tiled) {
    set_level(key, whole->version->plan, level);
    SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_QUICK, tiled));
    return sn_plan_ref_squeeze(engine, room, tiled);
}

static snug_status search_levels(snug_engine *engine, const sn_plan_ref *whole, const sn_key *key,
                                 size_t room, sn_plan_ref *tiled) {
    int level = coarsest_level(whole->version->plan, room);
    for (;;) {
        size_t need = need_at(whole, level);
        if (need <= room) {
            SN_TRY(plan_level(engine, whole, key, level, room, tiled));
            if (need == 0) {
                note_level(whole, level, tiled->version->plan);
            }
            need = tiled->version->plan->scratch_size;
        }
        if (need <= room) {
            return SNUG_OK;
        }
        if (is_last_level(whole, level)) {
            SN_TRY(find_leanest_level(engine, whole, key, &level));
            return plan_level(engine, whole, key, level, room, tiled);
        }
        /* The need falls about in proportion to the bands at best. */
        double excess = (double)need / (double)SN_MAX(room, 1);
        level -= SN_MAX((int)ceil(2 * log2(excess)), 1);
        level = SN_MAX(level, finest_level(whole->version->plan));
    }
}

snug_status sn_find_tiled_plan(snug_engine *engine, const sn_plan_ref *whole, size_t room,
                               sn_plan_ref *tiled) {
    sn_key key;
    SN_TRY(sn_key_copy(&whole->entry->key, &key));
    snug_status status = search_levels(engine, whole, &key, room, tiled);
    sn_free(key.bytes);
    if (status == SNUG_OK && !ends_alike(whole->version->plan, tiled->version->plan)) {
        sn_plan_ref_assign(engine, tiled, whole);
    }
    return status;
}

/* The rows into which a run could split the batch; 1 if it could not. */
static int64_t splittable_rows(const snug_engine *engine, const sn_plan_ref *whole) {
    const snug_shape *shapes = sn_key_shapes(&whole->entry->key);
    bool splits = engine->program->rows_independent && !engine->options.deterministic &&
                  engine->input_count > 0 && whole->version->plan->read_count == 0;
    for (size_t i = 0; i < engine->input_count && splits; i++) {
        splits =
            shapes[i].rank > 0 && shapes[i].dims[0] > 1 && shapes[i].dims[0] == shapes[0].dims[0];
    }
    return splits ? shapes[0].dims[0] : 1;
}

/* Makes a copy of the whole's key that of a part of its batch. */
static void split_key(const snug_engine *engine, const sn_plan_ref *whole, int64_t rows,
                      const sn_key *key) {
    const sn_plan *plan = whole->version->plan;
    const snug_shape *shapes = sn_key_shapes(&whole->entry->key);
    for (size_t port = 0; port < engine->port_count; port++) {
        const sn_plan_tensor *tensor = port < engine->input_count
                                           ? &plan->inputs[port]
                                           : &plan->outputs[port - engine->input_count];
        size_t bytes = (size_t)sn_type_count(&tensor->type) * snug_dtype_size(tensor->type.dtype);
        sn_key_staging(engine, key)[port] =
            sn_key_staging(engine, &whole->entry->key)[port] ||
            bytes / (size_t)shapes[0].dims[0] * (size_t)rows % SN_PORT_ALIGNMENT != 0;
    }
    for (size_t i = 0; i < engine->input_count; i++) {
        snug_shape part = shapes[i];
        part.dims[0] = rows;
        sn_key_set_shape(key, i, part.rank, part.dims);
    }
}

static snug_status shrink(snug_engine *engine, const sn_plan_ref *whole, const sn_key *key,
                          size_t room, sn_plan_ref *ref) {
    int64_t rows = splittable_rows(engine, whole);
    while (rows > 1 && ref->version->plan->scratch_size > room) {
        rows = (rows + 1) / 2;
        split_key(engine, whole, rows, key);
        SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_THOROUGH, ref));
    }
    if (ref->version->plan->scratch_size <= room || !sn_can_tile(engine)) {
        return SNUG_OK;
    }
    sn_plan_ref tiled = {0};
    snug_status status = sn_find_tiled_plan(engine, ref, room, &tiled);
    if (status == SNUG_OK && tiled.version->plan->scratch_size < ref->version->plan->scratch_size) {
        sn_plan_ref_assign(engine, ref, &tiled);
    }
    sn_plan_ref_release(engine, &tiled);
    return status;
}

snug_status sn_plan_ref_shrink(snug_engine *engine, size_t room, sn_plan_ref *ref) {
    sn_key key;
    sn_plan_ref whole = {0};
    SN_TRY(sn_key_copy(&ref->entry->key, &key));
    sn_plan_ref_assign(engine, &whole, ref);
    snug_status status = shrink(engine, &whole, &key, room, ref);
    sn_plan_ref_release(engine, &whole);
    sn_free(key.bytes);
    return status;
}

static snug_status measure_least(snug_engine *engine, const sn_plan_ref *whole, sn_key *key,
                                 sn_plan_ref *part, size_t *least) {
    if (splittable_rows(engine, whole) > 1) {
        split_key(engine, whole, 1, key);
    }
    SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_THOROUGH, part));
    *least = part->version->plan->scratch_size;
    if (!sn_can_tile(engine)) {
        return SNUG_OK;
    }
    int level = 0;
    SN_TRY(find_leanest_level(engine, part, key, &level));
    *least = SN_MIN(*least, need_at(part, level));
    return SNUG_OK;
}

snug_status sn_find_least_scratch(snug_engine *engine, const sn_plan_ref *ref, size_t *least) {
    size_t found = ref->entry->least;
    if (found == 0) {
        sn_key key;
        sn_plan_ref part = {0};
        SN_TRY(sn_key_copy(&ref->entry->key, &key));
        snug_status status = measure_least(engine, ref, &key, &part, &found);
        sn_plan_ref_release(engine, &part);
        sn_free(key.bytes);
        SN_TRY(status);
        ref->entry->least = found;
    }
    *least = SN_MIN(found, ref->version->plan->scratch_size);
    return SNUG_OK;
}
