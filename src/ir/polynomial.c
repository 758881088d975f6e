/* Integer polynomials over opaque atoms. */
#include "ir/polynomial.h"

#include <string.h>

/* By degree, then by atoms. Multiplying two terms by a third keeps their order. */
static int compare_terms(const sn_term *a, const sn_term *b) {
    if (a->degree != b->degree) {
        return a->degree - b->degree;
    }
    for (int i = 0; i < a->degree; i++) {
        if (a->atoms[i] != b->atoms[i]) {
            return a->atoms[i] < b->atoms[i] ? 1 : -1;
        }
    }
    return 0;
}

static bool add_term(sn_polynomial *sum, const sn_term *term) {
    if (term->coefficient == 0) {
        return true;
    }
    int at = 0;
    while (at < sum->count && compare_terms(&sum->terms[at], term) > 0) {
        at++;
    }
    sn_term *slot = sum->terms + at;
    if (at < sum->count && compare_terms(slot, term) == 0) {
        if (__builtin_add_overflow(slot->coefficient, term->coefficient, &slot->coefficient)) {
            return false;
        }
        if (slot->coefficient == 0) {
            sum->count--;
            memmove(slot, slot + 1, (size_t)(sum->count - at) * sizeof *slot);
        }
        return true;
    }
    if (sum->count == SN_MAX_TERMS) {
        return false;
    }
    memmove(slot + 1, slot, (size_t)(sum->count - at) * sizeof *slot);
    *slot = *term;
    sum->count++;
    return true;
}

static bool multiply_terms(const sn_term *a, const sn_term *b, sn_term *product) {
    *product = (sn_term){.degree = a->degree + b->degree};
    if (product->degree > SN_MAX_DEGREE ||
        __builtin_mul_overflow(a->coefficient, b->coefficient, &product->coefficient)) {
        return false;
    }
    for (int i = 0, j = 0, k = 0; k < product->degree; k++) {
        bool from_a = j == b->degree || (i < a->degree && a->atoms[i] <= b->atoms[j]);
        product->atoms[k] = from_a ? a->atoms[i++] : b->atoms[j++];
    }
    return true;
}

bool sn_polynomial_add_product(sn_polynomial *sum, const sn_polynomial *a, const sn_polynomial *b) {
    for (int i = 0; i < a->count; i++) {
        for (int j = 0; j < b->count; j++) {
            sn_term product;
            if (!multiply_terms(&a->terms[i], &b->terms[j], &product) || !add_term(sum, &product)) {
                return false;
            }
        }
    }
    return true;
}

static bool divide_terms(const sn_term *a, const sn_term *b, sn_term *quotient) {
    if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient != 0) {
        return false;
    }
    *quotient = (sn_term){.coefficient = a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0; i < a->degree; i++) {
        if (matched < b->degree && a->atoms[i] == b->atoms[matched]) {
            matched++;
        } else {
            quotient->atoms[quotient->degree++] = a->atoms[i];
        }
    }
    return matched == b->degree;
}

bool sn_polynomial_divide(const sn_polynomial *dividend, const sn_polynomial *divisor,
                          sn_polynomial *quotient) {
    sn_polynomial rest = *dividend;
    quotient->count = 0;
    while (rest.count > 0) {
        sn_polynomial step = {.count = 1};
        if (divisor->count == 0 || !divide_terms(rest.terms, divisor->terms, step.terms) ||
            !add_term(quotient, step.terms)) {
            return false;
        }
        step.terms[0].coefficient = -step.terms[0].coefficient;
        if (!sn_polynomial_add_product(&rest, &step, divisor)) {
            return false;
        }
    }
    return true;
}
