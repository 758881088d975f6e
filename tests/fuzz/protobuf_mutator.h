/* Changes one field of an ONNX file and mends the lengths around it. Blind changes to bytes seldom
 * get past the parser. */
#pragma once

#include "onnx/wire.h"

/* Rewrites `data` and returns its new size. With a donor, a field is taken from the same place in
 * that file. */
size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, sn_bytes donor, unsigned seed);
