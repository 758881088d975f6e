/* Choosing where 16 bits will do. */
#pragma once

#include "ir/op.h"

/* Sets `full_precision` on every node. Expects Pointwise nodes and the host marked. */
SNUG_MUST_CHECK snug_status sn_choose_full_precision(sn_model *model);
