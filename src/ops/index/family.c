/* The index operators. */
#include "ops/registry.h"

const sn_op *const sn_index_ops[] = {NULL};
