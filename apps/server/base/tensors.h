/* The sizes of requests' tensors. */
#pragma once

#include "base/problem.h"
#include "support/protocol.h"

/* False if the bytes of so many elements, of any type, could overflow. */
bool count_elements(const snug_shape *shape, size_t *count);

/* For a tensor whose elements are known to be countable. */
size_t bytes_of(const snug_tensor *tensor);
