/* Says which input sizes a model can take, when it has refused some. */
#pragma once

#include "ir/graph.h"

/* Adds to the current error message, if other sides than those of `inputs` would do. */
void sn_advise_on_sizes(const sn_model *model, const snug_shape *inputs);
