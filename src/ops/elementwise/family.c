/* The elementwise operators. */
#include "ops/registry.h"

const sn_op *const sn_elementwise_ops[] = {NULL};
