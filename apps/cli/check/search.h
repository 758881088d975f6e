/* Compares a precision with fp32, and searches for the node at which they part. */
#ifndef SNUG_CLI_CHECK_SEARCH_H
#define SNUG_CLI_CHECK_SEARCH_H

#include "check/difference.h"
#include "model.h"

typedef struct trial {
    const model *loaded;        /* in the precision on trial, which has run */
    snug_engine_options wishes; /* with which it was loaded */
    const snug_survey *survey;
    const snug_tensor *inputs;
    request asked;
    double tolerance;
    uint64_t window;           /* bytes of inner values to hold at once */
    snug_kernel_time *kernels; /* the request's nodes that ran on a reference kernel */
    size_t kernel_count;
} trial;

/* What it points to is kept memory, or the survey's. */
typedef struct findings {
    difference *outputs;
    verdict worst;
    const snug_value *first; /* where they part; NULL if they do not, or no inner value shows it */
    difference at_first;
    text_list pins; /* nodes with which, in fp32, the outputs were seen to agree; or none */
    size_t builds;  /* engines loaded */
} findings;

bool compare_precisions(const trial *setting, findings *result);

#endif
