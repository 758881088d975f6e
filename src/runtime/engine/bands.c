/* Finds the tiled plans of a request, and the least scratch that would do for it. */
#include <string.h>

#include "runtime/engine/engine.h"

/* Bands are a power of two in bytes: from this share of the untiled plan's live bytes down to that
 * one. Below the smallest size, launches would cost more than the work. */
#define COARSEST_SHARE_BITS 3
#define FINEST_SHARE_BITS 10
#define SMALLEST_BAND_BITS 17

bool sn_can_tile(const snug_engine *engine) {
    return sn_planner_can_tile(engine->planner) && !engine->options.deterministic;
}

sn_band_range sn_band_sizes(const sn_plan *whole) {
    int bits = 64 - __builtin_clzll(whole->live_size | 1);
    return (sn_band_range){SN_MAX(bits - COARSEST_SHARE_BITS, SMALLEST_BAND_BITS),
                           SN_MAX(bits - FINEST_SHARE_BITS, SMALLEST_BAND_BITS)};
}

static snug_status copy_key(const snug_engine *engine, const sn_plan_ref *ref, sn_key *key) {
    SN_TRY(sn_key_create(engine, key));
    memcpy(key->bytes, ref->entry->key.bytes, key->size);
    return SNUG_OK;
}

snug_status sn_plan_ref_tile(snug_engine *engine, int band_bits, sn_plan_ref *ref) {
    sn_key key;
    SN_TRY(copy_key(engine, ref, &key));
    *sn_key_band_bits(&key) = (uint8_t)band_bits;
    snug_status status = sn_find_plan(engine, &key, NULL, SN_EFFORT_QUICK, ref);
    sn_free(key.bytes);
    return status;
}

/* Cuts the key's batch down to one row, if a run could split it. */
static void split_key(const snug_engine *engine, const sn_plan *plan, const sn_key *key) {
    const snug_shape *shapes = sn_key_shapes(key);
    bool splits = engine->program->rows_independent && !engine->options.deterministic &&
                  plan->read_count == 0;
    for (size_t i = 0; i < engine->input_count && splits; i++) {
        splits =
            shapes[i].rank > 0 && shapes[i].dims[0] > 1 && shapes[i].dims[0] == shapes[0].dims[0];
    }
    bool *staging = sn_key_staging(engine, key);
    for (size_t port = 0; port < engine->port_count && splits; port++) {
        const sn_plan_tensor *whole = port < engine->input_count
                                          ? &plan->inputs[port]
                                          : &plan->outputs[port - engine->input_count];
        size_t bytes = (size_t)sn_type_count(&whole->type) * snug_dtype_size(whole->type.dtype);
        staging[port] |= bytes / (size_t)shapes[0].dims[0] % SN_PORT_ALIGNMENT != 0;
    }
    for (size_t i = 0; i < engine->input_count && splits; i++) {
        snug_shape row = shapes[i];
        row.dims[0] = 1;
        sn_key_set_shape(key, i, row.rank, row.dims);
    }
}

static snug_status measure_least(snug_engine *engine, const sn_plan_ref *whole, sn_key *key,
                                 sn_plan_ref *part, size_t *least) {
    split_key(engine, whole->version->plan, key);
    SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_THOROUGH, part));
    *least = part->version->plan->scratch_size;
    if (sn_can_tile(engine)) {
        SN_TRY(sn_plan_ref_tile(engine, sn_band_sizes(part->version->plan).finest, part));
        *least = SN_MIN(*least, part->version->plan->scratch_size);
    }
    return SNUG_OK;
}

snug_status sn_find_least_scratch(snug_engine *engine, const sn_plan_ref *ref, size_t *least) {
    size_t found = ref->entry->least;
    if (found == 0) {
        sn_key key;
        sn_plan_ref part = {0};
        SN_TRY(copy_key(engine, ref, &key));
        snug_status status = measure_least(engine, ref, &key, &part, &found);
        sn_plan_ref_release(engine, &part);
        sn_free(key.bytes);
        SN_TRY(status);
        ref->entry->least = found;
    }
    *least = SN_MIN(found, ref->version->plan->scratch_size);
    return SNUG_OK;
}
