/* Chooses a request's way into the budget, and takes its scratch. It may run whole, in parts of its
 * batch, or in bands of its picture, and in each case it may have to evict other engines' weights.
 * Of the ways that fit, the one with the least estimated time is taken. */
#include <math.h>

#include "runtime/exec/context.h"

/* What an eviction costs: unmapping, and for a later request mapping and copying. */
#define EVICTION_SECONDS 0.5e-3
#define EVICTED_BYTES_PER_SECOND 10e9

/* Planning and launching one node on one band. */
#define BANDED_STEP_SECONDS 20e-6

typedef struct way {
    sn_plan_ref plans[SN_PART_KINDS]; /* equal unless the batch is split unevenly */
    int64_t part_rows;                /* 0 unless it is split */
    size_t need;
    double seconds; /* evictions included; infinite if it does not fit */
} way;

typedef struct way_search {
    sn_run *run;
    sn_room room;
    int64_t rows; /* of the batch, or 1 if it cannot be split */
    way best;
    way untiled; /* the latest that was tried of each kind */
    way tiled;
} way_search;

static const sn_plan *plan_of(const way *self) {
    return self->plans[SN_FULL_PART].version->plan;
}

static size_t largest_need(const sn_run *run, const sn_plan_ref *refs, size_t count) {
    size_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const sn_plan *plan = refs[i].version->plan;
        size_t need =
            plan->read_count == 0 ? sn_place_outputs(run, plan, NULL) : plan->scratch_size;
        largest = SN_MAX(largest, need);
    }
    return largest;
}

/* Fits the lease to the largest of these plans, turning to leaner versions if it must. */
static snug_status take_scratch(sn_run *run, sn_plan_ref *refs, size_t count) {
    snug_status status = sn_lease_fit(&run->lease, largest_need(run, refs, count));
    if (status != SNUG_OUT_OF_MEMORY && status != SNUG_BUFFER_TOO_SMALL) {
        return status;
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_plan_ref_use_leanest(run->engine, &refs[i]));
    }
    return sn_lease_fit(&run->lease, largest_need(run, refs, count));
}

static snug_status name_floor(const sn_plan *plan, snug_status status) {
    const sn_step *step = status == SNUG_OUT_OF_MEMORY ? sn_plan_floor_step(plan) : NULL;
    if (step != NULL) {
        sn_prefix_message("%s node \"%s\" sets the floor%s", sn_step_op_name(step),
                          sn_step_node_name(step),
                          plan->is_tiled ? ", even with the picture tiled" : "");
    }
    return status;
}

snug_status sn_fit_later_segment(sn_run *run, sn_plan_ref *ref) {
    snug_status status = take_scratch(run, ref, 1);
    return name_floor(ref->version->plan, status);
}

static double eviction_seconds(sn_room room, size_t need) {
    if (need <= room.spare) {
        return 0;
    }
    return EVICTION_SECONDS + (double)(need - room.spare) / EVICTED_BYTES_PER_SECOND;
}

static void assign_plans(snug_engine *engine, sn_plan_ref *to, const sn_plan_ref *from) {
    for (size_t i = 0; i < SN_PART_KINDS; i++) {
        sn_plan_ref_assign(engine, &to[i], &from[i]);
    }
}

/* Where nothing fits, the best way is the one that needs the least. */
static void consider(way_search *self, way *tried) {
    int64_t full_parts = tried->part_rows > 0 ? (self->rows - 1) / tried->part_rows : 0;
    tried->need = largest_need(self->run, tried->plans, SN_PART_KINDS);
    tried->seconds = (double)full_parts * plan_of(tried)->cost +
                     tried->plans[SN_LAST_PART].version->plan->cost +
                     eviction_seconds(self->room, tried->need);
    tried->seconds = tried->need <= self->room.most ? tried->seconds : INFINITY;
    way *best = &self->best;
    if (isinf(best->seconds) ? tried->need < best->need : tried->seconds < best->seconds) {
        assign_plans(self->run->engine, best->plans, tried->plans);
        best->part_rows = tried->part_rows;
        best->need = tried->need;
        best->seconds = tried->seconds;
    }
}

static snug_status consider_untiled(way_search *self) {
    for (size_t i = 0; i < SN_PART_KINDS; i++) {
        SN_TRY(sn_plan_ref_squeeze(self->run->engine, self->room.most, &self->untiled.plans[i]));
    }
    consider(self, &self->untiled);
    return SNUG_OK;
}

/* The first plan was made before an allocator said where the outputs are. */
static snug_status try_whole(way_search *self, bool has_outputs) {
    sn_run *run = self->run;
    sn_plan_ref *plans = self->untiled.plans;
    sn_key key;
    SN_TRY(sn_key_copy(&run->context->key, &key));
    if (has_outputs) {
        sn_key_resolved_outputs(run->context, &key);
    }
    snug_status status = sn_find_plan(run->engine, &key, NULL, SN_EFFORT_QUICK, plans);
    sn_free(key.bytes);
    SN_TRY(status);
    sn_plan_ref_assign(run->engine, &plans[SN_LAST_PART], &plans[SN_FULL_PART]);
    return consider_untiled(self);
}

static snug_status try_parts(way_search *self) {
    for (int64_t step = self->rows; step > 1 && self->untiled.need > self->room.spare;) {
        step = self->untiled.part_rows = (step + 1) / 2;
        SN_TRY(sn_find_part_plans(self->run, step, self->untiled.plans));
        SN_TRY(consider_untiled(self));
    }
    return SNUG_OK;
}

static snug_status try_bands_within(way_search *self, size_t room) {
    snug_engine *engine = self->run->engine;
    sn_plan_ref *plans = self->tiled.plans;
    SN_TRY(sn_find_tiled_plan(engine, self->untiled.plans, room, plans));
    sn_plan_ref_assign(engine, &plans[SN_LAST_PART], &plans[SN_FULL_PART]);
    self->tiled.part_rows = self->untiled.part_rows;
    consider(self, &self->tiled);
    return SNUG_OK;
}

/* Tiled plans are slow to make, so one is made only if it could be the best way. */
static snug_status try_bands(way_search *self) {
    const sn_room room = self->room;
    const way *untiled = &self->untiled;
    if (untiled->need <= room.spare || !sn_can_tile(self->run->engine)) {
        return SNUG_OK;
    }
    double work = (double)self->rows * plan_of(untiled)->cost;
    double bands = 2 * (double)untiled->need / (double)SN_MAX(room.spare, 1);
    double overhead = bands * (double)plan_of(untiled)->step_count * BANDED_STEP_SECONDS;
    if (work + overhead < self->best.seconds) {
        SN_TRY(try_bands_within(self, room.spare));
    }
    bool may_gain = work + eviction_seconds(room, room.most) < self->best.seconds;
    bool is_new = room.spare < room.most && untiled->need > room.most;
    return is_new && may_gain ? try_bands_within(self, room.most) : SNUG_OK;
}

static snug_status adopt(sn_run *run, const way *chosen) {
    snug_context *context = run->context;
    while (context->segments.count < SN_PART_KINDS) {
        SN_TRY(sn_vector_push(&context->segments, (sn_plan_ref){0}));
    }
    assign_plans(run->engine, context->segments.items, chosen->plans);
    run->part_rows = chosen->part_rows;
    return SNUG_OK;
}

static snug_status search_ways(way_search *self, bool has_outputs) {
    SN_TRY(try_whole(self, has_outputs));
    SN_TRY(try_parts(self));
    SN_TRY(try_bands(self));
    return adopt(self->run, &self->best);
}

/* Puts the best way in place of the first segment, and sets *need to its scratch. */
static snug_status choose_way(sn_run *run, sn_room room, size_t *need) {
    bool has_outputs = run->context->segments.items[0].version->plan->read_count == 0;
    way_search self = {.run = run,
                       .room = room,
                       .rows = has_outputs ? sn_splittable_rows(run) : 1,
                       .best = {.need = SIZE_MAX, .seconds = INFINITY}};
    snug_status status = search_ways(&self, has_outputs);
    *need = self.best.need;
    for (size_t i = 0; i < SN_PART_KINDS; i++) {
        sn_plan_ref_release(run->engine, &self.best.plans[i]);
        sn_plan_ref_release(run->engine, &self.untiled.plans[i]);
        sn_plan_ref_release(run->engine, &self.tiled.plans[i]);
    }
    return status;
}

/* This much is always worth evicting for, since later requests use it again. */
static size_t usual_scratch(const sn_run *run) {
    return run->engine->pool->limit / SN_STEADY_SHARE;
}

/* `refused` is a need that could not be met, as when other processes fill the device. */
static sn_room room_below(const sn_run *run, size_t refused) {
    sn_room room = sn_lease_room(&run->lease);
    room.most = room.most < refused ? room.most : refused / 4 * 3;
    room.spare = SN_MIN(SN_MAX(room.spare, usual_scratch(run)), room.most);
    return room;
}

static snug_status take_best_way(sn_run *run, sn_room room) {
    for (;;) {
        size_t need = 0;
        SN_TRY(choose_way(run, room, &need));
        sn_plan_ref *plans = run->context->segments.items;
        snug_status status = take_scratch(run, plans, run->part_rows > 0 ? SN_PART_KINDS : 1);
        if (status != SNUG_OUT_OF_MEMORY) {
            return status;
        }
        if (need > room.most || need == 0) {
            name_floor(plans->version->plan, status);
            if (run->part_rows > 0) {
                sn_prefix_message("even with the batch split into parts of %lld",
                                  (long long)run->part_rows);
            }
            return status;
        }
        room = room_below(run, need);
    }
}

snug_status sn_fit_first_segment(sn_run *run) {
    sn_plan_ref *ref = run->context->segments.items;
    if (run->lease.given != NULL) {
        return take_scratch(run, ref, 1);
    }
    size_t need = largest_need(run, ref, 1);
    if (need > usual_scratch(run)) {
        const sn_room room = room_below(run, SIZE_MAX);
        if (need > room.spare) {
            return take_best_way(run, room);
        }
    }
    snug_status status = take_scratch(run, ref, 1);
    return status == SNUG_OUT_OF_MEMORY ? take_best_way(run, room_below(run, need)) : status;
}
