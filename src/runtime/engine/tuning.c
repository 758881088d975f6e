/* Tunes a plan's kernels. The plan runs on a lease of its own, and what would be the caller's
 * tensors lies behind its scratch, so tuning sees the same steps as a request and none of its
 * memory. Requests go on with the earlier version meanwhile. */
#include "runtime/engine/engine.h"

#define SMALLEST_WORKSPACE ((size_t)4 << 20)
#define LARGEST_WORKSPACE ((size_t)32 << 20)

/* How many runs later to try again when other requests hold the memory. */
#define RUNS_AFTER_POSTPONING 4

/* Tuning takes time from the device, so an engine that sees ever more shapes asks more runs of one.
 */
#define TUNINGS_PER_DOUBLING 8
#define MOST_DOUBLINGS 8

static bool is_tunable(const sn_step *step) {
    return step->kernel->kind->tune != NULL;
}

static bool has_tunable_step(const sn_plan *plan) {
    for (size_t i = 0; i < plan->step_count; i++) {
        if (is_tunable(&plan->steps[i])) {
            return true;
        }
    }
    return false;
}

static void note_reach(const sn_operand *operands, int count, size_t *reaches) {
    for (int i = 0; i < count; i++) {
        if (operands[i].space >= SN_SPACE_FIRST_PORT) {
            size_t *reach = &reaches[operands[i].space - SN_SPACE_FIRST_PORT];
            *reach = SN_MAX(*reach, sn_operand_end(&operands[i]));
        }
    }
}

/* Lays the ports out behind the plan's scratch. `offsets` starts as zeros. Returns the end. */
static size_t lay_out(const snug_engine *engine, const sn_plan *plan, size_t *offsets) {
    for (size_t i = 0; i < plan->step_count; i++) {
        const sn_step *step = &plan->steps[i];
        if (is_tunable(step)) {
            note_reach(step->inputs, step->input_count, offsets);
            note_reach(step->outputs, step->output_count, offsets);
        }
    }
    size_t end = sn_round_up(plan->scratch_size, SN_BUFFER_ALIGNMENT);
    for (size_t port = 0; port < engine->port_count; port++) {
        size_t size = offsets[port];
        offsets[port] = end;
        end += sn_round_up(size, SN_BUFFER_ALIGNMENT);
    }
    return end;
}

/* In proportion to the plan, since a kernel that wants the workspace adds it to every request. */
static size_t workspace_size(const snug_engine *engine, size_t used) {
    const sn_pool *pool = engine->pool;
    size_t usable = pool->limit - pool->limit % pool->device->granularity;
    size_t taken = engine->weights->size + used;
    size_t wanted = SN_MIN(SN_MAX(used, SMALLEST_WORKSPACE), LARGEST_WORKSPACE);
    return taken < usable ? SN_MIN(wanted, usable - taken) : 0;
}

typedef struct attempt {
    sn_patience patience;
    sn_progress *progress;                     /* or NULL */
    bool (*must_yield)(snug_runtime *runtime); /* or NULL */
    bool postponed;
} attempt;

static snug_status tune_steps(snug_engine *engine, const sn_plan *plan, const sn_lease *lease,
                              char **bases, size_t used, attempt *self) {
    bases[SN_SPACE_WEIGHTS] = engine->weights->base;
    bases[SN_SPACE_SCRATCH] = lease->scratch;
    sn_frame frame = {engine->runtime->device, lease->stream, bases, .fault = lease->lane->fault};
    SN_TRY(sn_residency_await(engine->pool, engine->weights, frame.stream));
    for (size_t i = 0; i < plan->step_count && !self->postponed; i++) {
        const sn_step *step = &plan->steps[i];
        if (is_tunable(step)) {
            double done = (double)i / (double)plan->step_count;
            SN_TRY(sn_report(self->progress, "tuning", SN_AT_TUNING + done * (1 - SN_AT_TUNING)));
            SN_TRY_IN(
                step->kernel->kind->tune(step, &frame, lease->scratch + used, lease->size - used),
                "tuning node '%s'", sn_step_node_name(step));
            self->postponed = self->must_yield != NULL && self->must_yield(engine->runtime);
        }
    }
    return snug_runtime_synchronize(engine->runtime, lease->stream);
}

static snug_status tune_plan(snug_engine *engine, const sn_plan *plan, attempt *self) {
    /* Weights that have been evicted since the last run are not worth bringing back. */
    uint64_t claims = sn_pool_claim_count(engine->pool);
    self->postponed =
        self->must_yield != NULL && !sn_weights_inspect(engine->pool, engine->weights).is_resident;
    if (self->postponed) {
        return SNUG_OK;
    }
    char **bases = sn_alloc(SN_SPACE_FIRST_PORT + engine->port_count, sizeof *bases);
    size_t *offsets = sn_alloc(engine->port_count, sizeof *offsets);
    if (bases == NULL || offsets == NULL) {
        sn_free(bases);
        sn_free(offsets);
        return sn_fail_host_memory();
    }
    sn_lease lease = {.pool = engine->pool,
                      .weights = engine->weights,
                      .patience = self->patience,
                      .rank = {.cost = plan->cost},
                      .gives_back = true};
    size_t used = lay_out(engine, plan, offsets);
    snug_status status = sn_lease_fit(&lease, used + workspace_size(engine, used));
    if (status == SNUG_OUT_OF_MEMORY || (status == SNUG_OK && lease.lane == NULL)) {
        status = sn_lease_fit(&lease, used);
    }
    self->postponed = status == SNUG_OK && lease.lane == NULL;
    if (status == SNUG_OK && !self->postponed) {
        for (size_t port = 0; port < engine->port_count; port++) {
            bases[SN_SPACE_FIRST_PORT + port] = lease.scratch + offsets[port];
        }
        status = tune_steps(engine, plan, &lease, bases, used, self);
    }
    /* Requests that came meanwhile have moved to another lane, and this one would stay idle. */
    if (self->must_yield != NULL && sn_pool_claim_count(engine->pool) > claims + 1) {
        lease.lane_size_before = 0;
    }
    /* Faults mean nothing here: the data was arbitrary. */
    sn_lease_abandon(&lease);
    sn_free(bases);
    sn_free(offsets);
    return status;
}

static uint64_t runs_to_earn_tuning(const snug_engine *engine, const sn_plan_entry *entry) {
    uint64_t doublings = SN_MIN(engine->plans.tunings / TUNINGS_PER_DOUBLING, MOST_DOUBLINGS);
    return entry->expected ? 0 : (uint64_t)SN_RUNS_BEFORE_TUNING << doublings;
}

static snug_status tune(snug_engine *engine, sn_plan_ref *ref, attempt self) {
    sn_plan_entry *entry = ref->entry;
    if (entry->due == SN_SETTLED) {
        return SNUG_OK;
    }
    bool tunes = !engine->options.no_tuning && !engine->options.deterministic &&
                 has_tunable_step(ref->version->plan);
    uint64_t earned_at = runs_to_earn_tuning(engine, entry);
    self.postponed = tunes && entry->runs < earned_at;
    snug_status status =
        tunes && !self.postponed ? tune_plan(engine, ref->version->plan, &self) : SNUG_OK;
    if (status == SNUG_CANCELLED) {
        return status;
    }
    bool tuned = tunes && !self.postponed && status == SNUG_OK;
    atomic_fetch_add(&engine->plans.tunings, tuned && !entry->expected);
    if (tuned || (ref->version->effort == SN_EFFORT_QUICK && status == SNUG_OK)) {
        status = sn_plan_ref_replan(engine, ref);
    }
    entry->due =
        self.postponed ? SN_MAX(earned_at, entry->runs + RUNS_AFTER_POSTPONING) : SN_SETTLED;
    sn_plan_ref_allow_graphs(engine, ref);
    return status;
}

snug_status sn_tune(snug_engine *engine, sn_plan_ref *ref, sn_patience patience,
                    sn_progress *progress) {
    return tune(engine, ref, (attempt){.patience = patience, .progress = progress});
}

void sn_tune_unasked(snug_engine *engine, sn_plan_ref *ref, bool (*must_yield)(snug_runtime *)) {
    if (pthread_mutex_trylock(&ref->entry->tuning) == 0) {
        (void)tune(engine, ref, (attempt){.patience = SN_RECLAIMS, .must_yield = must_yield});
        pthread_mutex_unlock(&ref->entry->tuning);
    }
}

void sn_postpone_tuning(sn_plan_entry *entry) {
    uint_fast64_t queued = SN_QUEUED;
    atomic_compare_exchange_strong(&entry->due, &queued, entry->runs + RUNS_AFTER_POSTPONING);
}
