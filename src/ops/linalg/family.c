/* The linalg operators. */
#include "ops/registry.h"

const sn_op *const sn_linalg_ops[] = {NULL};
