/* Making a plan: find a template whose guards hold or else trace one, and instantiate it. */
#include "passes/analysis/size_advice.h"
#include "plan/tracer.h"

/* A GPU's fast kernels count elements in 32 bits, so a picture with more is tiled unasked. */
#define MOST_UNTILED_ELEMENTS INT32_MAX
#define BAND_BYTES_UNASKED ((size_t)256 << 20)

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

/* Whether a count is zero, small or large nearly always changes the trace. With that in the key,
 * few templates are replayed in vain. Guards, not keys, are what makes a template safe. */
static sn_digest key_after(const sn_segment *before, const char *reads) {
    sn_digest key = before->template->saved.key;
    for (size_t i = 0; i < before->plan.read_count; i++) {
        const sn_plan_tensor *read = &before->plan.reads[i];
        int64_t count = 0;
        if (read->type.dtype == SNUG_INT64 && read->size == sizeof count) {
            memcpy(&count, reads, sizeof count);
            key.low = sn_hash_step(key.low, count == 0                         ? 1
                                            : count <= SN_MOST_RESULTS_ON_HOST ? 2
                                                                               : 3);
        }
        reads += read->size;
    }
    return key;
}

/* `before` is NULL for a first segment. */
static snug_status find_or_trace(sn_segment *segment, const sn_segment *before,
                                 sn_evaluation *evaluation) {
    shared_request *shared = segment->request->data;
    const sn_saved_state *saved = before != NULL ? &before->template->saved : NULL;
    sn_digest key = before != NULL ? key_after(before, evaluation->reads) : shared->staging;
    evaluation->planner = segment->planner;
    evaluation->sizes = shared->sizes;
    segment->template = evaluation->tiling.band_bytes == 0
                            ? sn_find_template(segment->planner, key, evaluation)
                            : NULL;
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

static bool outgrows_kernels(const sn_segment *segment, const sn_evaluation *evaluation) {
    const sn_template *template = segment->template;
    if (!template->is_first || evaluation->tiling.band_bytes > 0 ||
        !segment->planner->has_pictures || segment->planner->program->device->is_host) {
        return false;
    }
    for (size_t i = 0; i < template->block_count; i++) {
        const sn_meta *extent = sn_meta_at(evaluation, template->blocks[i].extent);
        if (extent->bytes > MOST_UNTILED_ELEMENTS &&
            sn_tensor_count(&extent->tensor) > MOST_UNTILED_ELEMENTS) {
            return true;
        }
    }
    return false;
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
static snug_status make_plan(sn_planner *planner, sn_blob *request, const sn_segment *before,
                             sn_evaluation *evaluation, sn_effort effort, sn_plan **plan) {
    sn_segment *segment = sn_alloc(1, sizeof *segment);
    if (segment == NULL) {
        sn_blob_release(request);
        return sn_fail_host_memory();
    }
    segment->planner = planner;
    segment->request = request;
    evaluation->arena = sn_borrow_arena(planner);
    snug_status status = find_or_trace(segment, before, evaluation);
    if (status == SNUG_OK && outgrows_kernels(segment, evaluation)) {
        sn_template_release(segment->template);
        sn_evaluation_clear(evaluation);
        evaluation->tiling =
            (sn_tiling){.band_bytes = BAND_BYTES_UNASKED, .kept_bytes = MOST_UNTILED_ELEMENTS};
        status = find_or_trace(segment, before, evaluation);
    }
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
    sn_evaluation evaluation = {.inputs = request->inputs, .tiling = request->tiling};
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
    return make_plan(before->planner, sn_blob_retain(before->request), before, &evaluation, effort,
                     plan);
}

static size_t scratch_of_step(const sn_step *step) {
    size_t bytes = step->workspace_size;
    for (int i = 0; i < step->input_count + step->output_count; i++) {
        const sn_tensor *tensor = &step->inputs[i].tensor;
        if (step->inputs[i].space == SN_SPACE_SCRATCH) {
            bytes += (size_t)sn_tensor_count(tensor) * snug_dtype_size(tensor->dtype);
        }
    }
    return bytes;
}

static const sn_step *largest_step(const sn_plan *plan) {
    const sn_step *largest = NULL;
    size_t most = 0;
    for (const sn_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        size_t bytes = step->node != NULL ? scratch_of_step(step) : 0;
        largest = bytes > most ? step : largest;
        most = SN_MAX(most, bytes);
    }
    return largest;
}

static const sn_step *fullest_step(const sn_plan *plan) {
    size_t *change = sn_alloc(plan->step_count + 2, sizeof *change);
    for (size_t i = 0; i < plan->buffer_count && change != NULL; i++) {
        change[plan->buffers[i].first_step] += plan->buffers[i].bytes;
        change[plan->buffers[i].last_step + 1] -= plan->buffers[i].bytes;
    }
    const sn_step *fullest = NULL;
    size_t alive = 0;
    size_t most = 0;
    for (size_t i = 0; i < plan->step_count && change != NULL; i++) {
        alive += change[i];
        fullest = alive > most ? &plan->steps[i] : fullest;
        most = SN_MAX(most, alive);
    }
    sn_free(change);
    return fullest;
}

const sn_step *sn_plan_floor_step(const sn_plan *plan) {
    return plan->is_tiled ? largest_step(plan) : fullest_step(plan);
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
