/* Element functions of the shape operators. */
#pragma once

#include "ops/element.h"

#define SN_SHAPE_ELEMENTS(X)
