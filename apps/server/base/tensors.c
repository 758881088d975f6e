/* Counts elements without overflow. */
#include "base/tensors.h"

#define MOST_ELEMENTS (INT64_MAX / 16)

/* A zero does not excuse the other axes, whose products serve as strides. */
bool count_elements(const snug_shape *shape, size_t *count) {
    int64_t product = 1;
    bool is_empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        TRY(size <= MOST_ELEMENTS / product ||
            reject("the shape %s overflows: it has too many elements", spell_shape(shape).text));
        product *= size > 0 ? size : 1;
        is_empty |= size == 0;
    }
    *count = is_empty ? 0 : (size_t)product;
    return true;
}

size_t bytes_of(const snug_tensor *tensor) {
    size_t count = 0;
    return count_elements(&tensor->shape, &count) ? count * snug_dtype_size(tensor->dtype) : 0;
}
