/* The control operators. */
#include "ops/registry.h"

const sn_op *const sn_control_ops[] = {NULL};
