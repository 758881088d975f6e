/* What MatMul and ScaledAttention share: both work on batches of matrices that broadcast. */
#pragma once

#include "ops/rules.h"

/* Widens `output` by the axes of `operand` that come before its matrix. */
static inline snug_status sn_broadcast_batch(sn_dims *dims, sn_type *output,
                                             const sn_type *operand) {
    sn_type batch = *operand;
    batch.rank = SN_MAX(operand->rank - 2, 0);
    return sn_broadcast_shapes(dims, output, &batch);
}

/* An input at the shape of `target`. An omitted one has zero strides and no dtype. */
static inline sn_tensor sn_stretch_input(const sn_call *call, int index, const sn_tensor *target) {
    const sn_tensor *input = sn_call_input(call, index);
    return sn_tensor_broadcast(input != NULL ? input : &(sn_tensor){0}, target);
}
