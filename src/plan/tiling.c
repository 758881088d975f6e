/* Chooses the stretches of the graph that run in bands. */
#include "plan/tiling.h"

/* Bounds the size of a tiled plan: no stretch drafts more nodes than this, over all its bands. */
#define MOST_BANDED_NODES 8192

static const sn_tensor *tensor_of(const sn_slot *slot) {
    return &slot->meta->tensor;
}

static snug_status apply_region_rule(sn_tracer *tracer, sn_deferred_node *self, bool *applies) {
    const sn_node *node = self->node;
    if (tensor_of(self->inputs[0].slot)->rank != SN_PICTURE_RANK || self->axis != SN_ROW_AXIS) {
        return SNUG_OK;
    }
    sn_tensor *tensors = sn_arena_alloc(tracer->arena, (size_t)node->input_count, sizeof *tensors);
    if (tensors == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        const sn_slot *slot = self->inputs[i].slot;
        if (slot != NULL) {
            tensors[i] = sn_op_reads_on_host(node->op, i) ? slot->host->tensor : *tensor_of(slot);
        }
    }
    *applies = node->op->region->map_rows(node, tensors, &self->map);
    self->input_height = tensors[0].dims[SN_ROW_AXIS];
    self->inputs[0].axis = SN_ROW_AXIS;
    self->inputs[0].is_mapped = true;
    int aligned = self->map.aligned_input;
    if (aligned > 0 && aligned < node->input_count && self->inputs[aligned].slot != NULL) {
        self->inputs[aligned].axis = SN_ROW_AXIS;
        *applies &= tensors[aligned].rank == SN_PICTURE_RANK &&
                    tensors[aligned].dims[SN_ROW_AXIS] == self->height;
    }
    return SNUG_OK;
}

/* Row rules go by the ranks that the compiler knew. */
static bool has_known_ranks(const sn_node *node) {
    bool known = node->outputs[0]->type.rank != SN_UNKNOWN_RANK;
    for (int i = 0; i < node->input_count; i++) {
        known &= node->inputs[i] == NULL || node->inputs[i]->type.rank != SN_UNKNOWN_RANK;
    }
    return known;
}

/* For an operator that works on each row alone. */
static bool apply_row_rule(sn_deferred_node *self) {
    const sn_node *node = self->node;
    if (node->op->rows == NULL || !has_known_ranks(node)) {
        return false;
    }
    self->map = (sn_row_map){.input_step = 1, .output_step = 1};
    self->input_height = self->height;
    bool has_rows = false;
    for (int i = 0; i < node->input_count; i++) {
        sn_banded_input *input = &self->inputs[i];
        int axis = input->slot != NULL ? node->op->rows(node, self->axis, i) : SN_ROWS_SHARED;
        /* A Slice that keeps all rows of the whole keeps all of a band. */
        if (axis == SN_ROWS_SHARED || (axis == SN_ROWS_SHAPE && sn_node_is(node, "Slice"))) {
            continue;
        }
        if (axis < 0 || sn_op_reads_on_host(node->op, i)) {
            return false;
        }
        int64_t size = tensor_of(input->slot)->dims[axis];
        if (size != self->height && size != 1) {
            return false;
        }
        input->axis = size == 1 ? SN_NO_INDEX : axis;
        has_rows |= size != 1;
    }
    return has_rows;
}

/* True if the node takes each deferred input by the rows in which it will come. */
static bool follows_deferred_rows(const sn_deferred_node *self) {
    for (int i = 0; i < self->node->input_count; i++) {
        const sn_banded_input *input = &self->inputs[i];
        if (input->slot != NULL && input->slot->banded != NULL &&
            input->axis != input->slot->banded->producer->axis) {
            return false;
        }
    }
    return true;
}

static snug_status try_axis(sn_tracer *tracer, sn_deferred_node *self, const sn_meta *shapes,
                            bool *fits) {
    const sn_node *node = self->node;
    self->height = shapes[0].tensor.dims[self->axis];
    for (int i = 0; i < node->output_count; i++) {
        const sn_tensor *output = &shapes[i].tensor;
        if (shapes[i].bytes == 0 || output->rank != shapes[0].tensor.rank ||
            output->dims[self->axis] != self->height || self->height < 2) {
            return SNUG_OK;
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        self->inputs[i] = (sn_banded_input){.slot = self->inputs[i].slot, .axis = SN_NO_INDEX};
    }
    if (node->op->region != NULL) {
        SN_TRY(apply_region_rule(tracer, self, fits));
    } else {
        *fits = apply_row_rule(self);
    }
    *fits = *fits && self->input_height > 0 && follows_deferred_rows(self);
    return SNUG_OK;
}

static bool reads_deferred(const sn_node *node, sn_slot *const *inputs) {
    for (int i = 0; i < node->input_count; i++) {
        if (inputs[i] != NULL && inputs[i]->banded != NULL) {
            return true;
        }
    }
    return false;
}

/* A stretch starts at a picture's rows, and follows them wherever a Transpose puts them. */
static snug_status find_axis(sn_tracer *tracer, sn_deferred_node *self, bool follows,
                             const sn_meta *shapes, bool *fits) {
    int rank = shapes[0].tensor.rank;
    for (int axis = 0; axis < rank && !*fits; axis++) {
        self->axis = axis;
        if (follows || (axis == SN_ROW_AXIS && rank == SN_PICTURE_RANK)) {
            SN_TRY(try_axis(tracer, self, shapes, fits));
        }
    }
    return SNUG_OK;
}

static snug_status defer(sn_tracer *tracer, sn_deferred_node *self, const sn_meta *shapes) {
    const sn_node *node = self->node;
    self->outputs =
        sn_arena_alloc(tracer->arena, (size_t)node->output_count, sizeof *self->outputs);
    if (self->outputs == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->output_count; i++) {
        sn_banded_value *output = &self->outputs[i];
        *output = (sn_banded_value){.producer = self, .value = node->outputs[i]};
        const sn_slot shape = {.meta = &shapes[i], .name = output->value->name, .banded = output};
        SN_TRY(sn_add_slot(tracer, &shape, &output->whole));
        SN_TRY(sn_bind_value(tracer, output->value, output->whole));
    }
    return sn_vector_push(&tracer->deferred, self);
}

snug_status sn_defer_node(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                          const sn_meta *shapes, bool *is_deferred) {
    sn_deferred_node *self = sn_arena_alloc(tracer->arena, 1, sizeof *self);
    sn_banded_input *banded =
        sn_arena_alloc(tracer->arena, (size_t)node->input_count, sizeof *banded);
    if (self == NULL || banded == NULL) {
        return sn_fail_host_memory();
    }
    *self = (sn_deferred_node){.node = node, .inputs = banded};
    for (int i = 0; i < node->input_count; i++) {
        banded[i].slot = inputs[i];
    }
    bool follows = reads_deferred(node, inputs);
    SN_TRY(find_axis(tracer, self, follows, shapes, is_deferred));
    if (follows && !*is_deferred) {
        SN_TRY(sn_draft_deferred(tracer, node));
        SN_TRY(find_axis(tracer, self, false, shapes, is_deferred));
    }
    return *is_deferred ? defer(tracer, self, shapes) : SNUG_OK;
}

/* Marks what is needed from `position` on, and gives the bytes of the largest value that is not. */
static size_t mark_needs(sn_tracer *tracer, int32_t position) {
    size_t largest = 0;
    for (size_t index = tracer->deferred.count; index-- > 0;) {
        sn_deferred_node *self = tracer->deferred.items[index];
        for (int i = 0; i < self->node->output_count; i++) {
            sn_banded_value *output = &self->outputs[i];
            output->is_exported = output->value->output_uses > 0 ||
                                  tracer->planner->values[output->value->id].last_use >= position;
            output->last_user = SN_MAX(output->last_user, index);
            self->is_live |= output->is_exported;
            largest = SN_MAX(largest, output->is_exported ? 0 : output->whole->meta->bytes);
        }
        for (int i = 0; self->is_live && i < self->node->input_count; i++) {
            const sn_slot *slot = self->inputs[i].slot;
            if (slot != NULL && slot->banded != NULL) {
                slot->banded->producer->is_live = true;
                slot->banded->last_user = SN_MAX(slot->banded->last_user, index);
            }
        }
    }
    return largest;
}

static snug_status draft_whole(sn_tracer *tracer, const sn_deferred_node *self) {
    const sn_node *node = self->node;
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    sn_slot **slots = sn_arena_alloc(tracer->arena, count, sizeof(sn_slot *));
    if (slots == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        slots[i] = self->inputs[i].slot;
    }
    SN_TRY(sn_lower_node(tracer, node, slots, self->outputs[0].whole->meta));
    for (int i = 0; i < node->output_count; i++) {
        sn_slot *result = NULL;
        SN_TRY(sn_find_slot(tracer, node->outputs[i], &result));
        *self->outputs[i].whole = *result;
    }
    return SNUG_OK;
}

snug_status sn_draft_deferred(sn_tracer *tracer, const sn_node *next) {
    size_t count = tracer->deferred.count;
    if (count == 0) {
        return SNUG_OK;
    }
    size_t largest =
        mark_needs(tracer, next != NULL ? tracer->planner->nodes[next->id].position : INT32_MAX);
    size_t bands = (largest + tracer->band_bytes - 1) / tracer->band_bytes;
    bands = SN_MIN(bands, MOST_BANDED_NODES / count);
    if (bands > 1) {
        tracer->is_tiled = true;
        SN_TRY(sn_draft_bands(tracer, (int64_t)bands));
    }
    for (size_t index = 0; index < count; index++) {
        const sn_deferred_node *self = tracer->deferred.items[index];
        SN_TRY(bands > 1 ? SNUG_OK : draft_whole(tracer, self));
        for (int i = 0; i < self->node->output_count; i++) {
            self->outputs[i].whole->banded = NULL;
            SN_TRY(sn_bind_value(tracer, self->outputs[i].value, self->outputs[i].whole));
        }
    }
    tracer->deferred.count = 0;
    return SNUG_OK;
}
