/* Reference kernels of the operators that read positions from a tensor. */
#pragma once

#include "ops/element.h"
#include "ops/index/ngrams.h"

#define SN_INDEX_ELEMENTS(X)                                                                       \
    X(count_grams)                                                                                 \
    X(gather)                                                                                      \
    X(clear) X(scatter_claim) X(scatter_claimed) X(scatter_fiber) X(scatter_mean) X(one_hot)

/* How a tuple of indices leads to an offset in a tensor. */
typedef struct {
    int32_t length;
    int64_t component_stride;   /* between a tuple's indices, in their own tensor */
    int64_t sizes[SN_MAX_RANK]; /* of the axes that the tuple indexes */
    int64_t strides[SN_MAX_RANK];
    int32_t *fault;
} sn_lookup;

/* Adds the offset of the tuple at `at`. False, with a fault raised, if it is out of range. */
SN_ELEMENT bool sn_look_up(const sn_lookup *lookup, const sn_tensor *indices, int64_t at,
                           int64_t *offset) {
    for (int i = 0; i < lookup->length; i++) {
        int64_t position = sn_load_int(indices, at + i * lookup->component_stride);
        position += position < 0 ? lookup->sizes[i] : 0;
        if (position < 0 || position >= lookup->sizes[i]) {
            *lookup->fault = SN_FAULT_INDEX;
            return false;
        }
        *offset += position * lookup->strides[i];
    }
    return true;
}

/* A tensor, and its indices, in the shape that is walked. The indexed axes are in `lookup`. */
typedef struct {
    sn_tensor tensor;
    sn_tensor indices;
    sn_lookup lookup;
} sn_indexed;

SN_ELEMENT bool sn_locate_indexed(const sn_indexed *indexed, const int64_t *coordinates,
                                  int64_t *at) {
    *at = sn_locate(&indexed->tensor, coordinates);
    return sn_look_up(&indexed->lookup, &indexed->indices,
                      sn_locate(&indexed->indices, coordinates), at);
}

typedef struct {
    sn_tensor output;
    sn_indexed data;
} sn_gather_args;

SN_ELEMENT void sn_gather_element(const sn_gather_args *args, int64_t index) {
    int64_t coordinates[SN_MAX_RANK];
    sn_unravel(&args->output, index, coordinates);
    int64_t to = sn_locate(&args->output, coordinates);
    int64_t from = 0;
    if (sn_locate_indexed(&args->data, coordinates, &from)) {
        sn_move(&args->output, to, &args->data.tensor, from);
    } else {
        sn_store_real(&args->output, to, 0);
    }
}

typedef struct {
    uint32_t *words;
} sn_clear_args;

SN_ELEMENT void sn_clear_element(const sn_clear_args *args, int64_t index) {
    args->words[index] = 0;
}

/* Scattering by claims; scatter.c explains the two methods. */

typedef struct {
    sn_tensor turns;
    sn_indexed claims; /* uint32: the last turn that names each position */
} sn_scatter_claim_args;

SN_ELEMENT void sn_raise_atomically(uint32_t *word, uint32_t value) {
#ifdef __CUDACC__
    atomicMax(word, value);
#else
    uint32_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED)) {
    }
#endif
}

SN_ELEMENT void sn_scatter_claim_element(const sn_scatter_claim_args *args, int64_t index) {
    int64_t coordinates[SN_MAX_RANK];
    sn_unravel(&args->turns, index, coordinates);
    int64_t at = 0;
    if (sn_locate_indexed(&args->claims, coordinates, &at)) {
        sn_raise_atomically((uint32_t *)args->claims.tensor.data + at,
                            (uint32_t)sn_locate(&args->turns, coordinates));
    }
}

typedef struct {
    sn_tensor updates;
    sn_tensor turns;
    sn_indexed claims;
    sn_indexed output;
} sn_scatter_claimed_args;

/* True if the update has the last turn at its target, whose offset is then in `to`. */
SN_ELEMENT bool sn_scatter_wins(const sn_scatter_claimed_args *args, const int64_t *coordinates,
                                int64_t *to) {
    int64_t claim = 0;
    return sn_locate_indexed(&args->claims, coordinates, &claim) &&
           sn_load_int(&args->claims.tensor, claim) == sn_locate(&args->turns, coordinates) &&
           sn_locate_indexed(&args->output, coordinates, to);
}

SN_ELEMENT void sn_scatter_claimed_element(const sn_scatter_claimed_args *args, int64_t index) {
    int64_t coordinates[SN_MAX_RANK];
    sn_unravel(&args->updates, index, coordinates);
    int64_t to = 0;
    if (sn_scatter_wins(args, coordinates, &to)) {
        sn_move(&args->output.tensor, to, &args->updates, sn_locate(&args->updates, coordinates));
    }
}

/* Scattering by fibers. */

typedef enum {
    SN_SCATTER_NONE,
    SN_SCATTER_ADD,
    SN_SCATTER_MUL,
    SN_SCATTER_MAX,
    SN_SCATTER_MIN,
    SN_SCATTER_MEAN,
} sn_scatter_reduction;

/* Integers are summed in halves, so that no sum overflows. */
typedef struct {
    double real;
    int64_t high;
    uint64_t low;
    int64_t count;
} sn_tally;

SN_ELEMENT void sn_tally_add(sn_tally *tally, const sn_tensor *tensor, int64_t at) {
    tally->count++;
    if (sn_holds_reals(tensor)) {
        tally->real += sn_load_real(tensor, at);
        return;
    }
    int64_t value = sn_load_int(tensor, at);
    tally->high += tensor->dtype == SNUG_UINT64 ? (int64_t)((uint64_t)value >> 32) : value >> 32;
    tally->low += (uint32_t)value;
}

SN_ELEMENT double sn_scatter_reals(sn_scatter_reduction reduction, double a, double b) {
    switch (reduction) {
    case SN_SCATTER_ADD:
        return a + b;
    case SN_SCATTER_MUL:
        return a * b;
    case SN_SCATTER_MAX:
        return a > b || isnan(a) ? a : b;
    default:
        return a < b || isnan(a) ? a : b;
    }
}

SN_ELEMENT int64_t sn_scatter_integers(sn_scatter_reduction reduction, snug_dtype dtype, int64_t a,
                                       int64_t b) {
    bool less = dtype == SNUG_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
    switch (reduction) {
    case SN_SCATTER_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case SN_SCATTER_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case SN_SCATTER_MAX:
        return less ? b : a;
    default:
        return less ? a : b;
    }
}

SN_ELEMENT void sn_scatter_apply(sn_scatter_reduction reduction, const sn_tensor *target,
                                 int64_t to, const sn_tensor *updates, int64_t from) {
    if (reduction == SN_SCATTER_NONE) {
        sn_move(target, to, updates, from);
    } else if (reduction == SN_SCATTER_MEAN) {
        sn_tally_add((sn_tally *)target->data + to, updates, from);
    } else if (sn_holds_reals(target)) {
        double held = sn_load_real(target, to);
        sn_store_real(target, to, sn_scatter_reals(reduction, held, sn_load_real(updates, from)));
    } else {
        int64_t held = sn_load_int(target, to);
        int64_t update = sn_load_int(updates, from);
        sn_store_int(target, to, sn_scatter_integers(reduction, target->dtype, held, update));
    }
}

typedef struct {
    sn_tensor updates;      /* the first turn of each fiber */
    sn_indexed target;      /* for a mean, its data is an array of sn_tally */
    sn_tensor update_turns; /* the turns of one fiber */
    sn_tensor index_turns;
    int64_t turn_count;
    sn_scatter_reduction reduction;
} sn_scatter_fiber_args;

SN_ELEMENT void sn_scatter_fiber_element(const sn_scatter_fiber_args *args, int64_t index) {
    const sn_indexed *target = &args->target;
    int64_t first_update = sn_locate_index(&args->updates, index);
    int64_t first_tuple = sn_locate_index(&target->indices, index);
    int64_t base = sn_locate_index(&target->tensor, index);
    for (int64_t turn = 0; turn < args->turn_count; turn++) {
        int64_t tuple = first_tuple + sn_locate_index(&args->index_turns, turn);
        int64_t from = first_update + sn_locate_index(&args->update_turns, turn);
        int64_t to = base;
        if (sn_look_up(&target->lookup, &target->indices, tuple, &to)) {
            sn_scatter_apply(args->reduction, &target->tensor, to, &args->updates, from);
        }
    }
}

typedef struct {
    sn_tensor output;  /* holds the data, which counts once in each mean */
    sn_tensor tallies; /* of sn_tally */
} sn_scatter_mean_args;

/* Rounds towards negative infinity. */
SN_ELEMENT int64_t sn_tally_floor(const sn_tally *tally) {
    int64_t high = tally->high / tally->count - (tally->high % tally->count < 0);
    uint64_t carried = (uint64_t)(tally->high - high * tally->count) << 32;
    return (int64_t)(((uint64_t)high << 32) + (carried + tally->low) / (uint64_t)tally->count);
}

SN_ELEMENT void sn_scatter_mean_element(const sn_scatter_mean_args *args, int64_t index) {
    sn_tally tally = ((const sn_tally *)args->tallies.data)[sn_locate_index(&args->tallies, index)];
    if (tally.count == 0) {
        return;
    }
    int64_t at = sn_locate_index(&args->output, index);
    sn_tally_add(&tally, &args->output, at);
    if (sn_holds_reals(&args->output)) {
        sn_store_real(&args->output, at, tally.real / (double)tally.count);
    } else {
        sn_store_int(&args->output, at, sn_tally_floor(&tally));
    }
}

typedef struct {
    sn_tensor output;
    sn_tensor indices;
    sn_tensor classes;
    sn_tensor values; /* off, then on */
    int64_t depth;
} sn_one_hot_args;

SN_ELEMENT void sn_one_hot_element(const sn_one_hot_args *args, int64_t index) {
    int64_t at = sn_locate_index(&args->indices, index);
    int64_t hot = sn_int_from_real(sn_load_real(&args->indices, at));
    hot += hot < 0 ? args->depth : 0;
    bool is_hot = hot == sn_locate_index(&args->classes, index);
    sn_move(&args->output, sn_locate_index(&args->output, index), &args->values,
            sn_locate_index(&args->values, is_hot ? 1 : 0));
}
