/* Element functions of the linalg operators. */
#pragma once

#include "ops/element.h"

#define SN_LINALG_ELEMENTS(X)
