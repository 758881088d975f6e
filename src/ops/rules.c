/* Running an operator's rules, and the helpers that rules share. */
#include "ops/rules.h"

#include <inttypes.h>
#include <string.h>

#include "ops/element.h"

static bool input_ranks_known(const sn_infer *infer) {
    for (int i = 0; i < infer->node->input_count; i++) {
        const sn_fact *input = sn_infer_input(infer, i);
        if (input != NULL && input->type.rank == SN_UNKNOWN_RANK) {
            return false;
        }
    }
    return true;
}

static snug_status check_output(const sn_infer *infer, const sn_type *type) {
    if (sn_type_known(type)) {
        size_t bytes = 0;
        return sn_type_bytes(type, &bytes);
    }
    if (infer->dims == NULL) {
        return sn_fail(SNUG_INTERNAL_ERROR, "its shape rule gave no answer");
    }
    const sn_graph *graph = infer->node->graph;
    for (int axis = 0; axis < type->rank; axis++) {
        if (sn_dim_known(type->dims[axis]) && type->dims[axis] < 0) {
            return sn_reject("the shape %s has a negative size", SN_SHAPE_OF(type));
        }
        if (graph == graph->model->main) {
            sn_dim_assume_size(infer->dims, type->dims[axis]);
        }
    }
    return SNUG_OK;
}

static snug_status run_rules(const sn_infer *infer) {
    const sn_node *node = infer->node;
    snug_dtype dtype = node->input_count > 0 ? infer->inputs[0].type.dtype : SNUG_DTYPE_NONE;
    for (int i = 0; i < node->output_count; i++) {
        infer->outputs[i] = (sn_type){.dtype = dtype, .rank = SN_UNKNOWN_RANK};
    }
    if (node->op->infer_dtypes != NULL) {
        SN_TRY(node->op->infer_dtypes(infer));
    }
    if (input_ranks_known(infer)) {
        SN_TRY(node->op->infer_shapes(infer));
    }
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(check_output(infer, &infer->outputs[i]));
    }
    return SNUG_OK;
}

snug_status sn_infer_node(const sn_infer *infer) {
    SN_TRY_IN(run_rules(infer), "%s node \"%s\"", infer->node->op->name, infer->node->name);
    return SNUG_OK;
}

const sn_fact *sn_infer_input(const sn_infer *infer, int index) {
    bool present =
        index < infer->node->input_count && infer->inputs[index].type.dtype != SNUG_DTYPE_NONE;
    return present ? &infer->inputs[index] : NULL;
}

static void read_numbers(const sn_tensor *tensor, sn_list *list) {
    for (int i = 0; i < list->count; i++) {
        list->items[i] = sn_dim_number(sn_load_int(tensor, sn_locate_index(tensor, i)));
    }
}

snug_status sn_infer_list(const sn_infer *infer, int index, sn_list *list) {
    const sn_fact *input = sn_infer_input(infer, index);
    *list = (sn_list){.present = input != NULL, .known = true};
    if (input == NULL) {
        return SNUG_OK;
    }
    if (!sn_dtype_is_integer(input->type.dtype)) {
        return sn_reject("input %d is %s, expected integers", index,
                         snug_dtype_name(input->type.dtype));
    }
    if (!sn_type_known(&input->type)) {
        *list = (sn_list){.count = -1, .present = true};
        return SNUG_OK;
    }
    int64_t count = sn_type_count(&input->type);
    if (count > (int64_t)SN_COUNT_OF(list->items)) {
        return sn_reject("input %d has %" PRId64 " items, but a tensor has at most %d axes", index,
                         count, SN_MAX_RANK);
    }
    list->count = (int)count;
    if (input->data != NULL) {
        sn_tensor tensor = sn_tensor_dense(&input->type, SN_LAYOUT_ROW_MAJOR, (void *)input->data);
        read_numbers(&tensor, list);
        return SNUG_OK;
    }
    for (int i = 0; i < list->count; i++) {
        list->items[i] = input->symbols != NULL ? input->symbols[i] : sn_dim_unknown(infer->dims);
        list->known &= sn_dim_known(list->items[i]);
    }
    return SNUG_OK;
}

sn_fact sn_value_fact(const sn_value *value) {
    if (value == NULL) {
        return (sn_fact){0};
    }
    return (sn_fact){
        .type = value->type,
        .data = value->data != NULL ? value->data->data : NULL,
        .symbols = value->symbols,
    };
}

bool sn_node_list(const sn_node *node, int input, sn_list *list) {
    const sn_fact fact = sn_value_fact(sn_node_input(node, input));
    const sn_infer infer = {.node = node, .dims = node->graph->model->dims, .inputs = &fact};
    return sn_infer_list(&infer, 0, list) == SNUG_OK && list->count >= 0;
}

sn_list sn_call_list(const sn_call *call, int index) {
    const sn_tensor *input = sn_call_input(call, index);
    sn_list list = {.present = input != NULL, .known = true};
    if (input != NULL) {
        list.count = (int)SN_MIN(sn_tensor_count(input), (int64_t)SN_COUNT_OF(list.items));
        read_numbers(input, &list);
    }
    return list;
}

const sn_tensor *sn_call_input(const sn_call *call, int index) {
    bool present = index < call->node->input_count && call->inputs[index].dtype != SNUG_DTYPE_NONE;
    return present ? &call->inputs[index] : NULL;
}

const sn_tensor *sn_call_output(const sn_call *call, int index) {
    bool present =
        index < call->node->output_count && call->outputs[index].dtype != SNUG_DTYPE_NONE;
    return present ? &call->outputs[index] : NULL;
}

snug_status sn_resolve_axis(int64_t axis, int rank, int *resolved) {
    if (axis < -rank || axis >= rank) {
        return sn_reject("axis %" PRId64 " is out of range for rank %d", axis, rank);
    }
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return SNUG_OK;
}

int sn_node_axis(const sn_node *node, int64_t fallback, int rank) {
    int64_t axis = sn_node_int(node, "axis", fallback);
    return (int)(axis < 0 ? axis + rank : axis);
}

snug_status sn_resolve_axes(const sn_list *axes, int rank, unsigned *mask) {
    *mask = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = 0;
        SN_TRY(sn_resolve_axis(axes->items[i], rank, &axis));
        if (*mask & (1u << axis)) {
            return sn_reject("axis %d is listed twice", axis);
        }
        *mask |= 1u << axis;
    }
    return SNUG_OK;
}

/* Counts axes from the end; those before the first have size 1. */
static sn_dim size_from_end(const sn_type *type, int from_end) {
    return from_end <= type->rank ? type->dims[type->rank - from_end] : 1;
}

snug_status sn_broadcast_shapes(sn_dims *dims, sn_type *result, const sn_type *operand) {
    sn_type joint = {.dtype = result->dtype, .rank = SN_MAX(result->rank, operand->rank)};
    for (int from_end = 1; from_end <= joint.rank; from_end++) {
        sn_dim a = size_from_end(result, from_end);
        sn_dim b = size_from_end(operand, from_end);
        if (a != 1 && b != 1 && sn_dim_conflict(a, b)) {
            return sn_reject("the shapes %s and %s do not broadcast", SN_SHAPE_OF(result),
                             SN_SHAPE_OF(operand));
        }
        joint.dims[joint.rank - from_end] = sn_dim_broadcast(dims, a, b);
    }
    *result = joint;
    return SNUG_OK;
}

snug_status sn_check_stretches(const sn_type *operand, const sn_type *target) {
    bool fits = operand->rank <= target->rank;
    for (int from_end = 1; fits && from_end <= operand->rank; from_end++) {
        sn_dim size = size_from_end(operand, from_end);
        fits = size == 1 || !sn_dim_conflict(size, size_from_end(target, from_end));
    }
    if (!fits) {
        return sn_reject("the shape %s does not broadcast to %s", SN_SHAPE_OF(operand),
                         SN_SHAPE_OF(target));
    }
    return SNUG_OK;
}

void sn_infer_rank_only(const sn_infer *infer, int output, int rank) {
    infer->outputs[output].rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        infer->outputs[output].dims[axis] = sn_dim_unknown(infer->dims);
    }
}

void sn_copy_shape(sn_type *to, const sn_type *from) {
    to->rank = from->rank;
    memmove(to->dims, from->dims, sizeof to->dims);
}

snug_status sn_shapes_like_input(const sn_infer *infer) {
    sn_copy_shape(&infer->outputs[0], &infer->inputs[0].type);
    return SNUG_OK;
}

snug_status sn_dtypes_real(const sn_infer *infer) {
    for (int i = 0; i < infer->node->input_count; i++) {
        const sn_fact *input = sn_infer_input(infer, i);
        if (input != NULL && !sn_op_reads_on_host(infer->node->op, i) &&
            !sn_dtype_is_real(input->type.dtype)) {
            return sn_reject("input %d is %s, expected a floating-point type", i,
                             snug_dtype_name(input->type.dtype));
        }
    }
    return SNUG_OK;
}

snug_status sn_dtypes_int64(const sn_infer *infer) {
    for (int i = 0; i < infer->node->output_count; i++) {
        infer->outputs[i].dtype = SNUG_INT64;
    }
    return SNUG_OK;
}
