/* Decides which nodes can run in bands, and defers them. */
#include "plan/tiling.h"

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
    if (node->op->region != NULL && node->op->region->map_rows != NULL) {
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
    self->output_count = node->output_count;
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

/* Once it has been measured, a barrier is done, or else it rescales row by row. */
static snug_status pass_barrier(sn_tracer *tracer, sn_deferred_node *self, const sn_meta *shapes) {
    bool reduces = self->role == SN_REDUCES;
    SN_TRY(sn_begin_measuring(tracer, self, shapes));
    SN_TRY(sn_sweep_to_measure(tracer, self));
    SN_TRY(sn_end_measuring(tracer, self));
    return reduces ? SNUG_OK : defer(tracer, self, shapes);
}

snug_status sn_defer_node(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                          const sn_meta *shapes, bool *is_done) {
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
    SN_TRY(find_axis(tracer, self, follows, shapes, is_done));
    if (!*is_done && sn_find_barrier(tracer, self)) {
        *is_done = true;
        return pass_barrier(tracer, self, shapes);
    }
    if (follows && !*is_done) {
        SN_TRY(sn_sweep_for_inputs(tracer, node, inputs));
        SN_TRY(find_axis(tracer, self, false, shapes, is_done));
    }
    for (int i = 0; i < node->input_count; i++) {
        bool is_cut = *is_done && banded[i].axis != SN_NO_INDEX;
        SN_TRY(is_cut ? SNUG_OK : sn_fetch_whole(tracer, inputs[i]));
    }
    return *is_done ? defer(tracer, self, shapes) : SNUG_OK;
}
