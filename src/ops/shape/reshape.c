/* Reshape: the same elements under a shape in which 0 may copy a size and -1 takes the rest. */
#include <inttypes.h>

#include "ops/operands.h"

static sn_dim count_of(sn_dims *dims, const sn_type *type) {
    return sn_dim_product(dims, type->dims, type->rank);
}

/* Divides `divisor` out of one of the factors, if that is provably exact. */
static bool cancel(sn_dims *dims, sn_type *factors, sn_dim divisor) {
    for (int i = 0; i < factors->rank; i++) {
        if (factors->dims[i] == divisor) {
            factors->dims[i] = 1;
            return true;
        }
    }
    for (int i = 0; divisor != 0 && i < factors->rank; i++) {
        sn_dim quotient = sn_dim_floor_div(dims, factors->dims[i], divisor);
        if (sn_dim_mul(dims, quotient, divisor) == factors->dims[i]) {
            factors->dims[i] = quotient;
            return true;
        }
    }
    return false;
}

/* The size that -1 stands for. Cancelling factor by factor keeps symbols simple, and lets an
 * empty batch through: 0x3x4 to [0, -1] gives 0x12, as every other batch size would suggest. */
static snug_status solve_rest(sn_dims *dims, const sn_type *input, sn_type *output, int rest) {
    sn_type factors = *input;
    sn_dim divisor = 1;
    for (int axis = 0; axis < output->rank; axis++) {
        if (axis != rest && !cancel(dims, &factors, output->dims[axis])) {
            divisor = sn_dim_mul(dims, divisor, output->dims[axis]);
        }
    }
    sn_dim remaining = count_of(dims, &factors);
    /* An axis that cancelled may turn out empty, and then any rest will do. */
    bool must_divide = sn_type_known(input) && sn_dim_known(remaining) && sn_dim_known(divisor) &&
                       count_of(dims, input) != 0;
    if (divisor == 0 || (must_divide && remaining % divisor != 0)) {
        return sn_reject("cannot reshape %s to %s", SN_SHAPE_OF(input), SN_SHAPE_OF(output));
    }
    output->dims[rest] = sn_dim_floor_div(dims, remaining, divisor);
    return SNUG_OK;
}

/* Replaces each 0 by the input's size, and finds the -1. */
static snug_status read_entries(const sn_infer *infer, const sn_list *entries, int *rest) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    bool zero_copies = sn_node_int(infer->node, "allowzero", 0) == 0;
    output->rank = entries->count;
    for (int axis = 0; axis < entries->count; axis++) {
        sn_dim entry = entries->items[axis];
        if (entry == 0 && zero_copies) {
            if (axis >= input->rank) {
                return sn_reject("entry %d of the shape is 0, but the input %s has no such axis",
                                 axis, SN_SHAPE_OF(input));
            }
            entry = input->dims[axis];
        } else if (entry == -1 && *rest < 0) {
            *rest = axis;
        } else if (sn_dim_known(entry) && entry < 0) {
            return sn_reject("entry %d of the shape is %" PRId64 ", expected a size or a single -1",
                             axis, entry);
        }
        output->dims[axis] = entry;
    }
    return SNUG_OK;
}

/* Whether a symbolic entry may be taken as a size, rather than as a 0 or -1 yet to show itself.
 * Beside a literal -1, a second one would be refused while planning. */
static bool stands_for_size(const sn_infer *infer, int axis, bool has_rest) {
    const sn_type *input = &infer->inputs[0].type;
    sn_dim entry = infer->outputs[0].dims[axis];
    if (sn_dim_known(entry)) {
        return true;
    }
    for (int i = 0; i < input->rank; i++) {
        if (input->dims[i] == entry) {
            return true;
        }
    }
    return sn_dim_computable(infer->dims, entry) &&
           (has_rest || sn_dim_nonnegative(infer->dims, entry));
}

/* Whether a computed entry is taken for its own value, though a zero would copy the input's size.
 * Exporters compute most entries from the tensor's own sizes, and the layers around a Reshape fuse
 * only if those stay recognisable. So they are trusted where a zero could only mean that the tensor
 * is empty, or, with no -1 to make up for it, would all but certainly be refused. */
static bool is_trusted(const sn_infer *infer, sn_dim entry, bool has_rest) {
    sn_dim count = count_of(infer->dims, &infer->inputs[0].type);
    return infer->node->graph->model->has_layers &&
           (sn_dim_vanishes_with(infer->dims, count, entry) ||
            (!has_rest && sn_dim_derives_from(infer->dims, entry, count)));
}

static void allow_for_computed_zeros(const sn_infer *infer, bool has_rest) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    bool zero_copies = sn_node_int(infer->node, "allowzero", 0) == 0;
    for (int axis = 0; zero_copies && axis < SN_MIN(input->rank, output->rank); axis++) {
        sn_dim *entry = &output->dims[axis];
        if (!sn_dim_known(*entry) && !is_trusted(infer, *entry, has_rest)) {
            *entry = sn_dim_or(infer->dims, *entry, input->dims[axis]);
        }
    }
}

static snug_status reshape_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    sn_list entries;
    SN_TRY(sn_infer_list(infer, 1, &entries));
    if (entries.count < 0) {
        return SNUG_OK;
    }
    int rest = -1;
    SN_TRY(sn_check_result_rank(entries.count));
    SN_TRY(read_entries(infer, &entries, &rest));
    sn_dim count = count_of(infer->dims, input);
    bool counts_agree = rest < 0 && count_of(infer->dims, output) == count;
    for (int axis = 0; !counts_agree && axis < output->rank; axis++) {
        if (!stands_for_size(infer, axis, rest >= 0)) {
            output->dims[axis] = sn_dim_unknown(infer->dims);
        }
    }
    allow_for_computed_zeros(infer, rest >= 0);
    if (rest >= 0) {
        return solve_rest(infer->dims, input, output, rest);
    }
    if (sn_dim_conflict(count_of(infer->dims, output), count)) {
        return sn_reject("cannot reshape %s to %s", SN_SHAPE_OF(input), SN_SHAPE_OF(output));
    }
    return SNUG_OK;
}

const sn_op sn_reshape_op = {
    .name = "Reshape",
    .attributes = "allowzero:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_RESHAPES | SN_OP_MOVES,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = reshape_shapes,
};
