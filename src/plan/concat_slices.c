/* Traces the values that have homes in a concatenation. */
#include "plan/concat_slices.h"

/* Gives input 0 with `argument` channels, and decides whether its channels are innermost. */
static snug_status whole_rule(sn_rule_call *call) {
    const sn_tensor *part = &call->inputs[0]->tensor;
    sn_type type = sn_tensor_type(part);
    size_t bytes = 0;
    type.dims[1] = call->argument;
    call->decision = sn_tensor_has_layout(part, SN_LAYOUT_CHANNELS_LAST) &&
                     sn_type_bytes(&type, &bytes) == SNUG_OK;
    call->outputs[0].tensor =
        call->decision ? sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, NULL) : *part;
    return SNUG_OK;
}

/* Inputs: a whole and a part. Gives the part's slice from channel `argument` on, and decides
 * whether their other sizes agree. A request in which they do not is refused at the Concat. */
static snug_status slice_rule(sn_rule_call *call) {
    const sn_meta *whole = call->inputs[0];
    const sn_tensor *part = &call->inputs[1]->tensor;
    sn_meta *slice = call->outputs;
    slice->tensor = whole->tensor;
    slice->tensor.dims[1] = part->dims[1];
    slice->offset = whole->offset + (size_t)call->argument * snug_dtype_size(part->dtype);
    call->decision =
        memcmp(slice->tensor.dims, part->dims, (size_t)part->rank * sizeof(int64_t)) == 0;
    return SNUG_OK;
}

static snug_status same_place_rule(sn_rule_call *call) {
    const sn_meta *a = call->inputs[0];
    const sn_meta *b = call->inputs[1];
    call->decision = a->offset == b->offset && sn_tensors_lie_alike(&a->tensor, &b->tensor);
    return SNUG_OK;
}

/* Bands of a tiled picture have buffers of their own. */
static const sn_planned_value *home_of(const sn_tracer *tracer, const sn_value *value) {
    const sn_planned_value *facts = &tracer->planner->values[value->id];
    return facts->whole != NULL && tracer->tiling.band_bytes == 0 ? facts : NULL;
}

/* NULL until the first slice is written. */
static sn_slot *slot_of_whole(const sn_tracer *tracer, const sn_planned_value *home) {
    const sn_bound_value *bound = sn_table_get(&tracer->bound, home->whole->id);
    return bound != NULL ? bound->slot : NULL;
}

/* Leaves *slot alone if the part does not fit the whole. */
static snug_status add_slice(sn_tracer *tracer, const sn_slot *whole, int64_t first_channel,
                             const sn_value *value, const sn_meta *part, sn_slot **slot) {
    sn_rule_call call = {.rule = slice_rule,
                         .argument = first_channel,
                         .inputs = (const sn_meta *[]){whole->meta, part},
                         .input_count = 2,
                         .output_count = 1};
    SN_TRY(sn_derive(tracer->recorder, &call));
    const sn_slot slice = {.meta = call.outputs, .buffer = whole->buffer, .name = value->name};
    return call.decision ? sn_add_slot(tracer, &slice, slot) : SNUG_OK;
}

snug_status sn_write_as_slice(sn_tracer *tracer, const sn_value *value, const sn_meta *meta,
                              sn_slot **slot) {
    const sn_planned_value *home = home_of(tracer, value);
    if (home == NULL) {
        return SNUG_OK;
    }
    sn_rule_call call = {.rule = whole_rule,
                         .argument = home->whole->type.dims[1],
                         .inputs = &meta,
                         .input_count = 1,
                         .output_count = 1};
    SN_TRY(sn_derive(tracer->recorder, &call));
    if (!call.decision) {
        return SNUG_OK;
    }
    sn_slot *whole = slot_of_whole(tracer, home);
    if (whole == NULL) {
        SN_TRY(sn_add_scratch(tracer, home->whole->name,
                              sn_unify(tracer->recorder, home->whole, call.outputs), &whole));
        SN_TRY(sn_bind_value(tracer, home->whole, whole));
    }
    return add_slice(tracer, whole, home->first_channel, value, meta, slot);
}

/* The slice joins the part's copies, where a dense block's next Concat finds it. */
static snug_status fill_slice(sn_tracer *tracer, sn_slot *slice, sn_slot *part) {
    sn_slot **link = &part;
    for (; *link != NULL; link = &(*link)->copy) {
        if ((*link)->buffer == slice->buffer &&
            sn_decide(tracer->recorder, same_place_rule, 0, (*link)->meta, slice->meta)) {
            return SNUG_OK;
        }
    }
    *link = slice;
    return sn_draft_copy(tracer, slice, part);
}

snug_status sn_concatenate_slices(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                                  const sn_meta *shape, bool *is_done) {
    const sn_value *value = node->outputs[0];
    const sn_planned_value *home = home_of(tracer, value);
    const sn_slot *whole = home != NULL ? slot_of_whole(tracer, home) : NULL;
    sn_slot *result = NULL;
    if (whole != NULL) {
        SN_TRY(add_slice(tracer, whole, home->first_channel, value, shape, &result));
    }
    if (result == NULL) {
        return SNUG_OK;
    }
    int64_t channel = home->first_channel;
    for (int i = 0; i < node->input_count; i++) {
        sn_slot *slice = NULL;
        SN_TRY(add_slice(tracer, whole, channel, node->inputs[i], inputs[i]->meta, &slice));
        SN_TRY(slice != NULL ? fill_slice(tracer, slice, inputs[i]) : SNUG_OK);
        channel += node->inputs[i]->type.dims[1];
    }
    *is_done = true;
    return value == home->whole ? SNUG_OK : sn_bind_value(tracer, value, result);
}
