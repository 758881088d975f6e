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

typedef struct prover {
    const sn_model *model;
    track *tracks; /* by value id */
} prover;

/* Sizes. */

static bool depends_on_batch(const prover *self, sn_dim dim) {
    const sn_graph *graph = self->model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (sn_dim_depends_on(self->model->dims, dim, graph->inputs.items[i]->type.dims[0])) {
            return true;
        }
    }
    return false;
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

static bool follow_reshape(const prover *self, const sn_node *node, track *output) {
    sn_dims *dims = self->model->dims;
    const track input = input_track(self, node, 0);
    sn_dim stride =
        sn_dim_mul(dims, input.inner, size_after(dims, &node->inputs[0]->type, input.axis));
    sn_dim after = size_after(dims, &node->outputs[0]->type, output->axis);
    sn_dim outer = 0;
    return input.role == ROWS && divide_exactly(dims, stride, after, &output->inner) &&
           divide_exactly(dims, output->per_row, output->inner, &outer);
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

static bool follow_node(const prover *self, const sn_node *node) {
    /* A branch may read the inputs' shapes without capturing them. */
    if (node->op->flags & SN_OP_CONTROL) {
        return false;
    }
    if (!mentions_batch(self, node)) {
        return true;
    }
    for (int i = 0; i < node->output_count; i++) {
        if (node->on_host) {
            self->tracks[node->outputs[i]->id].role = SIZES;
        } else if (!follow_output(self, node, i)) {
            return false;
        }
    }
    return true;
}

static bool prove(const prover *self) {
    const sn_graph *graph = self->model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *input = graph->inputs.items[i];
        if (input->type.rank < 1 || sn_dim_known(input->type.dims[0])) {
            return false;
        }
        self->tracks[input->id] = (track){.role = ROWS, .per_row = 1, .inner = 1};
    }
    SN_FOR_EACH_NODE (node, graph) {
        if (!follow_node(self, node)) {
            return false;
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const track *output = &self->tracks[graph->outputs.items[i]->id];
        if (output->role != ROWS || output->axis != 0 || output->per_row != 1) {
            return false;
        }
    }
    return graph->inputs.count > 0;
}

bool sn_rows_independent(const sn_model *model) {
    const prover self = {.model = model, .tracks = sn_alloc(model->values.count, sizeof(track))};
    bool independent = self.tracks != NULL && prove(&self);
    sn_free(self.tracks);
    return independent && sn_dims_status(model->dims) == SNUG_OK;
}
