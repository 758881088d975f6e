/* The shape operators. */
#include "ops/registry.h"

const sn_op *const sn_shape_ops[] = {NULL};
