/* Integer polynomials over opaque atoms: the canonical form of a symbolic dimension. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* An operation whose result would pass these, or overflow a coefficient, returns false. */
#define SN_MAX_TERMS 16
#define SN_MAX_DEGREE 7

typedef struct sn_term {
    int64_t coefficient;
    int32_t degree;
    int32_t atoms[SN_MAX_DEGREE]; /* ascending, then zeros */
} sn_term;

/* Terms are distinct, not zero, and in descending order, so a constant comes last. */
typedef struct sn_polynomial {
    int count;
    sn_term terms[SN_MAX_TERMS];
} sn_polynomial;

/* sum += a * b, where `sum` is neither. */
bool sn_polynomial_add_product(sn_polynomial *sum, const sn_polynomial *a, const sn_polynomial *b);

/* False unless `divisor` divides `dividend` exactly. */
bool sn_polynomial_divide(const sn_polynomial *dividend, const sn_polynomial *divisor,
                          sn_polynomial *quotient);
