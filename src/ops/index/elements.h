/* Element functions of the index operators. */
#pragma once

#include "ops/element.h"

#define SN_INDEX_ELEMENTS(X)
