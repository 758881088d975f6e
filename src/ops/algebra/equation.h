/* Einsum's equation. */
#pragma once

#include "ops/algebra/elements.h"

/* A label is a letter's code, or for an axis under the ellipsis its distance from the last of
 * those. So labels ascend in the order of an implicit output, apart from the ellipsis. */
#define SN_LABEL_COUNT 128

typedef struct sn_subscripts {
    int rank;
    uint8_t labels[SN_MAX_RANK];
} sn_subscripts;

typedef struct sn_equation {
    sn_subscripts inputs[SN_MAX_EINSUM_INPUTS];
    sn_subscripts output;
    sn_subscripts summed;
} sn_equation;

/* Without `ranks`, an ellipsis stands for no axes. */
SNUG_MUST_CHECK snug_status sn_equation_parse(const char *text, int count, const int *ranks,
                                              sn_equation *equation);

/* The first axis with this label, or -1. */
int sn_subscripts_find(const sn_subscripts *term, int label);
