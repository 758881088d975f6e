/* Making a plan: find a template whose guards hold or else trace one, and instantiate it. */
#include "passes/analysis/size_advice.h"
#include "plan/tracer.h"

/* The content of a segment's `request`. A flag for each input and output follows the sizes. */
typedef struct shared_request {
    sn_digest staging; /* of those flags */
    size_t size_count;
    int64_t sizes[]; /* the symbolic dimensions' values */
} shared_request;

static bool *staging_flags(shared_request *shared) {
    return (bool *)(shared->sizes + shared->size_count);
}

static snug_status share_request(const sn_planner *planner, const sn_request *request,
                                 sn_blob **blob) {
    const sn_model *model = planner->program->model;
    size_t inputs = model->main->inputs.count;
    size_t ports = inputs + model->main->outputs.count;
    size_t size_count = planner->reads_sizes ? sn_dims_count(model->dims) : 0;
    SN_TRY(sn_blob_create(sizeof(shared_request) + size_count * sizeof(int64_t) + ports, blob));
    shared_request *shared = (*blob)->data;
    shared->size_count = size_count;
    if (size_count > 0) {
        sn_dims_evaluate(model->dims, request->inputs, shared->sizes);
    }
    bool *staged = staging_flags(shared);
    for (size_t i = 0; i < ports; i++) {
        staged[i] = i < inputs ? request->staged_inputs[i] : request->staged_outputs[i - inputs];
    }
    shared->staging = sn_digest_of(staged, ports);
    return SNUG_OK;
}

/* `saved` is NULL for a first segment. */
static snug_status find_or_trace(sn_segment *segment, const sn_saved_state *saved,
                                 sn_evaluation *evaluation) {
    shared_request *shared = segment->request->data;
    sn_digest key = saved != NULL ? saved->key : shared->staging;
    evaluation->planner = segment->planner;
    evaluation->sizes = shared->sizes;
    segment->template = sn_find_template(segment->planner, key, evaluation);
    if (segment->template != NULL) {
        return SNUG_OK;
    }
    sn_template *template = segment->template = sn_alloc(1, sizeof *template);
    if (template == NULL) {
        return sn_fail_host_memory();
    }
    atomic_init(&template->references, 1);
    template->key = key;
    atomic_fetch_add(&segment->planner->traces, 1);
    SN_TRY(sn_trace_segment(evaluation, staging_flags(shared), shared->staging, saved, template));
    if (template->is_reusable) {
        sn_keep_template(segment->planner, template);
    }
    return SNUG_OK;
}

static snug_status instantiate(sn_segment *segment, sn_evaluation *evaluation, sn_effort effort) {
    sn_template *template = segment->template;
    sn_arena_expect(&segment->arena, template->plan_bytes);
    sn_device *device = segment->planner->program->device;
    sn_begin_calls(device);
    snug_status status = sn_instantiate(template, evaluation, effort, segment);
    sn_end_calls(device);
    atomic_store_explicit(&template->plan_bytes, segment->arena.used, memory_order_relaxed);
    return status;
}

/* Takes over `request`. */
static snug_status make_plan(sn_planner *planner, sn_blob *request, const sn_saved_state *saved,
                             sn_evaluation *evaluation, sn_effort effort, sn_plan **plan) {
    sn_segment *segment = sn_alloc(1, sizeof *segment);
    if (segment == NULL) {
        sn_blob_release(request);
        return sn_fail_host_memory();
    }
    segment->planner = planner;
    segment->request = request;
    evaluation->arena = sn_borrow_arena(planner);
    snug_status status = find_or_trace(segment, saved, evaluation);
    if (status == SNUG_OK) {
        status = instantiate(segment, evaluation, effort);
    }
    sn_return_arena(planner, &evaluation->arena);
    sn_evaluation_clear(evaluation);
    if (status != SNUG_OK) {
        sn_plan_release(&segment->plan);
        return status;
    }
    segment->plan.host_bytes = sizeof *segment + segment->arena.bytes;
    if (segment->plan.read_count == 0) {
        sn_template_release(segment->template);
        segment->template = NULL;
    } else {
        segment->plan.host_bytes += segment->template->arena.bytes;
    }
    *plan = &segment->plan;
    return SNUG_OK;
}

snug_status sn_plan_first(sn_planner *planner, const sn_request *request, sn_plan **plan) {
    sn_blob *shared = NULL;
    SN_TRY(share_request(planner, request, &shared));
    sn_evaluation evaluation = {.inputs = request->inputs};
    snug_status status = make_plan(planner, shared, NULL, &evaluation, request->effort, plan);
    if (status == SNUG_INVALID_ARGUMENT) {
        sn_advise_on_sizes(planner->program->model, request->inputs);
    }
    return status;
}

snug_status sn_plan_next(const sn_plan *previous, const void *reads, sn_effort effort,
                         sn_plan **plan) {
    const sn_segment *before = (const sn_segment *)previous;
    sn_evaluation evaluation = {.resumed = before->saved_metas, .reads = reads};
    return make_plan(before->planner, sn_blob_retain(before->request), &before->template->saved,
                     &evaluation, effort, plan);
}

void sn_plan_release(sn_plan *plan) {
    sn_segment *segment = (sn_segment *)plan;
    if (segment == NULL) {
        return;
    }
    for (size_t i = 0; i < plan->step_count; i++) {
        if (segment->owns_state[i] && plan->steps[i].kernel->kind->release_step != NULL) {
            plan->steps[i].kernel->kind->release_step(&plan->steps[i]);
        }
    }
    sn_template_release(segment->template);
    sn_blob_release(segment->request);
    sn_arena_release(&segment->arena);
    sn_free(segment);
}
