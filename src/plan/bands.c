/* Drafts a stretch of deferred nodes band by band.
 *
 * Each band first passes its demand backwards, from the next rows of the exported values to the
 * rows that those need of every other. Then each node computes the rows that it has not computed
 * yet. A value keeps the rows that a later band will read again, as a line buffer does, so a skip
 * connection becomes a delay of some rows. Only rows that a band's own padding spoils are computed
 * twice. */
#include "plan/tiling.h"

typedef struct row_range {
    int64_t begin;
    int64_t end;
} row_range;

/* The rows on which a node runs, and the rows that it then gives, spoilt ones included. */
typedef struct band_region {
    row_range input;
    row_range output;
} band_region;

/* For the output rows from self->done up to `end`. Where it begins does not depend on `end`. */
static band_region region_for(const sn_deferred_node *self, int64_t end) {
    const sn_row_map *map = &self->map;
    int64_t height = self->input_height;
    int64_t fewest_rows = SN_MAX(map->before + map->after + map->input_step, 1);
    int64_t first_read = self->done / map->output_step * map->input_step - map->before;
    int64_t steps_before = SN_MAX(SN_MIN(first_read, height - fewest_rows), 0) / map->input_step;
    int64_t groups = (end + map->output_step - 1) / map->output_step;
    int64_t end_read =
        SN_MAX(groups * map->input_step + map->after, steps_before * map->input_step + fewest_rows);
    int64_t steps_after = SN_MIN(SN_MAX(height - end_read, 0) / map->input_step,
                                 (self->height - end) / map->output_step);
    return (band_region){
        {steps_before * map->input_step, height - steps_after * map->input_step},
        {steps_before * map->output_step, self->height - steps_after * map->output_step},
    };
}

static row_range rows_of_input(const band_region *region, const sn_banded_input *input) {
    return input->is_mapped ? region->input : region->output;
}

static sn_banded_value *banded_source(const sn_banded_input *input) {
    return input->slot != NULL ? input->slot->banded : NULL;
}

static void pass_demand_back(const sn_tracer *tracer, int64_t band, int64_t count) {
    for (size_t index = tracer->deferred.count; index-- > 0;) {
        sn_deferred_node *self = tracer->deferred.items[index];
        for (int i = 0; i < self->node->output_count; i++) {
            if (self->outputs[i].is_exported) {
                self->wanted = SN_MAX(self->wanted, self->height * (band + 1) / count);
            }
        }
        const band_region region = region_for(self, self->wanted);
        for (int i = 0; i < self->node->input_count && self->wanted > self->done; i++) {
            sn_banded_value *source = banded_source(&self->inputs[i]);
            if (source != NULL) {
                int64_t end = rows_of_input(&region, &self->inputs[i]).end;
                source->producer->wanted = SN_MAX(source->producer->wanted, end);
            }
        }
    }
}

/* `slot` has the rows from `first` on. */
static snug_status take_rows(sn_tracer *tracer, sn_slot *slot, int axis, int64_t first,
                             row_range rows, sn_slot **taken) {
    if (slot == NULL || rows.begin < first || rows.end > first + slot->meta->tensor.dims[axis]) {
        return sn_fail(SNUG_INTERNAL_ERROR, "a band reads rows that are not there");
    }
    if (rows.end - rows.begin == slot->meta->tensor.dims[axis]) {
        *taken = slot;
        return SNUG_OK;
    }
    SN_TRY(sn_need_on_device(tracer, slot));
    return sn_add_window(tracer, slot, axis, rows.begin - first, rows.end - rows.begin, false,
                         taken);
}

/* A new buffer for this many rows, laid out as `model` is unless a layout is given. */
static snug_status add_rows(sn_tracer *tracer, const sn_banded_value *value, const sn_slot *model,
                            int64_t count, sn_layout layout, sn_slot **slot) {
    sn_type type = sn_tensor_type(&model->meta->tensor);
    type.dims[value->producer->axis] = count;
    const sn_tensor tensor = layout != SN_LAYOUT_ANY
                                 ? sn_tensor_dense(&type, layout, NULL)
                                 : sn_tensor_dense_like(&type, &model->meta->tensor, NULL);
    const sn_meta *meta = NULL;
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, 0, &meta));
    return sn_add_scratch(tracer, value->value->name, meta, slot);
}

/* Copies `rows`, which is all that `from` has, to their place in `to`, which starts at `first`. */
static snug_status copy_rows(sn_tracer *tracer, int axis, sn_slot *to, int64_t first, sn_slot *from,
                             row_range rows) {
    sn_slot *place = NULL;
    SN_TRY(take_rows(tracer, to, axis, first, rows, &place));
    return sn_draft_copy(tracer, place, from);
}

static snug_status export_rows(sn_tracer *tracer, sn_banded_value *value, sn_slot *fresh) {
    const sn_deferred_node *producer = value->producer;
    sn_slot *whole = value->whole;
    if (whole->buffer == NULL) {
        sn_layout layout =
            value->value->output_uses > 0 ? SN_LAYOUT_ROW_MAJOR : value->value->layout;
        sn_slot *added = NULL;
        SN_TRY(add_rows(tracer, value, fresh, producer->height, layout, &added));
        whole->meta = added->meta;
        whole->buffer = added->buffer;
    }
    return copy_rows(tracer, producer->axis, whole, 0, fresh,
                     (row_range){producer->done, producer->wanted});
}

/* Joins the kept rows and the fresh ones, which lie within `result`. Where rows are contiguous, the
 * result is written in place, and the kept rows are then copied over its spoilt ones. */
static snug_status append_rows(sn_tracer *tracer, sn_banded_value *value, sn_slot *result,
                               row_range computed, sn_slot *fresh) {
    const sn_deferred_node *producer = value->producer;
    int axis = producer->axis;
    int64_t first = SN_MIN(value->first, computed.begin);
    sn_slot *joined = NULL;
    sn_slot *place = NULL;
    SN_TRY(add_rows(tracer, value, result, computed.end - first, SN_LAYOUT_ANY, &joined));
    SN_TRY(take_rows(tracer, joined, axis, first, computed, &place));
    if (!sn_move_into_place(tracer, result, place)) {
        SN_TRY(copy_rows(tracer, axis, joined, first, fresh,
                         (row_range){producer->done, producer->wanted}));
    }
    SN_TRY(copy_rows(tracer, axis, joined, first, value->held,
                     (row_range){value->first, producer->done}));
    return take_rows(tracer, joined, axis, first, (row_range){value->first, producer->wanted},
                     &value->held);
}

static snug_status receive_rows(sn_tracer *tracer, sn_banded_value *value, row_range computed) {
    const sn_deferred_node *producer = value->producer;
    sn_slot *result = NULL;
    sn_slot *fresh = NULL;
    SN_TRY(sn_find_slot(tracer, value->value, &result));
    SN_TRY(take_rows(tracer, result, producer->axis, computed.begin,
                     (row_range){producer->done, producer->wanted}, &fresh));
    SN_TRY(value->is_exported ? export_rows(tracer, value, fresh) : SNUG_OK);
    if (value->held != NULL) {
        return append_rows(tracer, value, result, computed, fresh);
    }
    value->held = fresh;
    value->first = producer->done;
    return SNUG_OK;
}

/* Replaces a list of sizes on the host by one with the band's height. */
static snug_status resize_for_band(sn_tracer *tracer, int index, int64_t height, sn_slot **sizes) {
    const sn_meta *whole = (*sizes)->host;
    int64_t *items = sn_arena_copy(tracer->arena, whole->tensor.data, whole->bytes, 1);
    if (items == NULL) {
        return sn_fail_host_memory();
    }
    items[index] = height;
    sn_tensor tensor = whole->tensor;
    tensor.data = items;
    sn_slot band = {.name = (*sizes)->name};
    SN_TRY(sn_add_meta(tracer->recorder, &tensor, 0, &band.meta));
    band.host = band.meta;
    return sn_add_slot(tracer, &band, sizes);
}

static snug_status cut_inputs(sn_tracer *tracer, const sn_deferred_node *self,
                              const band_region *region, sn_slot **slots) {
    for (int i = 0; i < self->node->input_count; i++) {
        const sn_banded_input *input = &self->inputs[i];
        const sn_banded_value *source = banded_source(input);
        slots[i] = source != NULL ? source->held : input->slot;
        if (input->axis != SN_NO_INDEX) {
            SN_TRY(take_rows(tracer, slots[i], input->axis, source != NULL ? source->first : 0,
                             rows_of_input(region, input), &slots[i]));
        }
    }
    int64_t height = region->output.end - region->output.begin;
    return self->map.size_input > 0
               ? resize_for_band(tracer, self->map.size_index, height, &slots[self->map.size_input])
               : SNUG_OK;
}

static snug_status compute_rows(sn_tracer *tracer, sn_deferred_node *self) {
    const sn_node *node = self->node;
    const band_region region = region_for(self, self->wanted);
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    sn_slot **slots = sn_arena_alloc(tracer->arena, count, sizeof(sn_slot *));
    SN_TRY(slots != NULL ? cut_inputs(tracer, self, &region, slots) : sn_fail_host_memory());
    const sn_meta *shapes = NULL;
    SN_TRY(sn_infer_shapes(tracer, node, slots, &shapes));
    if (shapes[0].tensor.dims[self->axis] != region.output.end - region.output.begin) {
        return sn_fail(SNUG_INTERNAL_ERROR, "its band has another height than its rule promised");
    }
    SN_TRY(sn_lower_node(tracer, node, slots, shapes));
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(receive_rows(tracer, &self->outputs[i], region.output));
    }
    self->done = self->wanted;
    return SNUG_OK;
}

/* Once a band has no more use for a value, the rows to keep move to a buffer of their own. */
static snug_status trim(sn_tracer *tracer, sn_banded_value *value) {
    const row_range kept = {value->keep, value->producer->done};
    if (value->held == NULL || kept.begin >= kept.end) {
        value->held = NULL;
        return SNUG_OK;
    }
    sn_slot *rows = NULL;
    SN_TRY(take_rows(tracer, value->held, value->producer->axis, value->first, kept, &rows));
    value->held = rows;
    value->first = kept.begin;
    size_t bytes = rows->meta->bytes;
    if (sn_root_buffer(rows->buffer)->extent->bytes <= bytes + bytes / 4) {
        return SNUG_OK;
    }
    SN_TRY(add_rows(tracer, value, rows, kept.end - kept.begin, SN_LAYOUT_ANY, &value->held));
    return sn_draft_copy(tracer, value->held, rows);
}

static snug_status take_turn(sn_tracer *tracer, size_t index) {
    sn_deferred_node *self = tracer->deferred.items[index];
    const sn_node *node = self->node;
    SN_TRY(self->wanted > self->done ? compute_rows(tracer, self) : SNUG_OK);
    const band_region next = region_for(self, self->height);
    for (int i = 0; i < node->input_count && self->done < self->height; i++) {
        sn_banded_value *source = banded_source(&self->inputs[i]);
        if (source != NULL) {
            source->keep = SN_MIN(source->keep, rows_of_input(&next, &self->inputs[i]).begin);
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        sn_banded_value *source = banded_source(&self->inputs[i]);
        SN_TRY(source != NULL && source->last_user == index ? trim(tracer, source) : SNUG_OK);
    }
    for (int i = 0; i < node->output_count; i++) {
        sn_banded_value *output = &self->outputs[i];
        output->keep = self->done;
        output->held = output->last_user > index ? output->held : NULL;
    }
    return SNUG_OK;
}

snug_status sn_draft_bands(sn_tracer *tracer, int64_t count) {
    for (int64_t band = 0; band < count; band++) {
        pass_demand_back(tracer, band, count);
        for (size_t index = 0; index < tracer->deferred.count; index++) {
            const sn_deferred_node *self = tracer->deferred.items[index];
            SN_TRY_IN(self->is_live ? take_turn(tracer, index) : SNUG_OK, "%s node \"%s\"",
                      self->node->op->name, self->node->name);
        }
    }
    return SNUG_OK;
}
