/* Analyses a program for the planner: twins, last uses, and the metadata of constants. */
#include "ops/control/control.h"
#include "ops/traits.h"
#include "plan/concat_slices.h"
#include "plan/shortcuts.h"

#define MOST_SPARE_BYTES ((size_t)4 << 20)

typedef struct analysis {
    sn_planner *planner;
    sn_map constants; /* metas, by the digest of their content */
    sn_map twins;     /* the first node with each digest */
} analysis;

static void mix(sn_digest *digest, const void *bytes, size_t size) {
    const sn_digest parts[] = {*digest, sn_digest_of(bytes, size)};
    *digest = sn_digest_of(parts, sizeof parts);
}

static snug_status intern_constant(analysis *self, const sn_tensor *tensor, const sn_meta **meta) {
    sn_planner *planner = self->planner;
    sn_meta model = {
        .tensor = *tensor,
        .bytes = sn_tensor_bytes(tensor),
        .id = -1 - (int32_t)planner->constants.count,
    };
    sn_tensor without_address = *tensor;
    without_address.data = NULL;
    sn_digest key = sn_digest_of(&without_address, sizeof without_address);
    if (tensor->data != NULL) {
        mix(&key, tensor->data, model.bytes);
    }
    *meta = sn_map_get(&self->constants, &key, sizeof key);
    if (*meta != NULL) {
        return SNUG_OK;
    }
    sn_meta *added = sn_arena_copy(&planner->arena, &model, 1, sizeof model);
    SN_TRY(added != NULL ? sn_vector_push(&planner->constants, added) : sn_fail_host_memory());
    *meta = added;
    return sn_map_put(&self->constants, &key, sizeof key, added);
}

static snug_status describe_constant(analysis *self, const sn_value *value) {
    sn_planned_value *facts = &self->planner->values[value->id];
    if (!value->is_constant || facts->plain != NULL) {
        return SNUG_OK;
    }
    void *data = value->data != NULL ? value->data->data : NULL;
    const sn_tensor dense = sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, data);
    SN_TRY(intern_constant(self, &dense, &facts->plain));
    facts->host = data != NULL ? facts->plain : NULL;
    const sn_operand *original = self->planner->program->originals[value->id];
    return original != NULL ? intern_constant(self, &original->tensor, &facts->plain) : SNUG_OK;
}

static snug_status describe_inputs(analysis *self, const sn_node *node, sn_planned_node *facts) {
    sn_planner *planner = self->planner;
    sn_operand *const *packed = planner->program->constants[node->id];
    facts->packed = sn_arena_alloc(&planner->arena, (size_t)node->input_count, sizeof(sn_meta *));
    if (facts->packed == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NULL) {
            continue;
        }
        sn_planned_value *input = &planner->values[node->inputs[i]->id];
        input->last_use = facts->position;
        input->last_host_use = sn_needs_on_host(node, i) ? facts->position : input->last_host_use;
        SN_TRY(describe_constant(self, node->inputs[i]));
        if (packed != NULL && packed[i] != NULL) {
            SN_TRY(intern_constant(self, &packed[i]->tensor, &facts->packed[i]));
        }
    }
    return SNUG_OK;
}

static void mix_value(sn_digest *digest, const sn_value *value) {
    int64_t fields[5] = {0};
    if (value != NULL) {
        fields[0] = value->type.dtype;
        fields[1] = value->is_constant;
        fields[2] = value->layout;
        fields[3] = sn_value_used(value);
        fields[4] = value->output_uses > 0;
    }
    mix(digest, fields, sizeof fields);
}

/* Covers all that shape rules and kernels may read of a node while planning. */
static sn_digest digest_of_node(const sn_node *node) {
    const uint64_t fields[] = {(uintptr_t)node->op, (uint64_t)node->input_count, node->on_host,
                               node->quantised};
    sn_digest digest = sn_digest_of(fields, sizeof fields);
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        mix(&digest, at->name, strlen(at->name));
        mix(&digest, at->data, at->count * sn_attribute_item_size(at->kind));
    }
    for (int i = 0; i < node->input_count; i++) {
        mix_value(&digest, node->inputs[i]);
    }
    for (int i = 0; i < node->output_count; i++) {
        mix_value(&digest, node->outputs[i]);
    }
    return digest;
}

static void mix_kernel(sn_digest *digest, const sn_kernel *kernel) {
    const uint64_t fields[] = {(uintptr_t)kernel->kind, kernel->precision, kernel->overwritable,
                               kernel->strided_output};
    mix(digest, fields, sizeof fields);
    for (const sn_packing *at = kernel->packing; at < kernel->packing + SN_PACKED_INPUTS; at++) {
        const uint64_t packing[] = {at->dtype, at->layout, at->is_private};
        mix(digest, packing, sizeof packing);
    }
}

static snug_status find_first(analysis *self, const sn_node *node, sn_digest key, uint32_t *id) {
    const sn_node *first = sn_map_get(&self->twins, &key, sizeof key);
    *id = first != NULL ? first->id : node->id;
    return first != NULL ? SNUG_OK : sn_map_put(&self->twins, &key, sizeof key, (void *)node);
}

static snug_status find_twins(analysis *self, const sn_node *node, sn_planned_node *facts) {
    facts->twin = facts->kernel_twin = node->id;
    if (node->op->flags & SN_OP_CONTROL) {
        return SNUG_OK;
    }
    sn_digest key = digest_of_node(node);
    SN_TRY(find_first(self, node, key, &facts->twin));
    const sn_kernel *kernel = self->planner->program->kernels[node->id];
    if (kernel == NULL || kernel->state != NULL) {
        return SNUG_OK;
    }
    mix_kernel(&key, kernel);
    return find_first(self, node, key, &facts->kernel_twin);
}

static snug_status analyse_graph(analysis *self, const sn_graph *graph, size_t first_capture) {
    sn_planner *planner = self->planner;
    int32_t position = 0;
    SN_FOR_EACH_NODE (node, graph) {
        sn_planned_node *facts = &planner->nodes[node->id];
        facts->position = ++position;
        facts->can_fault = sn_node_can_fault(node);
        planner->reads_sizes |= sn_node_is(node, "Dimensions") || (node->op->flags & SN_OP_CONTROL);
        planner->has_pictures |= node->op->region != NULL && !node->on_host;
        SN_TRY(describe_inputs(self, node, facts));
        SN_TRY(find_twins(self, node, facts));
        SN_TRY(sn_find_shortcut(node, &planner->arena, &facts->shortcut));
        for (int index = 0; index < sn_body_count(node); index++) {
            size_t first = node->op == &sn_loop_op ? (size_t)sn_first_capture(node) : SIZE_MAX;
            SN_TRY(analyse_graph(self, sn_body(node, index), first));
        }
    }
    for (size_t i = first_capture; i < graph->inputs.count; i++) {
        planner->values[graph->inputs.items[i]->id].is_capture = true;
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        SN_TRY(describe_constant(self, graph->outputs.items[i]));
    }
    return SNUG_OK;
}

static snug_status analyse(analysis *self) {
    sn_planner *planner = self->planner;
    const sn_model *model = planner->program->model;
    planner->nodes = sn_arena_alloc(&planner->arena, model->nodes.count, sizeof *planner->nodes);
    planner->values = sn_arena_alloc(&planner->arena, model->values.count, sizeof *planner->values);
    if (planner->nodes == NULL || planner->values == NULL) {
        return sn_fail_host_memory();
    }
    const sn_meta *absent = NULL;
    SN_TRY(intern_constant(self, &(sn_tensor){0}, &absent));
    SN_TRY(analyse_graph(self, model->main, SIZE_MAX));
    return sn_find_concat_homes(planner);
}

snug_status sn_planner_create(const sn_program *program, sn_planner **planner) {
    analysis self = {.planner = sn_alloc(1, sizeof **planner)};
    if (self.planner == NULL) {
        return sn_fail_host_memory();
    }
    self.planner->program = program;
    pthread_mutex_init(&self.planner->lock, NULL);
    snug_status status = analyse(&self);
    sn_map_release(&self.constants, NULL);
    sn_map_release(&self.twins, NULL);
    if (status != SNUG_OK) {
        sn_planner_release(self.planner);
        return status;
    }
    *planner = self.planner;
    return SNUG_OK;
}

void sn_planner_release(sn_planner *planner) {
    if (planner == NULL) {
        return;
    }
    for (size_t i = 0; i < planner->template_count; i++) {
        sn_template_release(planner->templates[i].template);
    }
    for (size_t i = 0; i < planner->spare_count; i++) {
        sn_arena_release(&planner->spare_arenas[i]);
    }
    pthread_mutex_destroy(&planner->lock);
    sn_vector_release(&planner->constants);
    sn_arena_release(&planner->arena);
    sn_free(planner);
}

sn_arena sn_borrow_arena(sn_planner *planner) {
    sn_arena arena = {0};
    pthread_mutex_lock(&planner->lock);
    if (planner->spare_count > 0) {
        arena = planner->spare_arenas[--planner->spare_count];
        planner->spare_bytes -= arena.bytes;
    }
    pthread_mutex_unlock(&planner->lock);
    return arena;
}

void sn_return_arena(sn_planner *planner, sn_arena *arena) {
    if (arena->bytes <= MOST_SPARE_BYTES) {
        sn_arena_reset(arena);
    }
    pthread_mutex_lock(&planner->lock);
    if (planner->spare_count < SN_MOST_SPARE_ARENAS &&
        planner->spare_bytes + arena->bytes <= MOST_SPARE_BYTES) {
        planner->spare_arenas[planner->spare_count++] = *arena;
        planner->spare_bytes += arena->bytes;
        *arena = (sn_arena){0};
    }
    pthread_mutex_unlock(&planner->lock);
    sn_arena_release(arena);
}

bool sn_planner_can_tile(const sn_planner *planner) {
    return planner->has_pictures;
}

uint64_t sn_planner_traces(const sn_planner *planner) {
    return planner->traces;
}
