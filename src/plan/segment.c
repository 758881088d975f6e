/* Tracing one segment: bind the inputs or resume, walk the graph, then bind the outputs or cut. */
#include "plan/tiling.h"

/* Gives the model's input number `argument`. */
static snug_status input_rule(sn_rule_call *call) {
    const sn_evaluation *evaluation = call->evaluation;
    const sn_value *value = evaluation->planner->program->model->main->inputs.items[call->argument];
    const sn_type type = sn_type_from_shape(value->type.dtype, &evaluation->inputs[call->argument]);
    size_t bytes = 0;
    SN_TRY_IN(sn_type_bytes(&type, &bytes), "input \"%s\"", value->name);
    call->outputs[0].tensor = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
    return SNUG_OK;
}

static snug_status bind_inputs(sn_tracer *tracer, const bool *staged) {
    const sn_graph *graph = tracer->planner->program->model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *value = graph->inputs.items[i];
        sn_rule_call call = {.rule = input_rule, .argument = (int64_t)i, .output_count = 1};
        SN_TRY(sn_derive(tracer->recorder, &call));
        sn_slot *slot = NULL;
        SN_TRY(sn_add_scratch(tracer, value->name, call.outputs, &slot));
        slot->buffer->first_step = 0;
        slot->buffer->is_streamed =
            staged[i] && tracer->tiling.streams_inputs &&
            slot->meta->bytes > tracer->tiling.band_bytes / SN_STREAMED_SHARE;
        bool lies_in_scratch = staged[i] && !slot->buffer->is_streamed;
        slot->buffer->space = lies_in_scratch ? SN_SPACE_SCRATCH : SN_SPACE_FIRST_PORT + (int32_t)i;
        SN_TRY(sn_bind_value(tracer, value, slot));
        SN_TRY(sn_expose(tracer, slot));
    }
    return sn_vector_push(&tracer->cursors,
                          (sn_graph_cursor){.graph = graph, .next = graph->first});
}

/* Makes *slot a row-major tensor in `space`: as it lies, by moving its buffer, or by a copy.
 * One that was streamed has left already. */
static snug_status deliver(sn_tracer *tracer, int32_t space, sn_slot **slot) {
    sn_slot *source = *slot;
    if (source->buffer != NULL && source->buffer->is_streamed) {
        return SNUG_OK;
    }
    if (source->buffer != NULL && sn_slot_has_layout(tracer, source, SN_LAYOUT_ROW_MAJOR)) {
        if (sn_root_buffer(source->buffer)->space == space) {
            return SNUG_OK;
        }
        if (sn_slot_owns_buffer(tracer, source) && !source->buffer->exposed) {
            source->buffer->space = space;
            return SNUG_OK;
        }
    }
    SN_TRY(sn_add_scratch_like(tracer, source, SN_LAYOUT_ROW_MAJOR, slot));
    (*slot)->buffer->space = space;
    return sn_draft_copy(tracer, *slot, source);
}

static snug_status bind_outputs(sn_tracer *tracer, const bool *staged) {
    const sn_graph *graph = tracer->planner->program->model->main;
    size_t first = tracer->tensors.count;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        size_t port = graph->inputs.count + i;
        int32_t space = staged[port] ? SN_SPACE_SCRATCH : SN_SPACE_FIRST_PORT + (int32_t)port;
        sn_slot *slot = NULL;
        SN_TRY(sn_find_slot(tracer, graph->outputs.items[i], &slot));
        SN_TRY(deliver(tracer, space, &slot));
        SN_TRY(sn_expose(tracer, slot));
    }
    for (size_t i = first; i < tracer->tensors.count; i++) {
        sn_keep_alive(tracer, tracer->buffers.items[tracer->tensors.items[i].buffer]);
    }
    return SNUG_OK;
}

static snug_status trace_segment(sn_tracer *tracer, const bool *staged, sn_digest staging,
                                 const sn_saved_state *saved, sn_template *template) {
    SN_TRY(sn_add_buffer(tracer, NULL, SN_SPACE_WEIGHTS, sn_absent_meta(tracer->planner),
                         &tracer->weights));
    SN_TRY(saved != NULL ? sn_resume(tracer, saved) : bind_inputs(tracer, staged));
    template->is_first = saved == NULL;
    template->input_count = tracer->tensors.count;
    SN_TRY(sn_trace(tracer));
    template->is_tiled = tracer->is_tiled;
    template->is_capped = tracer->is_capped;
    SN_TRY(tracer->cursors.count == 0 ? bind_outputs(tracer, staged)
                                      : sn_cut(tracer, staging, template));
    return sn_finish_template(tracer, template);
}

snug_status sn_trace_segment(sn_evaluation *evaluation, const bool *staged, sn_digest staging,
                             const sn_saved_state *saved, sn_template *template) {
    sn_recorder recorder = {.evaluation = evaluation,
                            .is_stopped = evaluation->tiling.band_bytes > 0};
    sn_tracer tracer = {.planner = evaluation->planner,
                        .recorder = &recorder,
                        .arena = &evaluation->arena,
                        .is_resumed = saved != NULL,
                        .tiling = evaluation->tiling,
                        .staged = staged};
    snug_status status = trace_segment(&tracer, staged, staging, saved, template);
    sn_recorder_release(&recorder);
    sn_table_release(&tracer.bound);
    sn_vector_release(&tracer.buffers);
    sn_vector_release(&tracer.drafts);
    sn_vector_release(&tracer.operands);
    sn_vector_release(&tracer.tensors);
    sn_vector_release(&tracer.cursors);
    sn_vector_release(&tracer.arguments);
    sn_vector_release(&tracer.deferred);
    return status;
}
