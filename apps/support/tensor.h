/* Sizes and elements of dense host tensors, at any alignment. */
#ifndef SNUG_SUPPORT_TENSOR_H
#define SNUG_SUPPORT_TENSOR_H

#include "snug/snug.h"

/* Fails if the size overflows. */
bool measure_tensor(const snug_tensor *tensor, size_t *bytes);

/* For a shape whose size is known not to overflow. */
size_t element_count(const snug_shape *shape);

/* Gives a tensor that has its type and shape zeroed data, which the caller frees. */
bool allocate_tensor(snug_tensor *tensor);

bool is_real(snug_dtype dtype);
bool is_signed(snug_dtype dtype); /* of integers */

/* The bits of the nearest value of a real type. False if a finite value overflows it. */
bool encode_real(double value, snug_dtype dtype, uint64_t *bits);

/* A signed integer is extended. */
uint64_t get_bits(const snug_tensor *tensor, size_t index);

double get_element(const snug_tensor *tensor, size_t index);

/* Rounds to the nearest value of the type. False if the type's range does not hold it. */
bool set_element(const snug_tensor *tensor, size_t index, double value);

#endif
