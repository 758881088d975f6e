/* Makes an operator of Snug's out of a library's definition (snug/operators.h). */
#pragma once

#include "backend/backend.h"
#include "onnx/custom.h"

/* Sets all of `op` but its name and its list of attributes. */
void sn_custom_adapt(const snug_operator *definition, sn_op *op);

/* Refuses a custom node that has no launch for the device, and passes any other node. */
SNUG_MUST_CHECK snug_status sn_custom_check_device(const sn_node *node, const sn_device *device);
