/* Runs a batch that does not fit the budget in parts, all on one lease, and a picture in bands. */
#include "runtime/exec/context.h"

/* The plan for the parts of full size, and the one for the last part. */
enum {
    FULL,
    LAST,
    PLAN_COUNT
};

static snug_status tile_all(sn_run *run, int band_bits, sn_plan_ref *refs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        SN_TRY(sn_plan_ref_tile(run->engine, band_bits, &refs[i]));
    }
    return SNUG_OK;
}

snug_status sn_take_scratch_in_bands(sn_run *run, sn_plan_ref *refs, size_t count) {
    if (!sn_can_tile(run->engine)) {
        return SNUG_OUT_OF_MEMORY;
    }
    const sn_band_range sizes = sn_band_sizes(refs[0].version->plan);
    size_t untiled = sn_largest_need(run, refs, count);
    size_t need = untiled;
    for (int bits = sizes.coarsest; bits >= sizes.finest; bits--) {
        SN_TRY(tile_all(run, bits, refs, count));
        need = sn_largest_need(run, refs, count);
        snug_status status = sn_lease_fit(&run->lease, need);
        if (status != SNUG_OUT_OF_MEMORY) {
            return status;
        }
    }
    SN_TRY(need < untiled ? SNUG_OK : tile_all(run, 0, refs, count));
    snug_status status = sn_take_scratch(run, refs, count);
    const sn_plan *plan = refs[0].version->plan;
    const sn_step *fullest = status == SNUG_OUT_OF_MEMORY ? sn_plan_fullest_step(plan) : NULL;
    if (fullest != NULL) {
        sn_prefix_message("%s node \"%s\" sets the floor%s", sn_step_op_name(fullest),
                          sn_step_node_name(fullest),
                          plan->is_tiled ? ", even with the picture tiled" : "");
    }
    return status;
}

static int64_t rows_of(const sn_view *view) {
    return view->tensor.rank > 0 ? view->tensor.dims[0] : 0;
}

bool sn_can_split(const sn_run *run) {
    const snug_engine *engine = run->engine;
    bool can = engine->program->rows_independent && !engine->options.deterministic &&
               engine->input_count > 0 && rows_of(run->views) > 1;
    for (size_t port = 0; port < engine->port_count && can; port++) {
        const sn_view *view = &run->views[port];
        /* An early part's results must not overwrite a later part's inputs. */
        can =
            rows_of(view) == rows_of(run->views) &&
            (port < engine->input_count || !sn_extents_overlap(&run->context->input_extents, view));
    }
    return can;
}

static void select_rows(sn_run *run, int64_t first, int64_t count) {
    snug_context *context = run->context;
    for (size_t port = 0; port < run->engine->port_count; port++) {
        context->row_views[port] = sn_view_rows(&context->views[port], first, count);
    }
    run->views = context->row_views;
}

/* For `count` rows that begin at any multiple of `step`. */
static snug_status choose_part(sn_run *run, const sn_key *key, int64_t count, int64_t step,
                               sn_plan_ref *ref) {
    snug_engine *engine = run->engine;
    select_rows(run, 0, count);
    for (size_t port = 0; port < engine->port_count; port++) {
        const sn_view *whole = &run->context->views[port];
        size_t step_bytes = run->views[port].size / (size_t)count * (size_t)step;
        sn_key_staging(engine, key)[port] =
            !sn_view_usable(whole) || step_bytes % SN_PORT_ALIGNMENT != 0;
        if (port < engine->input_count) {
            sn_key_set_shape(key, port, run->views[port].tensor.rank, run->views[port].tensor.dims);
        }
    }
    SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_QUICK, ref));
    const sn_plan *plan = ref->version->plan;
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        if (plan->read_count > 0 ||
            plan->outputs[port - engine->input_count].size != run->views[port].size) {
            return sn_fail(SNUG_INVALID_ARGUMENT,
                           "output '%s' does not split by rows, as independent_rows promised",
                           engine->ports[port].name);
        }
    }
    return SNUG_OK;
}

static snug_status try_step(sn_run *run, const sn_key *key, int64_t rows, int64_t step,
                            sn_plan_ref *plans) {
    SN_TRY(choose_part(run, key, (rows - 1) % step + 1, step, &plans[LAST]));
    SN_TRY(choose_part(run, key, step, step, &plans[FULL]));
    return sn_take_scratch(run, plans, PLAN_COUNT);
}

static snug_status run_parts(sn_run *run, const sn_key *key, sn_plan_ref *plans) {
    int64_t rows = rows_of(run->context->views);
    int64_t step = rows;
    snug_status status = SNUG_OUT_OF_MEMORY;
    while (status == SNUG_OUT_OF_MEMORY && step > 1) {
        step = (step + 1) / 2;
        status = try_step(run, key, rows, step, plans);
    }
    if (status == SNUG_OUT_OF_MEMORY) {
        status = sn_take_scratch_in_bands(run, plans, PLAN_COUNT);
    }
    SN_TRY_IN(status, "even with the batch split into parts of %lld", (long long)step);
    atomic_fetch_add(&run->engine->counters.splits, 1);
    for (int64_t first = 0; first < rows; first += step) {
        sn_plan_version *version = plans[first + step < rows ? FULL : LAST].version;
        select_rows(run, first, SN_MIN(step, rows - first));
        SN_TRY(sn_run_first_segment(run, version));
    }
    return SNUG_OK;
}

snug_status sn_run_split(sn_run *run) {
    snug_context *context = run->context;
    /* The parts take the place of later segments, so that they are kept and tuned as those are. */
    while (context->segments.count < 1 + PLAN_COUNT) {
        SN_TRY(sn_vector_push(&context->segments, (sn_plan_ref){0}));
    }
    sn_plan_ref *plans = &context->segments.items[1];
    sn_key key;
    SN_TRY(sn_key_create(run->engine, &key));
    snug_status status = run_parts(run, &key, plans);
    sn_free(key.bytes);
    run->segment_count += plans[FULL].entry == plans[LAST].entry ? 1 : PLAN_COUNT;
    return status;
}
