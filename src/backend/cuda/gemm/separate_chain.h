/* A layer's chain as a generated kernel that runs after the GEMM, in place. It serves persistent
 * GEMMs, which have too few warps to interpret a chain quickly, and the libraries. */
#pragma once

#include "backend/cuda/autotune/problem.h"
#include "backend/cuda/pointwise/formula_kernel.h"
#include "backend/kernel.h"

typedef struct sn_separate_chain {
    sn_formula formula;
    sn_formula_kernel kernel;
    int sources[SN_FORMULA_MAX_INPUTS]; /* of the formula's inputs, as the chain names them */
    int input_count;
} sn_separate_chain;

/* While the kernel is prepared. Gives NULL if its node has no chain. */
SNUG_MUST_CHECK snug_status sn_separate_chain_create(const sn_kernel *kernel,
                                                     sn_separate_chain **chain);
void sn_separate_chain_release(sn_separate_chain *chain);

SNUG_MUST_CHECK snug_status sn_separate_chain_launch(sn_device *device, const sn_problem *problem,
                                                     const sn_addresses *addresses,
                                                     snug_stream stream);
