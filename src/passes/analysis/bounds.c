/* Bounds the shapes that depend on data, by evaluating the model's dimensions over intervals.
 *
 * A size that comes from data is an unknown in the table. A Slice clamps its unknowns, which the
 * arithmetic sees; the operators that give an unknown as it is have a rule here. */
#include "passes/analysis/bounds.h"

#include <math.h>

#include "ir/dim_table.h"
#include "ir/op.h"

/* Exact for every int64_t, and infinite where there is no bound. */
typedef struct size_range {
    long double low;
    long double high;
} size_range;

/* An unknown is at most the product of `count` dimensions. */
typedef struct limit {
    const sn_dim *factors;
    int count;
} limit;

typedef struct bound_table {
    const sn_dims *dims;
    int64_t *exact;
    limit *limits;
    size_range *ranges;
    size_t evaluated;
} bound_table;

static const size_range anything = {-INFINITY, INFINITY};

static size_range range_of(const bound_table *self, sn_dim dim) {
    if (sn_dim_known(dim)) {
        return (size_range){(long double)dim, (long double)dim};
    }
    size_t index = (size_t)(dim - SN_DIM_FIRST_EXPRESSION);
    return index < self->evaluated ? self->ranges[index] : anything;
}

static long double times(long double a, long double b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

static size_range multiply(size_range a, size_range b) {
    const long double corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low),
                                   times(a.high, b.high)};
    return (size_range){fminl(fminl(corners[0], corners[1]), fminl(corners[2], corners[3])),
                        fmaxl(fmaxl(corners[0], corners[1]), fmaxl(corners[2], corners[3]))};
}

static size_range range_of_polynomial(const bound_table *self, const sn_expression *expression) {
    size_range sum = {0, 0};
    for (int i = 0; i < expression->term_count; i++) {
        const sn_term *term = &expression->terms[i];
        size_range product = {(long double)term->coefficient, (long double)term->coefficient};
        for (int k = 0; k < term->degree; k++) {
            product = multiply(product, range_of(self, sn_dim_at((size_t)term->atoms[k])));
        }
        sum = (size_range){sum.low + product.low, sum.high + product.high};
    }
    return sum;
}

static size_range range_of_unknown(const bound_table *self, const limit *rule) {
    if (rule->factors == NULL) {
        return anything;
    }
    long double most = 1;
    for (int i = 0; i < rule->count; i++) {
        most = times(most, range_of(self, rule->factors[i]).high);
    }
    return (size_range){0, most};
}

static size_range range_of_atom(sn_expression_kind kind, size_range a, size_range b) {
    if (kind == SN_EXPRESSION_MIN) {
        return (size_range){fminl(a.low, b.low), fminl(a.high, b.high)};
    }
    if (kind == SN_EXPRESSION_MAX) {
        return (size_range){fmaxl(a.low, b.low), fmaxl(a.high, b.high)};
    }
    if (kind == SN_EXPRESSION_BROADCAST || kind == SN_EXPRESSION_OR) {
        return (size_range){fminl(a.low, b.low), fmaxl(a.high, b.high)};
    }
    if (kind == SN_EXPRESSION_FLOOR_DIV && b.low == b.high && b.low > 0) {
        return (size_range){floorl(a.low / b.low), floorl(a.high / b.low)};
    }
    bool shrinks = kind == SN_EXPRESSION_FLOOR_DIV && a.low >= 0 && b.low >= 0;
    return shrinks ? (size_range){0, floorl(a.high / fmaxl(b.low, 1))} : anything;
}

static size_range evaluate(const bound_table *self, size_t index) {
    const sn_expression *expression = &self->dims->expressions.items[index];
    if (expression->computable) {
        return (size_range){(long double)self->exact[index], (long double)self->exact[index]};
    }
    if (expression->kind == SN_EXPRESSION_UNKNOWN) {
        return range_of_unknown(self, &self->limits[index]);
    }
    if (expression->kind == SN_EXPRESSION_POLYNOMIAL) {
        return range_of_polynomial(self, expression);
    }
    return range_of_atom(expression->kind, range_of(self, expression->a),
                         range_of(self, expression->b));
}

static limit limit_of(const sn_node *node, int axis) {
    const sn_value *source = sn_node_input(node, 0);
    if (sn_node_is(node, "ListNonZero") && axis == 1 && sn_node_is(source->producer, "NonZero")) {
        const sn_type *searched = &source->producer->inputs[0]->type;
        return (limit){searched->rank >= 0 ? searched->dims : NULL, searched->rank};
    }
    bool selects = sn_node_is(node, "TopK") || sn_node_is(node, "Slice");
    return selects && axis < source->type.rank ? (limit){&source->type.dims[axis], 1} : (limit){0};
}

static void find_limits(const bound_table *self, const sn_graph *graph) {
    SN_FOR_EACH_NODE (node, graph) {
        const sn_type *type = &node->outputs[0]->type;
        for (int axis = 0; axis < type->rank; axis++) {
            limit rule = limit_of(node, axis);
            sn_dim dim = type->dims[axis];
            if (!sn_dim_known(dim) && rule.factors != NULL && rule.factors[0] != dim &&
                self->limits[dim - SN_DIM_FIRST_EXPRESSION].factors == NULL) {
                self->limits[dim - SN_DIM_FIRST_EXPRESSION] = rule;
            }
        }
    }
}

static void bound_type(bound_table *self, const sn_type *type, snug_shape *bound) {
    for (; self->evaluated < sn_dims_count(self->dims); self->evaluated++) {
        size_range range = evaluate(self, self->evaluated);
        if (self->dims->expressions.items[self->evaluated].nonnegative) {
            range.low = fmaxl(range.low, 0);
        }
        self->ranges[self->evaluated] = range;
    }
    *bound = (snug_shape){.rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        long double most = range_of(self, type->dims[axis]).high;
        bound->dims[axis] = most <= SN_MAX_BYTES ? (int64_t)fmaxl(most, 0) : -1;
    }
}

snug_status sn_bound_output(const sn_model *model, const snug_shape *inputs, size_t output,
                            snug_shape *bound) {
    size_t count = sn_dims_count(model->dims);
    bound_table self = {.dims = model->dims,
                        .exact = sn_alloc(count, sizeof *self.exact),
                        .limits = sn_alloc(count, sizeof *self.limits),
                        .ranges = sn_alloc(count, sizeof *self.ranges)};
    bool has_memory = self.exact != NULL && self.limits != NULL && self.ranges != NULL;
    if (has_memory) {
        sn_dims_evaluate(model->dims, inputs, self.exact);
        find_limits(&self, model->main);
        bound_type(&self, &model->main->outputs.items[output]->type, bound);
    }
    sn_free(self.exact);
    sn_free(self.limits);
    sn_free(self.ranges);
    return has_memory ? SNUG_OK : sn_fail_host_memory();
}
