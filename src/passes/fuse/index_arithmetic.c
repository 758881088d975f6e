/* Removes the arithmetic on positions that exporters leave around embeddings and attention masks.
 * Each piece of it would be a launch, though the sizes alone decide what it does. */
#include "ops/element.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"
#include "passes/infer.h"

/* Expressions and chains of views are followed no deeper. */
#define DEEPEST 6

/* The most elements that a lookup may add to the weights. */
#define LARGEST_LOOKUP ((int64_t)1 << 20)

#define SLICE_INPUTS 5
#define SLICE_AXES 3

static bool read_single(const sn_node *node, int input, sn_dim *item) {
    sn_list list;
    if (node->inputs[input]->type.dtype != SNUG_INT64 || !sn_node_list(node, input, &list) ||
        list.count != 1) {
        return false;
    }
    *item = list.items[0];
    return true;
}

static snug_status forward_expanded(sn_node *node, sn_value *value) {
    SN_TRY(sn_view_expanded(node, &node->outputs[0]->type, &value));
    return sn_value_forward(node->outputs[0], value);
}

/* Lookups of a view of a constant. */

static const sn_value *constant_behind(const sn_value *indices) {
    for (int depth = 0; depth < DEEPEST && indices->type.rank != SN_UNKNOWN_RANK; depth++) {
        const sn_node *slice = sn_made_by(indices, "Slice");
        if (slice == NULL && sn_made_by(indices, "Expand") == NULL) {
            return indices->is_constant ? indices : NULL;
        }
        sn_list axes = {.known = true};
        if (slice != NULL && !sn_node_list(slice, SLICE_AXES, &axes)) {
            return NULL;
        }
        for (int i = 0; i < axes.count; i++) {
            if (!axes.known || axes.items[i] < 0) {
                return NULL;
            }
        }
        indices = indices->producer->inputs[0];
    }
    return NULL;
}

static bool all_below(const sn_value *indices, int64_t size) {
    const sn_tensor tensor = sn_constant_tensor(indices);
    for (int64_t i = 0; i < sn_tensor_count(&tensor); i++) {
        if (sn_load_int(&tensor, i) < 0 || sn_load_int(&tensor, i) >= size) {
            return false;
        }
    }
    return true;
}

/* GatherElements commutes only with a slice along its own axis, and needs the others to match. */
static bool commutes(const sn_node *lookup, const sn_value *constant, int axis) {
    if (sn_node_is(lookup, "Gather")) {
        return axis == 0;
    }
    const sn_node *slice = sn_made_by(lookup->inputs[1], "Slice");
    sn_type indices = constant->type;
    indices.dims[axis] = lookup->inputs[0]->type.dims[axis];
    sn_dim sliced = 0;
    return slice != NULL && slice->inputs[0] == constant &&
           sn_node_input(slice, SLICE_AXES) != NULL && read_single(slice, SLICE_AXES, &sliced) &&
           sliced == axis && sn_type_same_shape(&indices, &lookup->inputs[0]->type);
}

/* The type of what the lookup would give for these indices. */
static sn_type result_for(const sn_node *lookup, const sn_value *indices) {
    const sn_type *table = &lookup->inputs[0]->type;
    sn_type type = indices->type;
    type.dtype = table->dtype;
    for (int axis = 1; sn_node_is(lookup, "Gather") && axis < table->rank; axis++) {
        type.dims[type.rank++] = table->dims[axis];
    }
    return type;
}

static bool views_are_computable(const sn_node *lookup) {
    const sn_value *indices = lookup->inputs[1];
    for (; !indices->is_constant; indices = indices->producer->inputs[0]) {
        if (!sn_shape_computable(lookup, &indices->type)) {
            return false;
        }
    }
    return true;
}

static snug_status look_up(sn_node *lookup, sn_value *indices, int axis, sn_value **result) {
    if (indices->is_constant) {
        sn_node *early = NULL;
        SN_TRY(sn_insert_node(lookup, lookup->op->name, (sn_value *[]){lookup->inputs[0], indices},
                              2, &early));
        SN_TRY(sn_node_set_int(early, "axis", axis));
        SN_TRY(sn_node_infer(early));
        *result = early->outputs[0];
        return sn_settle_constant(result);
    }
    const sn_node *view = indices->producer;
    SN_TRY(look_up(lookup, view->inputs[0], axis, result));
    if (sn_node_is(view, "Expand")) {
        const sn_type shape = result_for(lookup, indices);
        return sn_view_expanded(lookup, &shape, result);
    }
    sn_value *inputs[SLICE_INPUTS] = {*result};
    for (int i = 1; i < view->input_count; i++) {
        inputs[i] = view->inputs[i];
    }
    return sn_insert_value(lookup, "Slice", inputs, view->input_count, result);
}

/* The lookup is done once, on the whole constant, and the views move to its result. */
snug_status sn_hoist_lookup(sn_node *node) {
    if ((!sn_node_is(node, "Gather") && !sn_node_is(node, "GatherElements")) ||
        !node->inputs[0]->is_constant || node->inputs[1]->is_constant) {
        return SNUG_OK;
    }
    const sn_type *table = &node->inputs[0]->type;
    const sn_value *constant = constant_behind(node->inputs[1]);
    int axis = sn_node_axis(node, 0, table->rank);
    if (constant == NULL || !commutes(node, constant, axis) || !views_are_computable(node)) {
        return SNUG_OK;
    }
    const sn_type whole = result_for(node, constant);
    sn_dim count = sn_dim_product(NULL, whole.dims, whole.rank);
    if (count == 0 || count > LARGEST_LOOKUP || !all_below(constant, table->dims[axis])) {
        return SNUG_OK;
    }
    sn_value *result = NULL;
    SN_TRY(look_up(node, node->inputs[1], axis, &result));
    return sn_value_forward(node->outputs[0], result);
}

/* Lookups of every position in turn. */

/* Each element is the sum of its coordinates, each times the step of its axis. */
typedef struct ramp {
    sn_dim steps[SN_MAX_RANK];
} ramp;

static bool read_ramp(const sn_value *value, int depth, ramp *found);

static bool read_constant_ramp(const sn_value *value, ramp *found) {
    const sn_tensor tensor = sn_constant_tensor(value);
    int64_t count = sn_tensor_count(&tensor);
    if (count == 0 || !all_below(value, LARGEST_LOOKUP)) {
        return false;
    }
    sn_tensor expected = tensor;
    for (int axis = 0; axis < tensor.rank; axis++) {
        found->steps[axis] = tensor.dims[axis] > 1 ? sn_load_int(&tensor, tensor.strides[axis]) : 0;
        expected.strides[axis] = found->steps[axis];
    }
    for (int64_t i = 0; i < count; i++) {
        if (sn_load_int(&tensor, i) != sn_locate_index(&expected, i)) {
            return false;
        }
    }
    return true;
}

/* Only for a reshape that adds or drops axes of size 1. */
static bool read_reshaped_ramp(const sn_node *reshape, int depth, ramp *found) {
    const sn_type *from = &reshape->inputs[0]->type;
    const sn_type *to = &reshape->outputs[0]->type;
    ramp before;
    bool fits = read_ramp(reshape->inputs[0], depth, &before);
    int source = 0;
    for (int axis = 0; fits && axis < to->rank; axis++) {
        while (source < from->rank && from->dims[source] == 1) {
            source++;
        }
        if (to->dims[axis] != 1) {
            fits = source < from->rank && from->dims[source] == to->dims[axis];
            found->steps[axis] = fits ? before.steps[source++] : 0;
        }
    }
    return fits;
}

static bool add_ramp(const sn_node *node, int input, sn_dim factor, int depth, ramp *sum) {
    const sn_type *type = &node->inputs[input]->type;
    const sn_type *output = &node->outputs[0]->type;
    sn_dims *dims = node->graph->model->dims;
    ramp term;
    bool fits = read_ramp(node->inputs[input], depth, &term);
    for (int axis = 0; fits && axis < type->rank; axis++) {
        int to = axis + output->rank - type->rank;
        if (type->dims[axis] != 1) {
            fits = type->dims[axis] == output->dims[to];
            sum->steps[to] =
                sn_dim_add(dims, sum->steps[to], sn_dim_mul(dims, term.steps[axis], factor));
        }
    }
    return fits;
}

static bool read_ramp(const sn_value *value, int depth, ramp *found) {
    *found = (ramp){0};
    const sn_node *node = value->producer;
    if (depth == 0 || value->type.dtype != SNUG_INT64 || value->type.rank == SN_UNKNOWN_RANK) {
        return false;
    }
    if (value->is_constant) {
        return read_constant_ramp(value, found);
    }
    sn_dim item = 0;
    if (sn_node_is(node, "Range")) {
        return read_single(node, 0, &item) && item == 0 && read_single(node, 2, &found->steps[0]);
    }
    if (sn_node_is(node, "Add")) {
        return add_ramp(node, 0, 1, depth - 1, found) && add_ramp(node, 1, 1, depth - 1, found);
    }
    if (sn_node_is(node, "Expand")) {
        return add_ramp(node, 0, 1, depth - 1, found);
    }
    for (int input = 0; sn_node_is(node, "Mul") && input < 2; input++) {
        if (read_single(node, 1 - input, &item)) {
            return add_ramp(node, input, item, depth - 1, found);
        }
    }
    return sn_made_by_reshape(value) != NULL && read_reshaped_ramp(node, depth - 1, found);
}

/* If there turn out to be too few, the reshape that follows refuses them, as the lookup would. */
static snug_status take_first_rows(sn_node *before, sn_dim count, sn_value **value) {
    sn_value *inputs[] = {*value, NULL, NULL};
    SN_TRY(sn_graph_ints(before->graph, (const int64_t[]){0}, 1, &inputs[1]));
    SN_TRY(sn_insert_dimensions(before, &inputs[1]->type, &count, &inputs[2]));
    return sn_insert_value(before, "Slice", inputs, 3, value);
}

snug_status sn_drop_identity_lookup(sn_node *node) {
    ramp indices;
    if (!sn_node_is(node, "Gather") || !sn_shape_computable(node, &node->outputs[0]->type) ||
        sn_node_axis(node, 0, node->inputs[0]->type.rank) != 0 ||
        !read_ramp(node->inputs[1], DEEPEST, &indices)) {
        return SNUG_OK;
    }
    const sn_type *type = &node->inputs[1]->type;
    sn_dim count = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        if (type->dims[axis] != 1 && indices.steps[axis] != count) {
            return SNUG_OK;
        }
        count = sn_dim_mul(node->graph->model->dims, count, type->dims[axis]);
    }
    sn_value *value = node->inputs[0];
    if (count != value->type.dims[0]) {
        if (sn_dim_known(count) || !sn_dims_computable(node->graph->model, &count, 1)) {
            return SNUG_OK;
        }
        SN_TRY(take_first_rows(node, count, &value));
    }
    SN_TRY(sn_view_reshaped(node, &node->outputs[0]->type, &value));
    return sn_value_forward(node->outputs[0], value);
}

/* The one axis along which the indices count 0, 1, 2, ..., while no other changes them; or -1. */
static int counted_axis(const sn_value *indices) {
    ramp found;
    int counted = -1;
    bool fits = read_ramp(indices, DEEPEST, &found);
    for (int axis = 0; fits && axis < indices->type.rank; axis++) {
        if (found.steps[axis] != 0) {
            fits = found.steps[axis] == 1 && counted < 0;
            counted = axis;
        }
    }
    return fits ? counted : -1;
}

/* mask[arange(batch), arange(length)], as a GatherND, only gives the mask further axes. */
snug_status sn_drop_identity_tuples(sn_node *node) {
    const sn_node *tuples =
        sn_node_is(node, "GatherND") ? sn_made_by(node->inputs[1], "Concat") : NULL;
    const sn_type *output = &node->outputs[0]->type;
    if (tuples == NULL || sn_node_int(node, "batch_dims", 0) != 0 ||
        !sn_shape_computable(node, output) || tuples->input_count != node->inputs[0]->type.rank ||
        sn_node_axis(tuples, 0, tuples->outputs[0]->type.rank) != output->rank) {
        return SNUG_OK;
    }
    sn_value *value = node->inputs[0];
    sn_type shape = {0};
    for (int i = 0; i < tuples->input_count; i++) {
        const sn_value *coordinate = tuples->inputs[i];
        int axis = counted_axis(coordinate);
        if (axis < shape.rank || axis >= output->rank || coordinate->type.dims[output->rank] != 1 ||
            coordinate->type.dims[axis] != value->type.dims[i]) {
            return SNUG_OK;
        }
        while (shape.rank < axis) {
            shape.dims[shape.rank++] = 1;
        }
        shape.dims[shape.rank++] = value->type.dims[i];
    }
    while (shape.rank < output->rank) {
        shape.dims[shape.rank++] = 1;
    }
    SN_TRY(sn_view_reshaped(node, &shape, &value));
    return forward_expanded(node, value);
}

/* Conditions that always hold. */

static bool is_never_negative(const sn_value *value) {
    while (sn_made_by_reshape(value) != NULL) {
        value = value->producer->inputs[0];
    }
    const sn_node *range = sn_made_by(value, "Range");
    double start = 0;
    double step = 0;
    return range != NULL && sn_value_scalar(range->inputs[0], &start) && start >= 0 &&
           sn_value_scalar(range->inputs[2], &step) && step > 0;
}

static bool always_holds(const sn_value *value) {
    while (sn_made_by(value, "Expand") != NULL) {
        value = value->producer->inputs[0];
    }
    const sn_node *test = sn_made_by(value, "GreaterOrEqual");
    double bound = 0;
    if (test != NULL) {
        return is_never_negative(test->inputs[0]) && sn_value_scalar(test->inputs[1], &bound) &&
               bound <= 0;
    }
    const sn_tensor tensor = value->is_constant ? sn_constant_tensor(value) : (sn_tensor){0};
    bool holds = value->is_constant;
    for (int64_t i = 0; holds && i < sn_tensor_count(&tensor); i++) {
        holds = sn_load_int(&tensor, i) != 0;
    }
    return holds;
}

snug_status sn_drop_true_condition(sn_node *node) {
    for (int input = 0; sn_node_is(node, "And") && input < 2; input++) {
        if (always_holds(node->inputs[input]) &&
            sn_shape_computable(node, &node->outputs[0]->type)) {
            return forward_expanded(node, node->inputs[1 - input]);
        }
    }
    return SNUG_OK;
}

/* A mask of keys that is repeated for each query is made once, and repeated by a stride of zero. */
snug_status sn_shrink_mask(sn_node *node) {
    const sn_value *mask = node->outputs[0];
    const sn_node *expand =
        sn_node_is(node, "Where") ? sn_made_by(node->inputs[0], "Expand") : NULL;
    double number = 0;
    bool shrinks =
        expand != NULL && mask->output_uses == 0 && sn_value_scalar(node->inputs[1], &number) &&
        sn_value_scalar(node->inputs[2], &number) && sn_shape_computable(node, &mask->type);
    for (size_t i = 0; shrinks && i < mask->uses.count; i++) {
        shrinks = sn_node_is(mask->uses.items[i].node, "ScaledAttention");
    }
    if (!shrinks) {
        return SNUG_OK;
    }
    sn_value *inputs[] = {expand->inputs[0], node->inputs[1], node->inputs[2]};
    while (sn_made_by(inputs[0], "Expand") != NULL) {
        inputs[0] = inputs[0]->producer->inputs[0];
    }
    sn_value *small = NULL;
    SN_TRY(sn_insert_value(node, "Where", inputs, 3, &small));
    return forward_expanded(node, small);
}
