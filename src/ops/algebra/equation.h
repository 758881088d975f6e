/* Einsum's equation. */
#pragma once

#include "ops/algebra/elements.h"

/* A label is a letter's code, or for an axis under the ellipsis its distance from the last of
 * those. So labels ascend in the order of an implicit output, apart from the ellipsis. */
#define SN_LABEL_COUNT 128

typedef struct sn_term {
    int rank;
    uint8_t labels[SN_MAX_RANK];
} sn_term;

typedef struct sn_equation {
    sn_term inputs[SN_MAX_EINSUM_INPUTS];
    sn_term output;
    sn_term summed;
} sn_equation;

/* Without `ranks`, an ellipsis stands for no axes. */
SNUG_MUST_CHECK snug_status sn_equation_parse(const char *text, int count, const int *ranks,
                                              sn_equation *equation);

/* The first axis with this label, or -1. */
int sn_term_find(const sn_term *term, int label);
