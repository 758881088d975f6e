/* The tail of a layer's epilogue: what may follow its activation. In full, the epilogue is
 *
 *     y = activation(product + bias + early residual) * scale + shift
 *     output = y + late residual, or y * gate
 *
 * where input 3 is one of the two residuals or the gate. A layer may have a chain in place of all
 * that follows the activation. In the common subset of C and CUDA. */
#pragma once

#include "ops/conv/epilogue_chain.h"

typedef enum sn_residual_use {
    SN_RESIDUAL_EARLY,
    SN_RESIDUAL_LATE,
    SN_RESIDUAL_GATE,
    SN_RESIDUAL_CHAINED, /* the chain reads it */
} sn_residual_use;

typedef struct sn_epilogue_tail {
    sn_tensor affine; /* [2, channels]: the scales, then the shifts; or the chain's terms */
    sn_residual_use residual_use;
    sn_chain chain;
} sn_epilogue_tail;

/* For reference kernels. `sum` includes the bias, and an absent residual is zero. */
SN_ELEMENT double sn_finish_layer(double sum, double residual, int64_t channel,
                                  sn_activation activation, const sn_epilogue_tail *tail) {
    double result =
        sn_activate(activation, tail->residual_use == SN_RESIDUAL_EARLY ? sum + residual : sum);
    const sn_tensor *affine = &tail->affine;
    if (!sn_chain_is_empty(&tail->chain)) {
        return sn_run_chain(&tail->chain, result, residual, affine, channel);
    }
    if (affine->dtype != SNUG_DTYPE_NONE) {
        int64_t at = channel * affine->strides[1];
        result = result * sn_load_real(affine, at) + sn_load_real(affine, at + affine->strides[0]);
    }
    if (tail->residual_use == SN_RESIDUAL_EARLY) {
        return result;
    }
    return tail->residual_use == SN_RESIDUAL_LATE ? result + residual : result * residual;
}
