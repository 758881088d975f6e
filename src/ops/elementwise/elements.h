/* Element functions of the elementwise operators. */
#pragma once

#include "ops/element.h"

#define SN_ELEMENTWISE_ELEMENTS(X)
