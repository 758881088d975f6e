/* Proves that the rows of a batch are independent, so that it may be run in parts.
 *
 * A value is free of the batch, or is a list of sizes that mentions it, or holds rows. One that
 * holds rows has just one axis whose size depends on the batch, and that size is a multiple of it,
 * since a reshape may have joined the batch with other axes. Position i along that axis belongs to
 * row (i / inner) % batch. Each node must carry this over without mixing positions on that axis.
 * The inputs' first axes are symbols of their own, but a batch is split only if they are equal. */
#include "ir/dim_table.h"
#include "passes/infer.h"
#include "passes/passes.h"

/* Broadcasts of the batch with itself nest no deeper in any model that is worth splitting. */
#define BROADCAST_DEPTH 8

/* An expression that nests deeper than this is taken to depend on the batch. */
#define DEEPEST_EXPRESSION 32

typedef enum role {
    FREE,
    SIZES,
    ROWS,
} role;

typedef struct track {
    role role;
    int axis;
    sn_dim per_row; /* the axis's size with a batch of one */
    sn_dim inner;
} track;

enum {
    UNDECIDED,
    BATCH_FREE,
    BATCH_BOUND,
};

typedef struct prover {
    const sn_model *model;
    track *tracks;     /* by value id */
    uint8_t *verdicts; /* by expression, for the sizes that only the planner will know */
    size_t verdict_count;
} prover;

/* Sizes. */

static bool mentions_a_first_axis(const prover *self, sn_dim dim) {
    const sn_graph *graph = self->model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (sn_dim_depends_on(self->model->dims, dim, graph->inputs.items[i]->type.dims[0])) {
            return true;
        }
    }
    return false;
}

/* Whether a size may depend on the batch. An unknown gets the verdict `fresh` when first met. */
static bool judge(const prover *self, sn_dim dim, uint8_t fresh, int depth) {
    const sn_dims *dims = self->model->dims;
    if (sn_dim_computable(dims, dim)) {
        return mentions_a_first_axis(self, dim);
    }
    size_t index = (size_t)(dim - SN_DIM_FIRST_EXPRESSION);
    bool is_recorded = index < self->verdict_count;
    if (is_recorded && self->verdicts[index] != UNDECIDED) {
        return self->verdicts[index] == BATCH_BOUND;
    }
    const sn_expression *own = sn_dim_expression(dims, dim);
    bool bound = depth == 0 || (own->kind == SN_EXPRESSION_UNKNOWN && fresh == BATCH_BOUND);
    for (int t = 0; !bound && t < own->term_count; t++) {
        for (int i = 0; i < own->terms[t].degree; i++) {
            bound |= judge(self, sn_dim_at((size_t)own->terms[t].atoms[i]), fresh, depth - 1);
        }
    }
    if (!bound && own->kind != SN_EXPRESSION_UNKNOWN && own->kind != SN_EXPRESSION_POLYNOMIAL) {
        bound = judge(self, own->a, fresh, depth - 1) || judge(self, own->b, fresh, depth - 1);
    }
    if (is_recorded) {
        self->verdicts[index] = bound ? BATCH_BOUND : BATCH_FREE;
    }
    return bound;
}

static bool depends_on_batch(const prover *self, sn_dim dim) {
    return judge(self, dim, BATCH_BOUND, DEEPEST_EXPRESSION);
}

/* The number of a value's elements that are known as sizes. */
static int64_t symbol_count(const sn_value *value) {
    return value->symbols != NULL && sn_type_known(&value->type) ? sn_type_count(&value->type) : 0;
}

static bool is_batch(const sn_dims *dims, sn_dim dim, int depth) {
    if (sn_dim_known(dim)) {
        return false;
    }
    const sn_expression *expression = sn_dim_expression(dims, dim);
    bool chooses =
        expression->kind == SN_EXPRESSION_BROADCAST || expression->kind == SN_EXPRESSION_OR;
    if (chooses && depth > 0) {
        return is_batch(dims, expression->a, depth - 1) && is_batch(dims, expression->b, depth - 1);
    }
    return expression->kind == SN_EXPRESSION_INPUT && expression->b == 0;
}

static bool divide_by_batch(const prover *self, sn_dim dim, sn_dim *per_row) {
    sn_dims *dims = self->model->dims;
    const sn_polynomial polynomial = sn_dim_expand(dims, dim);
    *per_row = 0;
    for (const sn_term *term = polynomial.terms; term < polynomial.terms + polynomial.count;
         term++) {
        sn_dim rest = term->coefficient;
        int batches = 0;
        for (int i = 0; i < term->degree; i++) {
            sn_dim atom = sn_dim_at((size_t)term->atoms[i]);
            bool batch = is_batch(dims, atom, BROADCAST_DEPTH);
            batches += batch;
            rest = batch ? rest : sn_dim_mul(dims, rest, atom);
        }
        if (batches != 1 || depends_on_batch(self, rest)) {
            return false;
        }
        *per_row = sn_dim_add(dims, *per_row, rest);
    }
    return true;
}

/* Sets all but `inner`. */
static bool find_batch_axis(const prover *self, const sn_type *type, track *found) {
    int count = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        if (depends_on_batch(self, type->dims[axis])) {
            *found = (track){.role = ROWS, .axis = axis};
            count++;
        }
    }
    return count == 1 && divide_by_batch(self, type->dims[found->axis], &found->per_row);
}

static bool divide_exactly(sn_dims *dims, sn_dim whole, sn_dim part, sn_dim *quotient) {
    *quotient = sn_dim_floor_div(dims, whole, part);
    return part != 0 && sn_dim_mul(dims, *quotient, part) == whole;
}

static sn_dim size_after(sn_dims *dims, const sn_type *type, int axis) {
    return sn_dim_product(dims, type->dims + axis + 1, type->rank - axis - 1);
}

/* Nodes. */

static track input_track(const prover *self, const sn_node *node, int input) {
    const sn_value *value = sn_node_input(node, input);
    return value != NULL ? self->tracks[value->id] : (track){.role = FREE};
}

/* From the back: one row's elements lie as far apart after the reshape as before it. */
static bool follow_strides(sn_dims *dims, const sn_node *node, track input, track *output) {
    sn_dim stride =
        sn_dim_mul(dims, input.inner, size_after(dims, &node->inputs[0]->type, input.axis));
    sn_dim after = size_after(dims, &node->outputs[0]->type, output->axis);
    sn_dim outer = 0;
    return divide_exactly(dims, stride, after, &output->inner) &&
           divide_exactly(dims, output->per_row, output->inner, &outer);
}

/* From the front: the batch is run through as many times. Since a reshape keeps the number of
 * elements, this proves the same, also where the later sizes are spelled in two ways. */
static bool follow_rounds(sn_dims *dims, const sn_node *node, track input, track *output) {
    sn_dim rounds = 0;
    if (!divide_exactly(dims, input.per_row, input.inner, &rounds)) {
        return false;
    }
    rounds = sn_dim_mul(dims, rounds, sn_dim_product(dims, node->inputs[0]->type.dims, input.axis));
    sn_dim before = sn_dim_product(dims, node->outputs[0]->type.dims, output->axis);
    sn_dim outer = 0;
    return divide_exactly(dims, rounds, before, &outer) &&
           divide_exactly(dims, output->per_row, outer, &output->inner);
}

static bool follow_reshape(const prover *self, const sn_node *node, track *output) {
    sn_dims *dims = self->model->dims;
    const track input = input_track(self, node, 0);
    return input.role == ROWS &&
           (follow_strides(dims, node, input, output) || follow_rounds(dims, node, input, output));
}

/* Checks one input against the operator's row rule. The first input that holds rows sets the
 * output's `inner`, and the others must agree with it. */
static bool follow_input(const prover *self, const sn_node *node, int index, track *output,
                         bool *has_rows) {
    const track input = input_track(self, node, index);
    int source = node->op->rows(node, output->axis, index);
    if (source == SN_ROWS_SHAPE) {
        return input.role != ROWS;
    }
    if (source == SN_ROWS_MIXED || input.role == SIZES) {
        return false;
    }
    if (input.role == FREE) {
        return source == SN_ROWS_SHARED || node->inputs[index]->type.dims[source] == 1;
    }
    bool agrees = source == input.axis && input.per_row == output->per_row &&
                  (!*has_rows || input.inner == output->inner);
    output->inner = input.inner;
    *has_rows = true;
    return agrees;
}

static bool follow_output(const prover *self, const sn_node *node, int index) {
    track *output = &self->tracks[node->outputs[index]->id];
    if (!find_batch_axis(self, &node->outputs[index]->type, output)) {
        return false;
    }
    if (node->op->flags & SN_OP_RESHAPES) {
        return follow_reshape(self, node, output);
    }
    /* Without an input that holds rows, all rows are alike, and fit any value of `inner`. */
    output->inner = output->per_row;
    bool has_rows = false;
    bool follows = node->op->rows != NULL;
    for (int i = 0; follows && i < node->input_count; i++) {
        follows = node->inputs[i] == NULL || follow_input(self, node, i, output, &has_rows);
    }
    return follows;
}

static bool mentions_batch(const prover *self, const sn_node *node) {
    size_t count = 0;
    const sn_dim *items =
        sn_node_is(node, "Dimensions") ? sn_node_ints(node, "values", &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (depends_on_batch(self, items[i])) {
            return true;
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        if (input_track(self, node, i).role != FREE) {
            return true;
        }
    }
    return false;
}

/* True if the batch has no say in the sizes that the node leaves unknown. A reshape may be given
 * the batch itself, since that shows as the size of an axis. */
static bool is_steered_freely(const prover *self, const sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        role own = input_track(self, node, i).role;
        bool steers = node->on_host || sn_op_reads_on_host(node->op, i);
        if (own == FREE || (own == ROWS && !steers)) {
            continue;
        }
        const sn_value *sizes = node->inputs[i];
        bool shows = own == SIZES && !node->on_host && (node->op->flags & SN_OP_RESHAPES) &&
                     symbol_count(sizes) > 0;
        for (int64_t k = 0; shows && k < symbol_count(sizes); k++) {
            shows = !depends_on_batch(self, sizes->symbols[k]) ||
                    is_batch(self->model->dims, sizes->symbols[k], BROADCAST_DEPTH);
        }
        if (!shows) {
            return false;
        }
    }
    return true;
}

/* Gives a verdict on each unknown in a value's shape and elements. True if the value is a list of
 * sizes on which the batch has no effect. */
static bool judge_value(const prover *self, const sn_value *value, uint8_t fresh) {
    for (int axis = 0; axis < value->type.rank; axis++) {
        judge(self, value->type.dims[axis], fresh, DEEPEST_EXPRESSION);
    }
    bool is_free = symbol_count(value) > 0;
    for (int64_t k = 0; k < symbol_count(value); k++) {
        is_free &= !judge(self, value->symbols[k], fresh, DEEPEST_EXPRESSION);
    }
    return is_free;
}

static bool follow_node(const prover *self, const sn_node *node) {
    /* A branch may read the inputs' shapes without capturing them. */
    if (node->op->flags & SN_OP_CONTROL) {
        return false;
    }
    uint8_t fresh = is_steered_freely(self, node) ? BATCH_FREE : BATCH_BOUND;
    bool mentions = mentions_batch(self, node);
    for (int i = 0; i < node->output_count; i++) {
        bool is_free = judge_value(self, node->outputs[i], fresh);
        if (mentions && node->on_host) {
            self->tracks[node->outputs[i]->id].role = is_free ? FREE : SIZES;
        } else if (mentions && !follow_output(self, node, i)) {
            return false;
        }
    }
    return true;
}

static bool has_batch_axis(const sn_type *type) {
    return type->rank >= 1 && !sn_dim_known(type->dims[0]);
}

/* Leaves `obstacle` empty if the proof succeeds. */
static void prove(const prover *self, sn_text *obstacle) {
    const sn_graph *graph = self->model->main;
    if (graph->inputs.count == 0) {
        sn_text_append(obstacle, "the model has no inputs");
        return;
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *input = graph->inputs.items[i];
        if (!has_batch_axis(&input->type)) {
            sn_text_append(obstacle, "input '%.200s' has no first axis that varies", input->name);
            return;
        }
        self->tracks[input->id] = (track){.role = ROWS, .per_row = 1, .inner = 1};
    }
    SN_FOR_EACH_NODE (node, graph) {
        if (!follow_node(self, node)) {
            sn_text_append(obstacle, "%s node \"%s\" may mix rows", node->op->name, node->name);
            return;
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const track *output = &self->tracks[graph->outputs.items[i]->id];
        if (output->role != ROWS || output->axis != 0 || output->per_row != 1) {
            sn_text_append(obstacle, "the first axis of output '%.200s' is not the batch",
                           graph->output_names.items[i]);
            return;
        }
    }
}

snug_status sn_prove_rows(const sn_model *model, sn_arena *arena, const char **obstacle) {
    const prover self = {
        .model = model,
        .tracks = sn_alloc(model->values.count, sizeof(track)),
        .verdicts = sn_alloc(sn_dims_count(model->dims), 1),
        .verdict_count = sn_dims_count(model->dims),
    };
    sn_text text = {.failed = self.tracks == NULL || self.verdicts == NULL};
    if (!text.failed) {
        prove(&self, &text);
    }
    *obstacle = text.length > 0 ? sn_arena_string(arena, text.chars, text.length) : NULL;
    bool failed = text.failed || (text.length > 0 && *obstacle == NULL);
    sn_text_release(&text);
    sn_free(self.tracks);
    sn_free(self.verdicts);
    return failed ? sn_fail_host_memory() : sn_dims_status(model->dims);
}

static snug_status check_vouched(const sn_value *value, const char *side, const char *name) {
    if (value->type.rank != SN_UNKNOWN_RANK && !has_batch_axis(&value->type)) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "independent_rows is set, but %s '%.200s' has no first axis that varies",
                       side, name);
    }
    return SNUG_OK;
}

snug_status sn_check_vouched_rows(const sn_model *model) {
    const sn_graph *graph = model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        SN_TRY(check_vouched(graph->inputs.items[i], "input", graph->inputs.items[i]->name));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        SN_TRY(check_vouched(graph->outputs.items[i], "output", graph->output_names.items[i]));
    }
    return SNUG_OK;
}
