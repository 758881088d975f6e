/* Making a segment's plan: bind the inputs or resume, walk the graph, bind the outputs or cut. */
#include "plan/tracer.h"

static snug_status start_tracer(sn_tracer *tracer, const sn_program *program, const int64_t *sizes,
                                const bool *staged_outputs) {
    const sn_model *model = program->model;
    sn_segment *segment = sn_alloc(1, sizeof *segment);
    *tracer = (sn_tracer){.program = program, .segment = segment};
    if (segment == NULL) {
        return sn_fail_host_memory();
    }
    segment->program = program;
    segment->sizes =
        sn_arena_copy(&segment->arena, sizes, sn_dims_count(model->dims), sizeof *sizes);
    segment->staged_outputs =
        sn_arena_copy(&segment->arena, staged_outputs, model->main->outputs.count, sizeof(bool));
    tracer->slots = sn_arena_alloc(&tracer->arena, model->values.count, sizeof(sn_slot *));
    if (segment->sizes == NULL || segment->staged_outputs == NULL || tracer->slots == NULL) {
        return sn_fail_host_memory();
    }
    return sn_add_buffer(tracer, &(sn_buffer){.space = SN_SPACE_WEIGHTS}, &tracer->weights);
}

static snug_status bind_inputs(sn_tracer *tracer, const sn_request *request) {
    const sn_graph *graph = tracer->program->model->main;
    sn_plan_tensor *regions =
        sn_arena_alloc(&tracer->segment->arena, graph->inputs.count, sizeof *regions);
    if (regions == NULL) {
        return sn_fail_host_memory();
    }
    tracer->segment->plan.inputs = regions;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *value = graph->inputs.items[i];
        const sn_type type = sn_type_from_shape(value->type.dtype, &request->inputs[i]);
        size_t bytes = 0;
        SN_TRY_IN(sn_type_bytes(&type, &bytes), "input \"%s\"", value->name);
        const sn_tensor tensor = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
        sn_slot **slot = &tracer->slots[value->id];
        SN_TRY(sn_add_scratch(tracer, value->name, &tensor, slot));
        (*slot)->buffer->first_step = 0;
        if (!request->staged_inputs[i]) {
            (*slot)->buffer->space = SN_SPACE_FIRST_PORT + (int32_t)i;
        }
        SN_TRY(sn_expose(tracer, *slot, &regions[i]));
    }
    return sn_vector_push(&tracer->cursors,
                          (sn_graph_cursor){.graph = graph, .next = graph->first});
}

/* Makes *slot a row-major tensor in `space`: as it lies, by moving its buffer, or by a copy. */
static snug_status deliver(sn_tracer *tracer, int32_t space, sn_slot **slot) {
    sn_slot *source = *slot;
    if (source->buffer != NULL && sn_tensor_has_layout(&source->tensor, SN_LAYOUT_ROW_MAJOR)) {
        size_t offset = 0;
        if (sn_root_buffer(source->buffer, &offset)->space == space) {
            return SNUG_OK;
        }
        if (sn_slot_owns_buffer(source) && !source->buffer->exposed) {
            source->buffer->space = space;
            return SNUG_OK;
        }
    }
    const sn_type type = sn_tensor_type(&source->tensor);
    const sn_tensor dense = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
    SN_TRY(sn_add_scratch(tracer, source->name, &dense, slot));
    (*slot)->buffer->space = space;
    return sn_draft_copy(tracer, *slot, source);
}

static snug_status bind_outputs(sn_tracer *tracer) {
    sn_segment *segment = tracer->segment;
    const sn_graph *graph = tracer->program->model->main;
    size_t first_exposure = tracer->exposures.count;
    sn_plan_tensor *regions =
        sn_arena_alloc(&segment->arena, graph->outputs.count, sizeof *regions);
    if (regions == NULL) {
        return sn_fail_host_memory();
    }
    segment->plan.outputs = regions;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        int32_t port = SN_SPACE_FIRST_PORT + (int32_t)(graph->inputs.count + i);
        sn_slot *slot = NULL;
        SN_TRY(sn_find_slot(tracer, graph->outputs.items[i], NULL, &slot));
        SN_TRY(deliver(tracer, segment->staged_outputs[i] ? SN_SPACE_SCRATCH : port, &slot));
        SN_TRY(sn_expose(tracer, slot, &regions[i]));
    }
    for (size_t i = first_exposure; i < tracer->exposures.count; i++) {
        sn_keep_alive(tracer, tracer->exposures.items[i].slot->buffer);
    }
    return SNUG_OK;
}

static snug_status make_segment(sn_tracer *tracer, sn_effort effort) {
    SN_TRY(sn_trace(tracer));
    if (tracer->cursors.count == 0) {
        SN_TRY(bind_outputs(tracer));
        return sn_finish_steps(tracer, effort);
    }
    SN_TRY(sn_request_reads(tracer));
    SN_TRY(sn_finish_steps(tracer, effort));
    return sn_save_state(tracer);
}

/* Makes the plan unless `status` is a failure already, and releases the tracer. */
static snug_status conclude(sn_tracer *tracer, snug_status status, sn_effort effort,
                            sn_plan **plan) {
    status = status == SNUG_OK ? make_segment(tracer, effort) : status;
    sn_vector_release(&tracer->buffers);
    sn_vector_release(&tracer->drafts);
    sn_vector_release(&tracer->cursors);
    sn_vector_release(&tracer->exposures);
    sn_vector_release(&tracer->survivors);
    sn_arena_release(&tracer->arena);
    *plan = (sn_plan *)tracer->segment;
    if (status != SNUG_OK) {
        sn_plan_release(*plan);
        *plan = NULL;
        return status;
    }
    (*plan)->host_bytes = sizeof(sn_segment) + tracer->segment->arena.bytes;
    return SNUG_OK;
}

snug_status sn_plan_first(const sn_program *program, const sn_request *request, sn_plan **plan) {
    const sn_dims *dims = program->model->dims;
    int64_t *sizes = sn_alloc(sn_dims_count(dims), sizeof *sizes);
    if (sizes == NULL) {
        return sn_fail_host_memory();
    }
    sn_dims_evaluate(dims, request->inputs, sizes);
    sn_tracer tracer;
    snug_status status = start_tracer(&tracer, program, sizes, request->staged_outputs);
    sn_free(sizes);
    status = status == SNUG_OK ? bind_inputs(&tracer, request) : status;
    return conclude(&tracer, status, request->effort, plan);
}

snug_status sn_plan_next(const sn_plan *previous, const void *reads, sn_effort effort,
                         sn_plan **plan) {
    const sn_segment *before = (const sn_segment *)previous;
    sn_tracer tracer;
    snug_status status =
        start_tracer(&tracer, before->program, before->sizes, before->staged_outputs);
    status = status == SNUG_OK ? sn_restore_state(&tracer, before, reads) : status;
    return conclude(&tracer, status, effort, plan);
}

void sn_plan_release(sn_plan *plan) {
    sn_segment *segment = (sn_segment *)plan;
    if (segment == NULL) {
        return;
    }
    for (size_t i = 0; i < segment->planned_steps; i++) {
        if (plan->steps[i].kernel->kind->release_step != NULL) {
            plan->steps[i].kernel->kind->release_step(&plan->steps[i]);
        }
    }
    sn_arena_release(&segment->arena);
    sn_free(segment);
}
