/* Element functions of the norm operators. */
#pragma once

#include "ops/element.h"

#define SN_NORM_ELEMENTS(X)
