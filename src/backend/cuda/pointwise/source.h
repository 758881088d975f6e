/* The CUDA source of a formula's kernel, and the arguments that the kernel takes.
 *
 * A thread computes a few elements that are neighbours along one axis, the lane axis. Sizes and
 * strides are arguments, so one kernel serves every shape and layout. */
#pragma once

#include "backend/cuda/common/items.h"
#include "base/status.h"
#include "ir/strided.h"
#include "ops/elementwise/formula.h"

#define SN_POINTWISE_ENTRY "pointwise"
#define SN_POINTWISE_OPERANDS (1 + SN_FORMULA_MAX_INPUTS)

/* Declared once, for this side and as text for the kernel, which has only the operands that it
 * uses. Axes are listed innermost first; the lane axis counts groups of lanes. */
#define SN_POINTWISE_TYPES                                                                         \
    typedef struct sn_pointwise_operand {                                                          \
        void *data;                                                                                \
        int64_t is_vector; /* every full group of lanes is contiguous and aligned */               \
        int64_t lane_stride;                                                                       \
        int64_t strides[SN_MAX_RANK];                                                              \
    } sn_pointwise_operand;                                                                        \
    typedef struct sn_pointwise_args {                                                             \
        int32_t *fault;                                                                            \
        int64_t length; /* of the lane axis, in elements */                                        \
        uint32_t items;                                                                            \
        int32_t rank;                                                                              \
        int32_t lane_axis;                                                                         \
        sn_divisor sizes[SN_MAX_RANK];                                                             \
        sn_pointwise_operand operands[SN_POINTWISE_OPERANDS];                                      \
    } sn_pointwise_args;

SN_POINTWISE_TYPES

/* Operand 0 is the output, and the others are the inputs that the formula reads. */
typedef struct sn_pointwise_signature {
    int count;
    int lanes;
    int inputs[SN_POINTWISE_OPERANDS]; /* the node's input, from operand 1 on */
    snug_dtype dtypes[SN_POINTWISE_OPERANDS];
} sn_pointwise_signature;

/* Hands over the source, to be freed with sn_free. */
SNUG_MUST_CHECK snug_status sn_pointwise_source(const sn_formula *formula, snug_dtype output,
                                                sn_pointwise_signature *signature, char **source);
