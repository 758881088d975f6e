/* The resize operators. */
#include "ops/registry.h"

const sn_op *const sn_resize_ops[] = {NULL};
