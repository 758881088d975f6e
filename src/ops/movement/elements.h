/* Element functions of the movement operators. */
#pragma once

#include "ops/element.h"

#define SN_MOVEMENT_ELEMENTS(X)
