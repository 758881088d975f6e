/* Element functions of the pool operators. */
#pragma once

#include "ops/element.h"

#define SN_POOL_ELEMENTS(X)
