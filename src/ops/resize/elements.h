/* Element functions of the resize operators. */
#pragma once

#include "ops/element.h"

#define SN_RESIZE_ELEMENTS(X)
