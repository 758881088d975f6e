/* What fast kernels share with the sampling operators. */
#pragma once

#include "ir/op.h"
#include "ops/sample/region.h"

/* RoiAlign's settings, given its three inputs. The caller sets `fault`. */
sn_regions sn_read_regions(const sn_node *node, const sn_tensor *inputs);
