/* The norm operators. */
#include "ops/registry.h"

const sn_op *const sn_norm_ops[] = {NULL};
