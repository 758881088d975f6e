/* Symbolic dimensions.
 *
 * A dimension is an int64_t. Almost every value stands for itself; a reserved range near
 * INT64_MIN names expressions in a model's sn_dims table. So one shape rule serves both the
 * compiler, where sizes are symbols, and the planner, where they are numbers and the table is
 * NULL. Expressions are kept in a canonical form: a == b proves two sizes equal, while a != b
 * proves nothing unless both are known.
 *
 * Arithmetic never fails. Numbers saturate, division by zero gives zero, and an expression that
 * grows too large becomes a fresh unknown. Symbols stand for sizes, so are never negative. */
#pragma once

#include "base/text.h"

typedef int64_t sn_dim;
typedef struct sn_dims sn_dims;

#define SN_DIM_FIRST_EXPRESSION (INT64_MIN + ((int64_t)1 << 40))
#define SN_DIM_END_EXPRESSION (INT64_MIN + ((int64_t)1 << 41))

static inline bool sn_dim_known(sn_dim dim) {
    return dim < SN_DIM_FIRST_EXPRESSION || dim >= SN_DIM_END_EXPRESSION;
}

/* Every number from a file or a tensor passes through here before it is used as a dimension. */
static inline sn_dim sn_dim_number(int64_t number) {
    return sn_dim_known(number) ? number : INT64_MIN;
}

/* True only if the two are certainly different. */
static inline bool sn_dim_conflict(sn_dim a, sn_dim b) {
    return a != b && sn_dim_known(a) && sn_dim_known(b);
}

SNUG_MUST_CHECK snug_status sn_dims_create(sn_dims **dims);
void sn_dims_release(sn_dims *dims);

/* Fails if the table ran out of memory at any time; results since then are not to be trusted. */
SNUG_MUST_CHECK snug_status sn_dims_status(const sn_dims *dims);

/* The size of a model input along an axis. `name` is for display only. */
sn_dim sn_dim_input(sn_dims *dims, int input, int axis, const char *name);

/* A number equal to nothing but itself, of either sign, which only the planner will know. */
sn_dim sn_dim_unknown(sn_dims *dims);

sn_dim sn_dim_add(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_sub(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_mul(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_floor_div(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_ceil_div(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_min(sn_dims *dims, sn_dim a, sn_dim b);
sn_dim sn_dim_max(sn_dims *dims, sn_dim a, sn_dim b);

/* b where a is 1, else a. The caller checks that known sizes agree. */
sn_dim sn_dim_broadcast(sn_dims *dims, sn_dim a, sn_dim b);

/* a, unless that is zero; then b. */
sn_dim sn_dim_or(sn_dims *dims, sn_dim a, sn_dim b);

/* True if `whole` is provably zero whenever `part` is. */
bool sn_dim_vanishes_with(sn_dims *dims, sn_dim whole, sn_dim part);

/* True if both follow from the inputs' shapes, and `dim` from no size that `other` does not. */
bool sn_dim_derives_from(const sn_dims *dims, sn_dim dim, sn_dim other);

sn_dim sn_dim_product(sn_dims *dims, const sn_dim *factors, int count);

/* True if the value is provably at least zero. */
bool sn_dim_nonnegative(const sn_dims *dims, sn_dim dim);

/* Records that `dim` is the size of a tensor that every run computes, so is not negative. */
void sn_dim_assume_size(sn_dims *dims, sn_dim dim);

/* True if the inputs' shapes alone decide the value. */
bool sn_dim_computable(const sn_dims *dims, sn_dim dim);

/* True if `dim` is built from `symbol`, or from an unknown that might be. */
bool sn_dim_depends_on(const sn_dims *dims, sn_dim dim, sn_dim symbol);

/* The table is the model's host program: this evaluates all of it for one set of input shapes.
 * `values` has room for sn_dims_count entries. */
size_t sn_dims_count(const sn_dims *dims);
void sn_dims_evaluate(const sn_dims *dims, const snug_shape *inputs, int64_t *values);

/* The value of a computable dimension, given the result of sn_dims_evaluate. */
static inline int64_t sn_dim_value(sn_dim dim, const int64_t *values) {
    return sn_dim_known(dim) ? dim : values[dim - SN_DIM_FIRST_EXPRESSION];
}

void sn_dim_print(const sn_dims *dims, sn_dim dim, sn_text *text);
