/* Every operator, by family. A family lists its operators in <family>/family.c and its element
 * functions in <family>/elements.h. */
#pragma once

#include "ir/op.h"

#define SN_FAMILIES(X)                                                                             \
    X(algebra)                                                                                     \
    X(attention)                                                                                   \
    X(control)                                                                                     \
    X(conv)                                                                                        \
    X(elementwise)                                                                                 \
    X(fused)                                                                                       \
    X(index)                                                                                       \
    X(linalg)                                                                                      \
    X(movement)                                                                                    \
    X(norm)                                                                                        \
    X(pool)                                                                                        \
    X(quantize)                                                                                    \
    X(recurrent)                                                                                   \
    X(reduce)                                                                                      \
    X(resize)                                                                                      \
    X(sample)                                                                                      \
    X(select)                                                                                      \
    X(shape)                                                                                       \
    X(signal)                                                                                      \
    X(spatial)

/* Each list ends with NULL. */
#define SN_DECLARE_FAMILY(family) extern const sn_op *const sn_##family##_ops[];
SN_FAMILIES(SN_DECLARE_FAMILY)

/* NULL if there is none. */
const sn_op *sn_op_find(const char *name);

/* The operators in turn; NULL past the last. */
const sn_op *sn_op_at(size_t index);
