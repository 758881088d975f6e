/* Reading the graph for patterns. */
#include "passes/fuse/match.h"

#include <math.h>
#include <string.h>

#include "ops/reduce/reduce.h"
#include "ops/rules.h"

/* Deeper than any exporter's spelling of a cubic. It bounds the walk, which forks. */
#define CUBIC_DEPTH 8

sn_node *sn_made_by(const sn_value *value, const char *op_name) {
    return value != NULL && sn_node_is(value->producer, op_name) ? value->producer : NULL;
}

sn_node *sn_made_only_by(const sn_value *value, const char *op_name) {
    return value != NULL && sn_value_sole_user(value) != NULL ? sn_made_by(value, op_name) : NULL;
}

bool sn_fusable(const sn_value *value) {
    return value != NULL && value->type.rank != SN_UNKNOWN_RANK &&
           sn_dtype_fits_float(value->type.dtype);
}

bool sn_stands_for(double number, double ideal, snug_dtype dtype) {
    double tolerance = dtype == SNUG_BFLOAT16 ? 8e-3 : dtype == SNUG_FLOAT16 ? 1e-3 : 2e-5;
    return fabs(number - ideal) <= tolerance * fabs(ideal);
}

sn_value *sn_beside_scalar(const sn_node *node, double *number) {
    for (int side = 0; node != NULL && node->input_count == 2 && side < 2; side++) {
        sn_value *other = node->inputs[side];
        const sn_value *scalar = node->inputs[1 - side];
        if (other != NULL && scalar != NULL && sn_value_scalar(scalar, number) &&
            scalar->type.rank <= other->type.rank) {
            return other;
        }
    }
    return NULL;
}

/* Extends `line`, whose base is the node's output, back to the node's input. */
static bool step_back(const sn_node *node, bool shifts, sn_affine *line) {
    double number = 0;
    sn_value *input = sn_beside_scalar(node, &number);
    if (input == NULL || !isfinite(number)) {
        return false;
    }
    bool on_left = input == node->inputs[0];
    if (sn_node_is(node, "Mul") && number != 0) {
        line->scale *= number;
    } else if (sn_node_is(node, "Div") && on_left && number != 0) {
        line->scale /= number;
    } else if (shifts && sn_node_is(node, "Add")) {
        line->shift += line->scale * number;
    } else if (shifts && sn_node_is(node, "Sub")) {
        line->shift += line->scale * (on_left ? -number : number);
        line->scale *= on_left ? 1 : -1;
    } else {
        return false;
    }
    line->base = input;
    return true;
}

static sn_affine follow(sn_affine line, bool shifts) {
    bool moved = line.base != NULL;
    for (int step = 0; moved && step < SN_LONGEST_MATCH && sn_value_sole_user(line.base) != NULL;
         step++) {
        moved = step_back(line.base->producer, shifts, &line);
    }
    return line;
}

sn_affine sn_affine_of(sn_value *value) {
    return follow((sn_affine){value, 1, 0}, true);
}

sn_affine sn_affine_of_node(const sn_node *node) {
    sn_affine line = {node->outputs[0], 1, 0};
    return step_back(node, true, &line) ? follow(line, true) : line;
}

sn_affine sn_scaling_of(sn_value *value) {
    return follow((sn_affine){value, 1, 0}, false);
}

typedef struct cubic {
    double terms[SN_CUBIC_TERMS];
} cubic;

static bool multiply(const cubic *a, const cubic *b, cubic *product) {
    cubic sum = {0};
    for (int i = 0; i < SN_CUBIC_TERMS; i++) {
        for (int j = 0; j < SN_CUBIC_TERMS; j++) {
            double term = a->terms[i] * b->terms[j];
            if (i + j < SN_CUBIC_TERMS) {
                sum.terms[i + j] += term;
            } else if (term != 0) {
                return false;
            }
        }
    }
    *product = sum;
    return true;
}

static bool combine(const sn_node *node, const cubic *a, const cubic *b, cubic *result) {
    if (sn_node_is(node, "Add") || sn_node_is(node, "Sub")) {
        double sign = sn_node_is(node, "Add") ? 1 : -1;
        for (int i = 0; i < SN_CUBIC_TERMS; i++) {
            result->terms[i] = a->terms[i] + sign * b->terms[i];
        }
        return true;
    }
    if (sn_node_is(node, "Mul")) {
        return multiply(a, b, result);
    }
    double number = 0;
    if (!sn_value_scalar(node->inputs[1], &number) || number == 0) {
        return false;
    }
    if (sn_node_is(node, "Div")) {
        return multiply(a, &(cubic){{1 / number}}, result);
    }
    return sn_node_is(node, "Pow") && (number == 2 || number == 3) && multiply(a, a, result) &&
           (number == 2 || multiply(a, result, result));
}

static bool expand(const sn_value *x, const sn_value *value, int depth, cubic *result) {
    *result = (cubic){0};
    if (value == x) {
        result->terms[1] = 1;
        return true;
    }
    if (sn_value_scalar(value, &result->terms[0])) {
        return value->type.rank <= x->type.rank;
    }
    const sn_node *node = value != NULL ? value->producer : NULL;
    if (node == NULL || depth == 0 || node->op->emit == NULL) {
        return false;
    }
    cubic a;
    cubic b;
    if (sn_node_is(node, "Neg")) {
        return expand(x, node->inputs[0], depth - 1, &a) && multiply(&a, &(cubic){{-1}}, result);
    }
    return node->input_count == 2 && expand(x, node->inputs[0], depth - 1, &a) &&
           expand(x, node->inputs[1], depth - 1, &b) && combine(node, &a, &b, result);
}

bool sn_cubic_in(const sn_value *x, const sn_value *value, double terms[SN_CUBIC_TERMS]) {
    cubic result;
    bool found = expand(x, value, CUBIC_DEPTH, &result);
    memcpy(terms, result.terms, sizeof result.terms);
    return found;
}

bool sn_varies_only_along(const sn_value *constant, const sn_type *type, unsigned axes) {
    if (constant == NULL || !constant->is_constant || constant->type.rank > type->rank) {
        return false;
    }
    for (int own = 0; own < constant->type.rank; own++) {
        int axis = own + type->rank - constant->type.rank;
        sn_dim size = constant->type.dims[own];
        if (size != 1 && !((axes >> axis & 1) != 0 && size == type->dims[axis])) {
            return false;
        }
    }
    return true;
}

unsigned sn_reduced_axes(const sn_node *reduction) {
    const sn_value *listed = sn_node_input(reduction, 1);
    if (listed != NULL && !listed->is_constant) {
        return 0;
    }
    const sn_tensor list = listed != NULL ? sn_constant_tensor(listed) : (sn_tensor){0};
    return sn_node_reduce_axes(reduction, reduction->inputs[0]->type.rank, &list);
}

void sn_transpose_order(const sn_node *transpose, int64_t order[SN_MAX_RANK]) {
    int rank = transpose->outputs[0]->type.rank;
    int sources[SN_MAX_RANK] = {0};
    (void)sn_read_permutation(transpose, rank, sources);
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = sources[axis];
    }
}

bool sn_transposes_rows(const sn_node *node) {
    if (!sn_node_is(node, "Transpose") || node->outputs[0]->type.rank < 1) {
        return false;
    }
    int last = node->outputs[0]->type.rank - 1;
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(node, order);
    return order[last] == last;
}

sn_node *sn_made_by_reshape(const sn_value *value) {
    sn_node *node = value != NULL ? value->producer : NULL;
    bool found = node != NULL && (node->op->flags & SN_OP_RESHAPES) != 0 &&
                 value->type.rank != SN_UNKNOWN_RANK &&
                 node->inputs[0]->type.rank != SN_UNKNOWN_RANK;
    return found ? node : NULL;
}

bool sn_same_tail(const sn_type *a, const sn_type *b, int count) {
    bool same = a->rank >= count && b->rank >= count;
    for (int back = 1; same && back <= count; back++) {
        same = a->dims[a->rank - back] == b->dims[b->rank - back];
    }
    return same;
}

bool sn_has_constant_vectors(const sn_node *norm, sn_dim length) {
    bool fits = true;
    for (int i = 1; i < norm->input_count; i++) {
        const sn_value *input = norm->inputs[i];
        fits &= input == NULL ||
                (input->is_constant && input->type.rank == 1 && input->type.dims[0] == length);
    }
    for (int i = 1; i < norm->output_count; i++) {
        fits &= !sn_value_used(norm->outputs[i]);
    }
    return fits;
}

bool sn_all_within(const sn_node *node, const char *name, int64_t least, int64_t most) {
    size_t count = 0;
    const int64_t *items = sn_node_ints(node, name, &count);
    for (size_t i = 0; i < count; i++) {
        if (items[i] < least || items[i] > most) {
            return false;
        }
    }
    return true;
}
