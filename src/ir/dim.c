/* Arithmetic on symbolic dimensions, which keeps them in canonical form. */
#include "ir/dim_table.h"

/* No size that follows from the inputs' shapes comes near this. */
#define BEYOND_ANY_SIZE ((int64_t)1 << 62)

/* Broadcasts nest no deeper in the models that people export. */
#define BROADCAST_DEPTH 6

static bool both_known(sn_dim a, sn_dim b) {
    return sn_dim_known(a) && sn_dim_known(b);
}

/* base + a * b */
static sn_dim add_product(sn_dims *dims, sn_dim base, sn_dim a, sn_dim b) {
    sn_polynomial sum = sn_dim_expand(dims, base);
    sn_polynomial left = sn_dim_expand(dims, a);
    sn_polynomial right = sn_dim_expand(dims, b);
    if (!sn_polynomial_add_product(&sum, &left, &right)) {
        return sn_dim_unknown(dims);
    }
    return sn_dims_polynomial(dims, &sum);
}

sn_dim sn_dim_add(sn_dims *dims, sn_dim a, sn_dim b) {
    return both_known(a, b) ? sn_dim_number(sn_number_add(a, b)) : add_product(dims, a, b, 1);
}

sn_dim sn_dim_sub(sn_dims *dims, sn_dim a, sn_dim b) {
    if (!both_known(a, b)) {
        return add_product(dims, a, b, -1);
    }
    int64_t difference = 0;
    if (__builtin_sub_overflow(a, b, &difference)) {
        return a < 0 ? INT64_MIN : INT64_MAX;
    }
    return sn_dim_number(difference);
}

sn_dim sn_dim_mul(sn_dims *dims, sn_dim a, sn_dim b) {
    return both_known(a, b) ? sn_dim_number(sn_number_mul(a, b)) : add_product(dims, 0, a, b);
}

sn_dim sn_dim_product(sn_dims *dims, const sn_dim *factors, int count) {
    sn_dim product = 1;
    for (int i = 0; i < count; i++) {
        product = sn_dim_mul(dims, product, factors[i]);
    }
    return product;
}

static int64_t common_factor(int64_t positive, int64_t other) {
    while (other != 0) {
        int64_t rest = positive % other;
        positive = other;
        other = rest;
    }
    return positive < 0 ? -positive : positive;
}

/* rest // divisor, where no term of `rest` is a multiple of the divisor. */
static sn_dim divide_rest(sn_dims *dims, sn_polynomial *rest, int64_t constant, int64_t divisor) {
    int64_t factor = divisor;
    for (int t = 0; t < rest->count; t++) {
        factor = common_factor(factor, rest->terms[t].coefficient % factor);
    }
    for (int t = 0; t < rest->count; t++) {
        rest->terms[t].coefficient /= factor;
    }
    constant /= factor;
    divisor /= factor;
    sn_dim dividend = sn_dims_polynomial(dims, rest);
    if (sn_dim_known(dividend)) {
        return 0;
    }
    /* (x // c + k) // d is (x + k * c) // (c * d). */
    const sn_expression inner = *sn_dim_expression(dims, dividend);
    if (inner.kind == SN_EXPRESSION_FLOOR_DIV && sn_dim_known(inner.b) && inner.b > 0 &&
        sn_number_mul(inner.b, divisor) < BEYOND_ANY_SIZE) {
        sn_dim shifted = sn_dim_add(dims, inner.a, constant * inner.b);
        return sn_dim_floor_div(dims, shifted, inner.b * divisor);
    }
    dividend = sn_dim_add(dims, dividend, constant);
    return sn_dims_atom(dims, SN_EXPRESSION_FLOOR_DIV, dividend, divisor);
}

/* Moves whole multiples of the divisor out of the division. */
static sn_dim divide_by_number(sn_dims *dims, const sn_polynomial *dividend, int64_t divisor) {
    sn_polynomial whole = {0};
    sn_polynomial rest = {0};
    int64_t constant = 0;
    for (int t = 0; t < dividend->count; t++) {
        sn_term term = dividend->terms[t];
        int64_t remainder = term.coefficient % divisor;
        if (term.degree > 0 && remainder != 0) {
            rest.terms[rest.count++] = term;
            continue;
        }
        constant += remainder < 0 ? remainder + divisor : remainder;
        term.coefficient = sn_number_apply(SN_EXPRESSION_FLOOR_DIV, term.coefficient, divisor);
        if (term.coefficient != 0) {
            whole.terms[whole.count++] = term;
        }
    }
    sn_dim quotient = sn_dims_polynomial(dims, &whole);
    return sn_dim_add(dims, quotient, divide_rest(dims, &rest, constant, divisor));
}

sn_dim sn_dim_floor_div(sn_dims *dims, sn_dim a, sn_dim b) {
    if (both_known(a, b) || b == 0) {
        return sn_dim_number(sn_number_apply(SN_EXPRESSION_FLOOR_DIV, a, b));
    }
    sn_polynomial dividend = sn_dim_expand(dims, a);
    if (sn_dim_known(b) && b > 0) {
        return divide_by_number(dims, &dividend, b);
    }
    sn_polynomial divisor = sn_dim_expand(dims, b);
    sn_polynomial quotient;
    if (sn_polynomial_divide(&dividend, &divisor, &quotient)) {
        return sn_dims_polynomial(dims, &quotient);
    }
    return sn_dims_atom(dims, SN_EXPRESSION_FLOOR_DIV, a, b);
}

sn_dim sn_dim_ceil_div(sn_dims *dims, sn_dim a, sn_dim b) {
    if (both_known(a, b)) {
        bool inexact = b != 0 && b != -1 && a % b != 0;
        return sn_dim_add(dims, sn_dim_floor_div(dims, a, b), inexact);
    }
    if (sn_dim_known(b) && b > 0) {
        return sn_dim_floor_div(dims, sn_dim_add(dims, a, b - 1), b);
    }
    return sn_dim_sub(dims, 0, sn_dim_floor_div(dims, sn_dim_sub(dims, 0, a), b));
}

static bool has_operand(const sn_dims *dims, sn_dim dim, sn_expression_kind kind, sn_dim operand) {
    if (sn_dim_known(dim)) {
        return false;
    }
    const sn_expression *expression = sn_dim_expression(dims, dim);
    return expression->kind == kind && (expression->a == operand || expression->b == operand);
}

/* True if a <= b for certain. At least one is an expression. */
static bool at_most(sn_dims *dims, sn_dim a, sn_dim b) {
    if (a == INT64_MIN || b == INT64_MAX) {
        return true;
    }
    if ((sn_dim_known(b) && b >= BEYOND_ANY_SIZE && sn_dim_computable(dims, a)) ||
        (sn_dim_known(a) && a <= -BEYOND_ANY_SIZE && sn_dim_computable(dims, b))) {
        return true;
    }
    return has_operand(dims, a, SN_EXPRESSION_MIN, b) ||
           has_operand(dims, b, SN_EXPRESSION_MAX, a) ||
           sn_dim_nonnegative(dims, sn_dim_sub(dims, b, a));
}

static sn_dim extreme(sn_dims *dims, sn_expression_kind kind, sn_dim a, sn_dim b) {
    if (both_known(a, b)) {
        return sn_number_apply(kind, a, b);
    }
    if (at_most(dims, a, b)) {
        return kind == SN_EXPRESSION_MIN ? a : b;
    }
    if (at_most(dims, b, a)) {
        return kind == SN_EXPRESSION_MIN ? b : a;
    }
    return sn_dims_atom(dims, kind, SN_MIN(a, b), SN_MAX(a, b));
}

sn_dim sn_dim_min(sn_dims *dims, sn_dim a, sn_dim b) {
    return extreme(dims, SN_EXPRESSION_MIN, a, b);
}

sn_dim sn_dim_max(sn_dims *dims, sn_dim a, sn_dim b) {
    return extreme(dims, SN_EXPRESSION_MAX, a, b);
}

/* True if `whole` is a broadcast that has taken in `part` already. */
static bool absorbs(const sn_dims *dims, sn_dim whole, sn_dim part, int depth) {
    if (whole == part) {
        return true;
    }
    const sn_expression *expression = sn_dim_expression(dims, whole);
    return depth > 0 && expression->kind == SN_EXPRESSION_BROADCAST &&
           (absorbs(dims, expression->a, part, depth - 1) ||
            absorbs(dims, expression->b, part, depth - 1));
}

/* True if `part` is the length of the slice [-1:] of an axis of size `whole`: 1, unless that is 0.
 */
static bool is_last_of(sn_dims *dims, sn_dim whole, sn_dim part) {
    sn_dim rest = sn_dim_sub(dims, whole, part);
    return has_operand(dims, rest, SN_EXPRESSION_MAX, 0) &&
           has_operand(dims, rest, SN_EXPRESSION_MAX, sn_dim_sub(dims, whole, 1));
}

sn_dim sn_dim_broadcast(sn_dims *dims, sn_dim a, sn_dim b) {
    if (a == 1 || b == 1) {
        return a == 1 ? b : a;
    }
    if (sn_dim_known(a) || sn_dim_known(b)) {
        return sn_dim_known(a) ? a : b;
    }
    if (absorbs(dims, a, b, BROADCAST_DEPTH) || is_last_of(dims, a, b)) {
        return a;
    }
    if (absorbs(dims, b, a, BROADCAST_DEPTH) || is_last_of(dims, b, a)) {
        return b;
    }
    return sn_dims_atom(dims, SN_EXPRESSION_BROADCAST, SN_MIN(a, b), SN_MAX(a, b));
}

static bool vanishes_with_atom(const sn_dims *dims, sn_dim whole, sn_dim atom, int depth) {
    const sn_polynomial sum = sn_dim_expand(dims, whole);
    bool every_term = true;
    for (const sn_term *term = sum.terms; every_term && term < sum.terms + sum.count; term++) {
        every_term = false;
        for (int i = 0; i < term->degree; i++) {
            sn_dim factor = sn_dim_at((size_t)term->atoms[i]);
            const sn_expression *parts = sn_dim_expression(dims, factor);
            every_term |= factor == atom || (parts->kind == SN_EXPRESSION_BROADCAST && depth > 0 &&
                                             (vanishes_with_atom(dims, parts->a, atom, depth - 1) ||
                                              vanishes_with_atom(dims, parts->b, atom, depth - 1)));
        }
    }
    const sn_expression *own = sn_dim_expression(dims, atom);
    return every_term || (own->kind == SN_EXPRESSION_BROADCAST && depth > 0 &&
                          vanishes_with_atom(dims, whole, own->a, depth - 1) &&
                          vanishes_with_atom(dims, whole, own->b, depth - 1));
}

bool sn_dim_vanishes_with(sn_dims *dims, sn_dim whole, sn_dim part) {
    if (sn_dim_known(part)) {
        return part != 0 || whole == 0;
    }
    if (whole == part || sn_dim_nonnegative(dims, sn_dim_sub(dims, part, 1))) {
        return true;
    }
    const sn_polynomial factors = sn_dim_expand(dims, part);
    if (factors.count > 1) {
        return sn_dim_mul(dims, sn_dim_floor_div(dims, whole, part), part) == whole;
    }
    bool vanishes = true;
    for (int i = 0; vanishes && i < factors.terms[0].degree; i++) {
        sn_dim atom = sn_dim_at((size_t)factors.terms[0].atoms[i]);
        vanishes = vanishes_with_atom(dims, whole, atom, BROADCAST_DEPTH);
    }
    return vanishes;
}

sn_dim sn_dim_or(sn_dims *dims, sn_dim a, sn_dim b) {
    if (sn_dim_known(a)) {
        return a != 0 ? a : b;
    }
    return sn_dim_vanishes_with(dims, b, a) ? a : sn_dims_atom(dims, SN_EXPRESSION_OR, a, b);
}

bool sn_dim_derives_from(const sn_dims *dims, sn_dim dim, sn_dim other) {
    if (sn_dim_known(dim) || sn_dim_known(other)) {
        return sn_dim_known(dim);
    }
    const sn_expression *own = sn_dim_expression(dims, dim);
    return own->computable && (own->inputs & ~sn_dim_expression(dims, other)->inputs) == 0;
}
