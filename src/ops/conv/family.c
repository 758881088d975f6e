/* The conv operators. */
#include "ops/registry.h"

const sn_op *const sn_conv_ops[] = {NULL};
