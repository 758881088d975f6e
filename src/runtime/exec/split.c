/* Runs a batch in parts, all on one lease. */
#include "runtime/exec/context.h"

static int64_t rows_of(const sn_view *view) {
    return view->tensor.rank > 0 ? view->tensor.dims[0] : 0;
}

int64_t sn_splittable_rows(const sn_run *run) {
    const snug_engine *engine = run->engine;
    const sn_view *views = run->context->views;
    bool can = engine->program->rows_independent && !engine->options.deterministic &&
               engine->input_count > 0 && rows_of(views) > 1;
    for (size_t port = 0; port < engine->port_count && can; port++) {
        /* An early part's results must not overwrite a later part's inputs. */
        can = rows_of(&views[port]) == rows_of(views) &&
              (port < engine->input_count ||
               !sn_extents_overlap(&run->context->input_extents, &views[port]));
    }
    return can ? rows_of(views) : 1;
}

static const sn_view *select_rows(const sn_run *run, int64_t first, int64_t count) {
    snug_context *context = run->context;
    for (size_t port = 0; port < run->engine->port_count; port++) {
        context->row_views[port] = sn_view_slice(&context->views[port], 0, first, count);
    }
    return context->row_views;
}

/* For `count` rows that begin at any multiple of `step`. */
static snug_status choose_part(sn_run *run, const sn_key *key, int64_t count, int64_t step,
                               sn_plan_ref *ref) {
    snug_engine *engine = run->engine;
    const sn_view *views = select_rows(run, 0, count);
    for (size_t port = 0; port < engine->port_count; port++) {
        const sn_view *whole = &run->context->views[port];
        size_t step_bytes = views[port].size / (size_t)count * (size_t)step;
        sn_key_staging(engine, key)[port] =
            !sn_view_usable(whole) || step_bytes % SN_PORT_ALIGNMENT != 0;
        if (port < engine->input_count) {
            sn_key_set_shape(key, port, views[port].tensor.rank, views[port].tensor.dims);
        }
    }
    SN_TRY(sn_find_plan(engine, key, NULL, SN_EFFORT_QUICK, ref));
    const sn_plan *plan = ref->version->plan;
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        if (plan->read_count > 0 ||
            plan->outputs[port - engine->input_count].size != views[port].size) {
            return sn_fail(SNUG_INVALID_ARGUMENT,
                           "output '%s' does not split by rows, as independent_rows promised",
                           engine->ports[port].name);
        }
    }
    return SNUG_OK;
}

snug_status sn_find_part_plans(sn_run *run, int64_t part_rows, sn_plan_ref *plans) {
    int64_t last_rows = (rows_of(run->context->views) - 1) % part_rows + 1;
    sn_key key;
    SN_TRY(sn_key_create(run->engine, &key));
    snug_status status = choose_part(run, &key, last_rows, part_rows, &plans[SN_LAST_PART]);
    if (status == SNUG_OK) {
        status = choose_part(run, &key, part_rows, part_rows, &plans[SN_FULL_PART]);
    }
    sn_free(key.bytes);
    return status;
}

snug_status sn_run_parts(sn_run *run) {
    const sn_plan_ref *plans = run->context->segments.items;
    int64_t rows = rows_of(run->context->views);
    int64_t step = run->part_rows;
    atomic_fetch_add(&run->engine->counters.splits, 1);
    /* As segments, the parts' plans are kept and tuned. */
    run->segment_count = plans[SN_FULL_PART].entry == plans[SN_LAST_PART].entry ? 1 : SN_PART_KINDS;
    for (int64_t first = 0; first < rows; first += step) {
        sn_plan_version *version = plans[first + step < rows ? SN_FULL_PART : SN_LAST_PART].version;
        run->views = select_rows(run, first, SN_MIN(step, rows - first));
        SN_TRY(sn_run_first_segment(run, version));
    }
    return SNUG_OK;
}
