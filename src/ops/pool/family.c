/* The pool operators. */
#include "ops/registry.h"

const sn_op *const sn_pool_ops[] = {NULL};
