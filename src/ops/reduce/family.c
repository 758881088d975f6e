/* The reduce operators. */
#include "ops/registry.h"

const sn_op *const sn_reduce_ops[] = {NULL};
