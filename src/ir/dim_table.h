/* The inside of sn_dims: a table of expressions, each after those that it is built from. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "base/vector.h"
#include "ir/dim.h"
#include "ir/polynomial.h"

/* Every kind but a polynomial is an atom. */
typedef enum sn_expression_kind {
    SN_EXPRESSION_UNKNOWN,
    SN_EXPRESSION_INPUT,
    SN_EXPRESSION_FLOOR_DIV,
    SN_EXPRESSION_MIN,
    SN_EXPRESSION_MAX,
    SN_EXPRESSION_BROADCAST,
    SN_EXPRESSION_POLYNOMIAL,
    SN_EXPRESSION_OR, /* a, unless that is zero; then b */
} sn_expression_kind;

typedef struct sn_expression {
    sn_expression_kind kind;
    bool computable;
    bool nonnegative;
    uint64_t inputs; /* a bit per input symbol that it is built from; symbols may share a bit */
    sn_dim a;        /* the operands; for an input, its index and axis */
    sn_dim b;
    const char *name;
    const sn_term *terms;
    int term_count;
} sn_expression;

struct sn_dims {
    SN_VECTOR(sn_expression) expressions;
    sn_map by_content;
    sn_arena arena;
    unsigned input_count;
    bool failed;
};

static inline sn_dim sn_dim_at(size_t index) {
    return SN_DIM_FIRST_EXPRESSION + (sn_dim)index;
}

static inline sn_expression *sn_dim_expression(const sn_dims *dims, sn_dim dim) {
    return &dims->expressions.items[dim - SN_DIM_FIRST_EXPRESSION];
}

/* These find or add an expression, without simplifying it. */
sn_dim sn_dims_atom(sn_dims *dims, sn_expression_kind kind, sn_dim a, sn_dim b);
sn_dim sn_dims_polynomial(sn_dims *dims, const sn_polynomial *polynomial);

sn_polynomial sn_dim_expand(const sn_dims *dims, sn_dim dim);

/* Arithmetic on numbers, which saturates. */
int64_t sn_number_add(int64_t a, int64_t b);
int64_t sn_number_mul(int64_t a, int64_t b);
int64_t sn_number_apply(sn_expression_kind kind, int64_t a, int64_t b);
