/* Drafts a stretch of deferred nodes band by band.
 *
 * In each turn, a node computes the rows that its schedule asks for. A value keeps the rows that a
 * later band will read again, as a line buffer does, so a skip connection becomes a delay of some
 * rows. Only rows that a band's own padding spoils are computed twice. */
#include "plan/tiling.h"

/* `slot` has the rows from `first` on. */
static snug_status take_rows(sn_tracer *tracer, sn_slot *slot, int axis, int64_t first,
                             sn_row_range rows, sn_slot **taken) {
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
                             sn_row_range rows) {
    sn_slot *place = NULL;
    SN_TRY(take_rows(tracer, to, axis, first, rows, &place));
    return sn_draft_copy(tracer, place, from);
}

static snug_status export_rows(sn_tracer *tracer, sn_banded_value *value, sn_slot *fresh) {
    const sn_deferred_node *producer = value->producer;
    const sn_row_range rows = {producer->done, producer->wanted};
    sn_slot *whole = value->whole;
    if (whole->buffer == NULL) {
        sn_layout layout =
            value->value->output_uses > 0 ? SN_LAYOUT_ROW_MAJOR : value->value->layout;
        sn_slot *added = NULL;
        SN_TRY(add_rows(tracer, value, fresh, producer->height, layout, &added));
        whole->meta = added->meta;
        whole->buffer = added->buffer;
    }
    if (value->streamed_to == 0) {
        return copy_rows(tracer, producer->axis, whole, 0, fresh, rows);
    }
    whole->buffer->space = value->streamed_to;
    whole->buffer->is_streamed = true;
    sn_slot *window = NULL;
    SN_TRY(take_rows(tracer, whole, producer->axis, 0, rows, &window));
    SN_TRY(sn_finish_transfer(tracer, &value->download));
    return sn_start_download(tracer, window, fresh, &value->download);
}

/* Joins the kept rows and the fresh ones, which lie within `result`. Where rows are contiguous, the
 * result is written in place, and the kept rows are then copied over its spoilt ones. */
static snug_status append_rows(sn_tracer *tracer, sn_banded_value *value, sn_slot *result,
                               sn_row_range computed, sn_slot *fresh) {
    const sn_deferred_node *producer = value->producer;
    int axis = producer->axis;
    int64_t first = SN_MIN(value->first, computed.begin);
    sn_slot *joined = NULL;
    sn_slot *place = NULL;
    SN_TRY(add_rows(tracer, value, result, computed.end - first, SN_LAYOUT_ANY, &joined));
    SN_TRY(take_rows(tracer, joined, axis, first, computed, &place));
    if (!sn_move_into_place(tracer, result, place)) {
        SN_TRY(copy_rows(tracer, axis, joined, first, fresh,
                         (sn_row_range){producer->done, producer->wanted}));
    }
    SN_TRY(copy_rows(tracer, axis, joined, first, value->held,
                     (sn_row_range){value->first, producer->done}));
    return take_rows(tracer, joined, axis, first, (sn_row_range){value->first, producer->wanted},
                     &value->held);
}

static snug_status receive_rows(sn_tracer *tracer, sn_banded_value *value, sn_row_range computed) {
    const sn_deferred_node *producer = value->producer;
    sn_slot *result = NULL;
    sn_slot *fresh = NULL;
    SN_TRY(sn_find_slot(tracer, value->value, &result));
    SN_TRY(take_rows(tracer, result, producer->axis, computed.begin,
                     (sn_row_range){producer->done, producer->wanted}, &fresh));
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

/* Starts the uploads for the node's rows from `done` up to `end`, unless they have started. */
static snug_status prefetch(sn_tracer *tracer, sn_deferred_node *self, int64_t end) {
    const sn_band_region region = sn_region_for(self, (sn_row_range){self->done, end});
    for (int i = 0; i < self->node->input_count; i++) {
        sn_banded_input *input = &self->inputs[i];
        if (sn_slot_is_streamed(input->slot) && input->upload.to == NULL) {
            sn_slot *window = NULL;
            SN_TRY(take_rows(tracer, input->slot, input->axis, 0, sn_rows_of_input(&region, input),
                             &window));
            SN_TRY(sn_start_upload(tracer, window, &input->upload));
        }
    }
    return SNUG_OK;
}

static snug_status cut_input(sn_tracer *tracer, sn_banded_input *input,
                             const sn_band_region *region, sn_slot **slot) {
    if (input->upload.to != NULL) {
        *slot = input->upload.to;
        return sn_finish_transfer(tracer, &input->upload);
    }
    const sn_banded_value *source = sn_banded_source(input);
    *slot = source != NULL ? source->held : input->slot;
    if (input->axis == SN_NO_INDEX) {
        return SNUG_OK;
    }
    return take_rows(tracer, *slot, input->axis, source != NULL ? source->first : 0,
                     sn_rows_of_input(region, input), slot);
}

/* Room for a node's inputs and outputs, or NULL. */
static sn_slot **add_slots(sn_tracer *tracer, const sn_node *node) {
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    return sn_arena_alloc(tracer->arena, count, sizeof(sn_slot *));
}

static snug_status lower(sn_tracer *tracer, const sn_deferred_node *self, sn_slot **slots,
                         int64_t height) {
    const sn_meta *shapes = NULL;
    SN_TRY(sn_infer_shapes(tracer, self->node, slots, &shapes));
    if (self->role != SN_COMPUTES) {
        return sn_lower_barrier(tracer, self, slots, shapes);
    }
    if (shapes[0].tensor.dims[self->axis] != height) {
        return sn_fail(SNUG_INTERNAL_ERROR, "its band has another height than its rule promised");
    }
    return sn_lower_node(tracer, self->node, slots, shapes);
}

static snug_status compute_rows(sn_tracer *tracer, sn_deferred_node *self) {
    const sn_band_region region = sn_region_for(self, (sn_row_range){self->done, self->wanted});
    sn_slot **slots = add_slots(tracer, self->node);
    if (slots == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(prefetch(tracer, self, self->wanted));
    for (int i = 0; i < self->node->input_count; i++) {
        SN_TRY(cut_input(tracer, &self->inputs[i], &region, &slots[i]));
    }
    int64_t height = region.output.end - region.output.begin;
    if (self->map.size_input > 0) {
        SN_TRY(resize_for_band(tracer, self->map.size_index, height, &slots[self->map.size_input]));
    }
    SN_TRY(lower(tracer, self, slots, height));
    for (int i = 0; i < self->output_count; i++) {
        SN_TRY(receive_rows(tracer, &self->outputs[i], region.output));
    }
    self->done = self->wanted;
    return SNUG_OK;
}

/* Once a band has no more use for a value, the rows to keep move to a buffer of their own. */
static snug_status trim(sn_tracer *tracer, sn_banded_value *value) {
    const sn_row_range kept = {value->keep, value->producer->done};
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

/* The upload of the next band runs beside the rest of this one. */
static snug_status advance(sn_tracer *tracer, const sn_stretch *stretch, sn_deferred_node *self,
                           int64_t turn) {
    self->wanted = self->ends[turn];
    if (self->wanted <= self->done) {
        return SNUG_OK;
    }
    SN_TRY(compute_rows(tracer, self));
    while (turn < stretch->turns && self->ends[turn] <= self->done) {
        turn++;
    }
    return turn < stretch->turns ? prefetch(tracer, self, self->ends[turn]) : SNUG_OK;
}

static snug_status take_turn(sn_tracer *tracer, const sn_stretch *stretch, size_t index,
                             int64_t turn) {
    sn_deferred_node *self = stretch->nodes[index];
    const sn_node *node = self->node;
    SN_TRY(advance(tracer, stretch, self, turn));
    const sn_band_region next = sn_region_for(self, (sn_row_range){self->done, self->height});
    for (int i = 0; i < node->input_count && self->done < self->height; i++) {
        sn_banded_value *source = sn_banded_source(&self->inputs[i]);
        if (source != NULL) {
            source->keep = SN_MIN(source->keep, sn_rows_of_input(&next, &self->inputs[i]).begin);
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        sn_banded_value *source = sn_banded_source(&self->inputs[i]);
        SN_TRY(source != NULL && source->last_user == index ? trim(tracer, source) : SNUG_OK);
    }
    for (int i = 0; i < self->output_count; i++) {
        sn_banded_value *output = &self->outputs[i];
        output->keep = self->done;
        output->held = output->last_user > index ? output->held : NULL;
    }
    return SNUG_OK;
}

snug_status sn_draft_bands(sn_tracer *tracer, const sn_stretch *stretch) {
    for (int64_t turn = 0; turn < stretch->turns; turn++) {
        for (size_t index = 0; index < stretch->count; index++) {
            const sn_node *node = stretch->nodes[index]->node;
            SN_TRY_IN(take_turn(tracer, stretch, index, turn), "%s node \"%s\"", node->op->name,
                      node->name);
        }
    }
    for (size_t index = 0; index < stretch->count; index++) {
        for (int i = 0; i < stretch->nodes[index]->output_count; i++) {
            SN_TRY(sn_finish_transfer(tracer, &stretch->nodes[index]->outputs[i].download));
        }
    }
    return SNUG_OK;
}

snug_status sn_draft_whole(sn_tracer *tracer, sn_deferred_node *self) {
    const sn_node *node = self->node;
    sn_slot **slots = add_slots(tracer, node);
    if (slots == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        slots[i] = self->inputs[i].slot;
        SN_TRY(sn_fetch_whole(tracer, slots[i]));
    }
    self->wanted = self->height;
    SN_TRY(lower(tracer, self, slots, self->height));
    for (int i = 0; i < self->output_count; i++) {
        sn_slot *result = NULL;
        SN_TRY(sn_find_slot(tracer, node->outputs[i], &result));
        *self->outputs[i].whole = *result;
    }
    return SNUG_OK;
}
