/* Proves that the rows of a batch are independent, so that it may be run in parts.
 *
 * A value is free of the batch, or is a list of sizes that mentions it, or holds rows. One that
 * holds rows has just one axis whose size depends on the batch, and that size is a multiple of it,
 * since a reshape may have joined the batch with other axes. Position i along that axis belongs to
 * row (i / inner) % batch. Each node must carry this over without mixing positions on that axis.
 * The inputs' first axes are symbols of their own, but a batch is split only if they are equal. */
#include <string.h>

#include "ir/dim_table.h"
#include "ops/reduce/reduce.h"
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
    if (expression->kind == SN_EXPRESSION_BROADCAST && depth > 0) {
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

/* Operators. Each test is given the track of output 0. */

static track input_track(const prover *self, const sn_node *node, int input) {
    const sn_value *value = sn_node_input(node, input);
    return value != NULL ? self->tracks[value->id] : (track){.role = FREE};
}

/* True if the inputs from `first` on are free of the batch, but for those in `except`. */
static bool others_free(const prover *self, const sn_node *node, int first, unsigned except) {
    for (int i = first; i < node->input_count; i++) {
        bool excepted = i < 32 && (except & SN_INPUT(i)) != 0;
        if (!excepted && input_track(self, node, i).role != FREE) {
            return false;
        }
    }
    return true;
}

/* For inputs that broadcast: each has its rows where the output has, or is the same for all. */
static bool aligned(const prover *self, const sn_node *node, const track *output) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NULL) {
            continue;
        }
        const sn_type *type = &node->inputs[i]->type;
        const track own = input_track(self, node, i);
        int axis = output->axis - (node->outputs[0]->type.rank - type->rank);
        bool uniform = own.role == FREE && (axis < 0 || type->dims[axis] == 1);
        if (!uniform && (own.role != ROWS || own.axis != axis)) {
            return false;
        }
    }
    return true;
}

static bool list_starts_with_zero(const sn_node *node, int input) {
    sn_list list;
    return sn_node_list(node, input, &list) && list.count > 0 && list.items[0] == 0;
}

static bool slices_forwards(const sn_node *node) {
    sn_list steps;
    bool forwards = sn_node_list(node, 4, &steps) && steps.known;
    for (int i = 0; forwards && i < steps.count; i++) {
        forwards = steps.items[i] > 0;
    }
    return forwards;
}

static bool moves_rows_apart(const prover *self, const sn_node *node, const track *output) {
    if (sn_node_is(node, "Concat")) {
        return sn_node_axis(node, 0, node->outputs[0]->type.rank) != output->axis &&
               aligned(self, node, output);
    }
    if (sn_node_is(node, "Gather")) {
        return input_track(self, node, 0).role == FREE ? input_track(self, node, 1).role == ROWS
                                                       : others_free(self, node, 1, 0);
    }
    if (sn_node_is(node, "Slice")) {
        return slices_forwards(node) && others_free(self, node, 1, SN_INPUT(2));
    }
    if (sn_node_is(node, "Pad")) {
        return output->axis == 0 && sn_node_input(node, 3) == NULL &&
               list_starts_with_zero(node, 1) && others_free(self, node, 1, 0);
    }
    static const char *const plain[] = {"DepthToSpace", "SpaceToDepth", "Split", "Transpose"};
    return sn_node_is_among(node, plain, SN_COUNT_OF(plain)) && others_free(self, node, 1, 0);
}

static bool multiplies_rows_apart(const prover *self, const sn_node *node, const track *output) {
    int from_end = node->outputs[0]->type.rank - output->axis;
    const track first = input_track(self, node, 0);
    if (sn_node_is(node, "ScaledAttention") || (sn_node_is(node, "MatMul") && from_end > 2)) {
        return from_end > 2 && node->inputs[0]->type.rank > 1 && node->inputs[1]->type.rank > 1 &&
               aligned(self, node, output);
    }
    return first.role == ROWS && first.axis < node->inputs[0]->type.rank - 1 &&
           others_free(self, node, 1, SN_INPUT(3));
}

static bool keeps_rows_apart(const prover *self, const sn_node *node, const track *output) {
    static const char *const per_picture[] = {
        "AveragePool",
        "BatchNormalization",
        "Conv",
        "ConvTranspose",
        "ExpandedDepthwise",
        "GroupNormalization",
        "InstanceNormalization",
        "LpPool",
        "LRN",
        "MaxPool",
        "NormalizedDepthwise",
        "Resize",
        "SqueezeExcite",
    };
    static const char *const products[] = {"Linear", "MatMul", "ScaledAttention"};
    static const char *const along_axis[] = {
        "Hardmax",         "LayerNormalization", "LogSoftmax",
        "LpNormalization", "RMSNormalization",   "Softmax",
    };
    if (sn_node_is(node, "ScaledConcat") || sn_node_is(node, "SummedLayerNorm")) {
        return output->axis == 0 && aligned(self, node, output);
    }
    if (node->op->express != NULL) {
        return aligned(self, node, output);
    }
    if (sn_node_is_among(node, products, SN_COUNT_OF(products))) {
        return multiplies_rows_apart(self, node, output);
    }
    if (node->op->flags & SN_OP_MOVES) {
        return moves_rows_apart(self, node, output);
    }
    if (sn_node_is_among(node, per_picture, SN_COUNT_OF(per_picture))) {
        /* Input 3 may be a residual or Resize's sizes. MaxPool's indices count from row 0. */
        const char *transform = sn_node_string(node, "coordinate_transformation_mode", "");
        return output->axis == 0 && strcmp(transform, "tf_crop_and_resize") != 0 &&
               others_free(self, node, 1, node->input_count == 4 ? SN_INPUT(3) : 0) &&
               (node->output_count == 1 || !sn_value_used(node->outputs[1]));
    }
    if (sn_node_is_among(node, along_axis, SN_COUNT_OF(along_axis))) {
        return output->axis < sn_node_axis(node, -1, node->outputs[0]->type.rank) &&
               aligned(self, node, output);
    }
    /* A reduction over the batch would have left no axis for it. */
    bool reduces = sn_node_reduce_kind(node) != SN_REDUCE_NONE || sn_node_is(node, "ArgMax") ||
                   sn_node_is(node, "ArgMin");
    return reduces && others_free(self, node, 1, 0);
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

/* Every input that holds rows must hold them as the output does. */
static bool inherit(const prover *self, const sn_node *node, track *output) {
    bool found = false;
    for (int i = 0; i < node->input_count; i++) {
        const track input = input_track(self, node, i);
        if (input.role != ROWS) {
            continue;
        }
        if (sn_op_reads_on_host(node->op, i) || input.per_row != output->per_row ||
            (found && input.inner != output->inner)) {
            return false;
        }
        output->inner = input.inner;
        found = true;
    }
    return found;
}

static bool follow_output(const prover *self, const sn_node *node, int index) {
    track *output = &self->tracks[node->outputs[index]->id];
    if (!find_batch_axis(self, &node->outputs[index]->type, output)) {
        return false;
    }
    if (node->op->flags & SN_OP_RESHAPES) {
        return follow_reshape(self, node, output);
    }
    bool fills = sn_node_is(node, "ConstantOfShape");
    if (!fills && !sn_node_is(node, "Expand")) {
        return inherit(self, node, output) && keeps_rows_apart(self, node, output);
    }
    /* Rows that are all alike fit any value of `inner`. */
    output->inner = output->per_row;
    return input_track(self, node, fills ? 1 : 0).role == FREE || inherit(self, node, output);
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
    return !others_free(self, node, 0, 0);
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
