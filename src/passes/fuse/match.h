/* Reading the graph for patterns. Whatever takes a value accepts NULL, and then finds nothing. */
#pragma once

#include "passes/edit.h"

/* A pattern follows a chain of like nodes no further than this. No exporter writes a longer one,
 * and since a search may start at every node, an unbounded one would take quadratic time. */
#define SN_LONGEST_MATCH 8

/* The value's producer, if it is that operator. */
sn_node *sn_made_by(const sn_value *value, const char *op_name);

/* The same, provided that the value has one use, so that the producer may be absorbed. */
sn_node *sn_made_only_by(const sn_value *value, const char *op_name);

/* True for reals of a known rank. Float64 is left as written: attributes hold only floats. */
bool sn_fusable(const sn_value *value);

/* True if `number`, written in `dtype` or to five digits, stands for `ideal`. */
bool sn_stands_for(double number, double ideal, snug_dtype dtype);

/* The input of a binary node whose other input is a constant scalar, or NULL. A scalar of a
 * higher rank than that input does not count, here and below. */
sn_value *sn_beside_scalar(const sn_node *node, double *number);

/* scale * base + shift */
typedef struct sn_affine {
    sn_value *base;
    double scale;
    double shift;
} sn_affine;

/* Follows arithmetic with scalars back from `value`, through values that have one use. */
sn_affine sn_affine_of(sn_value *value);

/* The same from a node's output, which may have any uses. */
sn_affine sn_affine_of_node(const sn_node *node);

/* The same as sn_affine_of, through multiplications and divisions alone. */
sn_affine sn_scaling_of(sn_value *value);

#define SN_CUBIC_TERMS 4

/* True if `value` is a polynomial in `x` of at most the third degree; the constant comes first. */
bool sn_cubic_in(const sn_value *x, const sn_value *value, double terms[SN_CUBIC_TERMS]);

/* True if `constant` varies along no axis of `type` but those in `axes`, a bit each, and
 * stretches to `type` without widening it. */
bool sn_varies_only_along(const sn_value *constant, const sn_type *type, unsigned axes);

/* A bit for each axis that a reduction of known rank reduces; none if they are not constant. */
unsigned sn_reduced_axes(const sn_node *reduction);

/* The input axis that each output axis of a Transpose of known rank comes from. */
void sn_transpose_order(const sn_node *transpose, int64_t order[SN_MAX_RANK]);

/* True for a Transpose that leaves the last axis in its place. */
bool sn_transposes_rows(const sn_node *node);

/* The producer, if it is a reshape of any spelling between known ranks. */
sn_node *sn_made_by_reshape(const sn_value *value);

/* True if the last `count` dims of both types are provably equal. */
bool sn_same_tail(const sn_type *a, const sn_type *b, int count);

/* True if a normalisation's parameters are constant vectors of this length, and only its first
 * output is used. */
bool sn_has_constant_vectors(const sn_node *norm, sn_dim length);

/* True if each item of a list attribute, which may be absent, is from `least` to `most`. */
bool sn_all_within(const sn_node *node, const char *name, int64_t least, int64_t most);
