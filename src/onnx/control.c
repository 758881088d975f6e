/* Builds the subgraphs of If, Loop, Scan and SequenceMap, as ops/control/control.h describes. */
#include "ops/control/control.h"

#include "onnx/compose.h"
#include "onnx/scope.h"
#include "ops/registry.h"

/* A Scan's choice of axis and direction for each of its inputs, or of its outputs. */
typedef struct scan_ways {
    const sn_attribute *axes;
    const sn_attribute *directions;
} scan_ways;

typedef struct subgraph_builder {
    const sn_scope *outer;
    const sn_onnx_node *source;
    sn_onnx_draft *draft;
    sn_outer_values captures;
    SN_VECTOR(size_t) formals; /* the body's inputs that are not initializers */
    int states;                /* the values that the file's loop carries */
    int scanned_count;         /* a Scan's further inputs; 0 for a Loop */
    sn_value **scanned;
    bool *mapped; /* NULL, or for a SequenceMap, which of its inputs are sequences */
    bool batched; /* a Scan of opset 8, whose body is a Scan of one sample */
    scan_ways input_ways;
    scan_ways output_ways;
} subgraph_builder;

static const uint8_t truth = 1;

static int64_t choice_at(const sn_attribute *list, int index) {
    return list != NULL ? ((const int64_t *)list->data)[index] : 0;
}

/* Adds a node at the end of `graph`. Like the draft's own helpers, does nothing after a failure. */
static sn_value *append(subgraph_builder *self, sn_graph *graph, const char *op_name,
                        sn_value *const *inputs, int count) {
    sn_onnx_draft *draft = self->draft;
    sn_node *node = NULL;
    if (draft->status == SNUG_OK) {
        draft->status = sn_graph_add_node(graph, NULL, sn_op_find(op_name), draft->node->name,
                                          inputs, count, 1, &node);
    }
    return draft->status == SNUG_OK ? node->outputs[0] : NULL;
}

static snug_status add_input(subgraph_builder *self, sn_graph *graph, snug_dtype dtype,
                             bool is_vector, sn_value **value) {
    const sn_type type = {.dtype = dtype, .rank = is_vector, .dims = {is_vector}};
    return sn_graph_add_input(graph, self->draft->node->name, &type, value);
}

static snug_status add_truth(sn_graph *graph, bool is_vector, sn_value **value) {
    const sn_type type = {.dtype = SNUG_BOOL, .rank = is_vector, .dims = {is_vector}};
    return sn_graph_copy_constant(graph, "true", &type, &truth, value);
}

static void define_formal(const subgraph_builder *self, const sn_scope *scope, int index,
                          sn_value *value) {
    sn_scope_define(scope, scope->body->inputs.items[self->formals.items[index]], value);
}

static bool formal_is_vector(const subgraph_builder *self, const sn_scope *scope, int index) {
    return self->scanned_count == 0 &&
           sn_onnx_declares_vector(scope->body->input_types[self->formals.items[index]]);
}

/* Types are not inferred yet, so this goes by the value's origin. Inference refuses a sequence that
 * is taken for a tensor. */
static snug_status find_kind(sn_importer *importer, const sn_value *value, bool *is_sequence) {
    const sn_node *node = value->producer;
    while (sn_node_is(node, "Identity") || sn_node_is(node, "Loop")) {
        SN_TRY(sn_importer_charge(importer, (size_t)node->output_count));
        int input = 0;
        while (node->outputs[input] != value) {
            input++;
        }
        value = node->inputs[input + (node->op == &sn_loop_op ? SN_LOOP_FIRST_CARRIED : 0)];
        node = value->producer;
    }
    *is_sequence = node != NULL &&
                   (node->op == &sn_sequence_empty_op || node->op == &sn_sequence_construct_op ||
                    node->op == &sn_sequence_insert_op || node->op == &sn_sequence_erase_op ||
                    node->op == &sn_split_to_sequence_op);
    return SNUG_OK;
}

static snug_status take_slice(subgraph_builder *self, const sn_scope *scope, int index,
                              sn_value **slice) {
    sn_graph *graph = scope->open->graph;
    sn_value *iteration = graph->inputs.items[SN_LOOP_TRIPS];
    sn_value *operands[2] = {NULL, iteration};
    SN_TRY(sn_scope_capture(scope, self->scanned[index], &operands[0]));
    if (self->mapped != NULL) {
        *slice = self->mapped[index] ? append(self, graph, "SequenceAt", operands, 2) : operands[0];
        return self->draft->status;
    }
    if (choice_at(self->input_ways.directions, index) != 0) {
        sn_value *last = NULL;
        const int64_t position = -1;
        SN_TRY(sn_graph_copy_constant(graph, "last", &iteration->type, &position, &last));
        operands[1] = append(self, graph, "Sub", (sn_value *[]){last, iteration}, 2);
    }
    *slice = sn_draft_with_int(self->draft, append(self, graph, "Gather", operands, 2), "axis",
                               choice_at(self->input_ways.axes, index));
    return self->draft->status;
}

/* Gives a Scan's body its slice of each scanned input. */
static snug_status define_slices(subgraph_builder *self, const sn_scope *scope) {
    for (int i = 0; i < self->scanned_count; i++) {
        sn_value *slice = NULL;
        SN_TRY(take_slice(self, scope, i, &slice));
        define_formal(self, scope, self->states + i, slice);
    }
    return SNUG_OK;
}

static snug_status define_loop_inputs(subgraph_builder *self, const sn_scope *scope) {
    sn_graph *graph = scope->open->graph;
    bool is_scan = self->scanned_count > 0;
    sn_value *iteration = NULL;
    sn_value *value = NULL;
    SN_TRY(add_input(self, graph, SNUG_INT64, formal_is_vector(self, scope, 0), &iteration));
    SN_TRY(add_input(self, graph, SNUG_BOOL, false, &value));
    for (int i = 0; i < self->draft->node->output_count; i++) {
        SN_TRY(add_input(self, graph, SNUG_DTYPE_NONE, false, &value));
        if (i < self->states) {
            define_formal(self, scope, (is_scan ? 0 : SN_LOOP_FIRST_CARRIED) + i, value);
        }
    }
    if (is_scan) {
        return self->batched ? SNUG_OK : define_slices(self, scope);
    }
    /* The body runs only while the condition holds. */
    SN_TRY(add_truth(graph, formal_is_vector(self, scope, SN_LOOP_CONDITION), &value));
    define_formal(self, scope, SN_LOOP_TRIPS, iteration);
    define_formal(self, scope, SN_LOOP_CONDITION, value);
    return SNUG_OK;
}

/* Fills the body of a batched Scan with a Scan of opset 9 over one sample. */
static snug_status scan_sample(subgraph_builder *self, const sn_scope *scope) {
    sn_graph *graph = scope->open->graph;
    const sn_node *node = self->draft->node;
    sn_onnx_draft inner = {.opset = 9, .result_count = node->output_count};
    sn_arena *arena = &scope->importer->document.arena;
    sn_value **slices = sn_arena_alloc(arena, (size_t)self->scanned_count, sizeof(sn_value *));
    SN_TRY(slices != NULL ? SNUG_OK : sn_fail_host_memory());
    for (int i = 0; i < self->scanned_count; i++) {
        SN_TRY(take_slice(self, scope, i, &slices[i]));
    }
    SN_TRY(sn_graph_add_node(graph, NULL, &sn_loop_op, node->name, slices, self->scanned_count,
                             inner.result_count, &inner.node));
    inner.results =
        sn_arena_copy(arena, inner.node->outputs, (size_t)inner.result_count, sizeof(sn_value *));
    SN_TRY(inner.results != NULL ? SNUG_OK : sn_fail_host_memory());
    const sn_attribute *directions = sn_draft_take(self->draft, "directions", SN_ATTRIBUTE_INTS);
    if (directions != NULL) {
        SN_TRY(sn_node_set_attribute(inner.node, "scan_input_directions", directions->kind,
                                     directions->data, directions->count));
    }
    SN_TRY(sn_node_set_int(inner.node, "num_scan_inputs",
                           sn_draft_take_int(self->draft, "num_scan_inputs", 0)));
    SN_TRY(sn_scope_build_bodies(scope, self->source, &inner));
    for (int i = 0; i < inner.result_count; i++) {
        SN_TRY(sn_graph_add_output(graph, node->name, inner.results[i]));
    }
    return self->draft->status;
}

static snug_status build_loop_body(subgraph_builder *self, const sn_scope *scope) {
    sn_graph *graph = scope->open->graph;
    SN_TRY(define_loop_inputs(self, scope));
    if (self->scanned_count > 0) {
        sn_value *always = NULL;
        SN_TRY(add_truth(graph, false, &always));
        SN_TRY(sn_graph_add_output(graph, always->name, always));
    }
    SN_TRY(self->batched ? scan_sample(self, scope) : sn_scope_build_graph(scope));
    for (int i = self->states; i < self->draft->node->output_count; i++) {
        sn_value *operands[] = {graph->inputs.items[SN_LOOP_FIRST_CARRIED + i],
                                graph->outputs.items[1 + i]};
        sn_value *longer = append(self, graph, "SequenceInsert", operands, 2);
        SN_TRY(self->draft->status);
        sn_graph_set_output(graph, 1 + (size_t)i, longer);
    }
    return SNUG_OK;
}

static snug_status check_body(subgraph_builder *self, const sn_onnx_body *body, const char *name) {
    const sn_node *node = self->draft->node;
    self->formals.count = 0;
    for (size_t i = 0; i < body->inputs.count; i++) {
        const sn_onnx_definition *definition = sn_onnx_find(body, body->inputs.items[i]);
        if (definition != NULL && definition->origin == SN_ONNX_FROM_INPUT) {
            SN_TRY(sn_vector_push(&self->formals, i));
        }
    }
    bool is_loop = node->op == &sn_loop_op && self->scanned_count == 0;
    int inputs = self->states + (is_loop ? SN_LOOP_FIRST_CARRIED : self->scanned_count);
    int outputs = node->output_count + is_loop;
    if (self->formals.count != (size_t)inputs) {
        return inputs == 0 ? sn_fail(SNUG_INVALID_MODEL, "%s may not have inputs", name)
                           : sn_fail(SNUG_INVALID_MODEL, "%s has %zu inputs, expected %d", name,
                                     self->formals.count, inputs);
    }
    if (body->outputs.count != (size_t)outputs) {
        return sn_fail(SNUG_INVALID_MODEL, "%s has %zu outputs, but the node needs %d", name,
                       body->outputs.count, outputs);
    }
    return SNUG_OK;
}

static snug_status build_body(subgraph_builder *self, int index) {
    sn_node *node = self->draft->node;
    const char *name = sn_body_name(node, index);
    sn_bound_attribute binding = {0};
    for (size_t i = 0; i < self->source->attributes.count; i++) {
        if (sn_bytes_are(self->source->attributes.items[i].name, name)) {
            binding = sn_scope_bind(self->outer, &self->source->attributes.items[i]);
        }
    }
    if (binding.attribute == NULL || binding.attribute->graph == NULL) {
        return sn_fail(SNUG_INVALID_MODEL, "%s is missing", name);
    }
    const sn_open_graph open = {self->captures.branches[index], &self->captures};
    SN_TRY(sn_node_set_attribute(node, name, SN_ATTRIBUTE_GRAPH, open.graph, 1));
    if (self->batched) {
        sn_scope around = *self->outer;
        around.open = &open;
        return build_loop_body(self, &around);
    }
    SN_TRY(check_body(self, binding.attribute->graph, name));
    sn_scope scope = {
        .importer = self->outer->importer,
        .body = binding.attribute->graph,
        .open = &open,
        .parent = binding.scope,
        .opset = binding.scope->opset,
    };
    SN_TRY(sn_scope_open(&scope));
    snug_status status =
        node->op == &sn_loop_op ? build_loop_body(self, &scope) : sn_scope_build_graph(&scope);
    sn_scope_close(&scope);
    return status;
}

static snug_status build_bodies(subgraph_builder *self) {
    sn_node *node = self->draft->node;
    for (int i = 0; i < sn_body_count(node); i++) {
        SN_TRY(sn_graph_create(self->outer->importer->model, &self->captures.branches[i]));
    }
    for (int i = 0; i < sn_body_count(node); i++) {
        SN_TRY(build_body(self, i));
    }
    /* From the last, so that the list of inputs grows once. */
    for (size_t i = self->captures.values.count; i-- > 0;) {
        SN_TRY(sn_node_set_input(node, sn_first_capture(node) + (int)i,
                                 self->captures.values.items[i]));
    }
    return SNUG_OK;
}

static snug_status take_ways(subgraph_builder *self, const char *axes, const char *directions,
                             int count, scan_ways *ways) {
    ways->axes = sn_draft_take(self->draft, axes, SN_ATTRIBUTE_INTS);
    ways->directions = sn_draft_take(self->draft, directions, SN_ATTRIBUTE_INTS);
    if ((ways->axes != NULL && ways->axes->count != (size_t)count) ||
        (ways->directions != NULL && ways->directions->count != (size_t)count)) {
        return sn_fail(SNUG_INVALID_MODEL, "%s and %s must have %d items", axes, directions, count);
    }
    return self->draft->status;
}

/* Keeps the node's inputs from `first` on as the scanned ones. */
static snug_status keep_scanned(subgraph_builder *self, int first) {
    const sn_node *node = self->draft->node;
    self->scanned_count = node->input_count - first;
    for (int i = first; i < SN_MAX(node->input_count, first + 1); i++) {
        if (sn_node_input(node, i) == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "input %d is missing", i);
        }
    }
    self->scanned = sn_arena_copy(&self->outer->importer->document.arena, node->inputs + first,
                                  (size_t)self->scanned_count, sizeof(sn_value *));
    return self->scanned != NULL ? SNUG_OK : sn_fail_host_memory();
}

/* Gives the node the inputs of a Loop that carries its states. */
static snug_status repeat(subgraph_builder *self, sn_value *trips) {
    sn_onnx_draft *draft = self->draft;
    const sn_node *node = draft->node;
    for (int i = node->input_count + 1; i >= SN_LOOP_FIRST_CARRIED; i--) {
        int from = i - SN_LOOP_FIRST_CARRIED;
        sn_draft_set_input(draft, i, from < self->states ? node->inputs[from] : NULL);
    }
    sn_draft_set_input(draft, SN_LOOP_TRIPS, trips);
    sn_draft_set_input(draft, SN_LOOP_CONDITION, NULL);
    return draft->status;
}

/* A Split into one part refuses an input of another length. */
static snug_status repeat_per_slice(subgraph_builder *self) {
    sn_onnx_draft *draft = self->draft;
    sn_value *length =
        sn_draft_apply(draft, "Gather", sn_draft_apply(draft, "Shape", self->scanned[0], NULL),
                       sn_draft_int(draft, choice_at(self->input_ways.axes, 0)));
    for (int i = 1; i < self->scanned_count; i++) {
        self->scanned[i] =
            sn_draft_with_int(self->draft, sn_draft_apply(draft, "Split", self->scanned[i], length),
                              "axis", choice_at(self->input_ways.axes, i));
    }
    return repeat(self, length);
}

static snug_status batch_as_loop(subgraph_builder *self) {
    if (sn_node_input(self->draft->node, 0) != NULL) {
        return sn_fail(SNUG_UNSUPPORTED, "the input sequence_lens is not supported");
    }
    self->batched = true;
    SN_TRY(keep_scanned(self, 1));
    return repeat_per_slice(self);
}

static snug_status scan_as_loop(subgraph_builder *self) {
    sn_onnx_draft *draft = self->draft;
    sn_node *node = draft->node;
    int64_t count = sn_draft_take_int(draft, "num_scan_inputs", 0);
    SN_TRY(sn_draft_expect_inputs(draft, node->input_count, SN_VARIADIC));
    if (count < 1 || count > node->input_count || node->input_count - count > node->output_count) {
        return sn_fail(SNUG_INVALID_MODEL, "num_scan_inputs does not suit %d inputs and %d outputs",
                       node->input_count, node->output_count);
    }
    self->states = node->input_count - (int)count;
    SN_TRY(keep_scanned(self, self->states));
    SN_TRY(take_ways(self, "scan_input_axes", "scan_input_directions", self->scanned_count,
                     &self->input_ways));
    SN_TRY(take_ways(self, "scan_output_axes", "scan_output_directions",
                     node->output_count - self->states, &self->output_ways));
    return repeat_per_slice(self);
}

/* Runs to the end of the longest sequence, so that a shorter one is an error. */
static snug_status map_as_loop(subgraph_builder *self) {
    sn_onnx_draft *draft = self->draft;
    sn_importer *importer = self->outer->importer;
    SN_TRY(keep_scanned(self, 0));
    self->mapped =
        sn_arena_alloc(&importer->document.arena, (size_t)self->scanned_count, sizeof(bool));
    SN_TRY(self->mapped != NULL ? SNUG_OK : sn_fail_host_memory());
    sn_value *longest = NULL;
    for (int i = 0; i < self->scanned_count; i++) {
        SN_TRY(find_kind(importer, self->scanned[i], &self->mapped[i]));
        self->mapped[i] |= i == 0;
        if (self->mapped[i]) {
            sn_value *length = sn_draft_apply(draft, "SequenceLength", self->scanned[i], NULL);
            longest = i == 0 ? length : sn_draft_apply(draft, "Max", longest, length);
        }
    }
    return repeat(self, longest);
}

static snug_status complete_loop_inputs(subgraph_builder *self) {
    static const int64_t endless = INT64_MAX;
    sn_onnx_draft *draft = self->draft;
    sn_node *node = draft->node;
    if (sn_node_input(node, SN_LOOP_TRIPS) == NULL) {
        sn_draft_set_input(draft, SN_LOOP_TRIPS, sn_draft_int(draft, endless));
    }
    if (sn_node_input(node, SN_LOOP_CONDITION) == NULL) {
        sn_draft_set_input(draft, SN_LOOP_CONDITION,
                           sn_draft_constant(draft, SNUG_BOOL, 0, &truth, 1));
    }
    SN_TRY(draft->status);
    SN_TRY(sn_draft_expect_inputs(draft, node->input_count, sn_first_capture(node)));
    self->states = node->input_count - SN_LOOP_FIRST_CARRIED;
    for (int i = node->output_count - 1; i >= self->states; i--) {
        sn_node *empty = NULL;
        SN_TRY(sn_graph_add_node(node->graph, node, &sn_sequence_empty_op, node->name, NULL, 0, 1,
                                 &empty));
        SN_TRY(sn_node_set_input(node, SN_LOOP_FIRST_CARRIED + i, empty->outputs[0]));
    }
    return SNUG_OK;
}

static snug_status stack_scan_outputs(subgraph_builder *self) {
    sn_onnx_draft *draft = self->draft;
    sn_graph *graph = draft->node->graph;
    for (int i = self->states; i < draft->node->output_count; i++) {
        int64_t axis = choice_at(self->output_ways.axes, i - self->states);
        sn_value *stack = append(self, graph, "ConcatFromSequence", &draft->results[i], 1);
        stack = sn_draft_with_int(self->draft, sn_draft_with_int(self->draft, stack, "axis", axis),
                                  "new_axis", 1);
        if (choice_at(self->output_ways.directions, i - self->states) != 0) {
            sn_value *back = sn_draft_int(draft, -1);
            sn_value *operands[] = {stack, back, sn_draft_int(draft, INT64_MIN),
                                    sn_draft_int(draft, axis), back};
            stack = append(self, graph, "Slice", operands, SN_COUNT_OF(operands));
        }
        draft->results[i] = stack;
    }
    return draft->status;
}

static snug_status build_control(subgraph_builder *self) {
    const sn_node *node = self->draft->node;
    if (node->op == &sn_if_op) {
        return node->input_count == 1
                   ? build_bodies(self)
                   : sn_fail(SNUG_INVALID_MODEL, "takes 1 input, not %d", node->input_count);
    }
    if (sn_bytes_are(self->source->callee.name, "Scan")) {
        SN_TRY(self->draft->opset < 9 ? batch_as_loop(self) : scan_as_loop(self));
    } else if (sn_bytes_are(self->source->callee.name, "SequenceMap")) {
        SN_TRY(map_as_loop(self));
    }
    SN_TRY(complete_loop_inputs(self));
    SN_TRY(build_bodies(self));
    return self->mapped != NULL ? SNUG_OK : stack_scan_outputs(self);
}

snug_status sn_scope_build_bodies(const sn_scope *scope, const sn_onnx_node *source,
                                  sn_onnx_draft *draft) {
    subgraph_builder self = {
        .outer = scope,
        .source = source,
        .draft = draft,
        .captures = {.outer = scope->open},
    };
    snug_status status = build_control(&self);
    sn_vector_release(&self.formals);
    sn_vector_release(&self.captures.values);
    sn_map_release(&self.captures.stand_ins, NULL);
    return status;
}

/* Optional inputs and empty Optional nodes are refused, so every optional value is present. */
snug_status sn_lower_has_element(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 0, 1));
    const uint8_t present = sn_node_input(draft->node, 0) != NULL;
    draft->results[0] = sn_draft_constant(draft, SNUG_BOOL, 0, &present, 1);
    return sn_draft_discard(draft, 1);
}
