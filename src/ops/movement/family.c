/* The movement operators. */
#include "ops/registry.h"

const sn_op *const sn_movement_ops[] = {NULL};
