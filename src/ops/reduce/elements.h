/* Element functions of the reduce operators. */
#pragma once

#include "ops/element.h"

#define SN_REDUCE_ELEMENTS(X)
