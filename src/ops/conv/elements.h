/* Element functions of the conv operators. */
#pragma once

#include "ops/element.h"

#define SN_CONV_ELEMENTS(X)
