/* Decoding TensorProto and SparseTensorProto. */
#pragma once

#include "base/map.h"
#include "onnx/import.h"
#include "onnx/wire.h"
#include "ops/quantize/small_types.h"

/* NULL for a plain dtype. A tensor of a small type is decoded to the dtype that holds it. */
const sn_small_type *sn_onnx_tensor_small_type(sn_bytes message);

/* Refuses, by name, the ONNX element types that Snug lacks. */
SNUG_MUST_CHECK snug_status sn_onnx_dtype(uint64_t code, snug_dtype *dtype);

sn_bytes sn_onnx_tensor_name(sn_bytes message, bool sparse);

/* Tells external tensors apart by type and place. False for any other, and for a faulty one. */
bool sn_onnx_external_key(sn_bytes message, sn_digest *key);

/* Hands over dense, aligned elements. `external` may be NULL, which refuses external data. */
SNUG_MUST_CHECK snug_status sn_onnx_decode_tensor(sn_bytes message,
                                                  const sn_external_reader *external, sn_type *type,
                                                  sn_blob **data);

/* A few bytes can describe a huge sparse tensor, so its dense size is taken from *allowance. */
SNUG_MUST_CHECK snug_status sn_onnx_decode_sparse(sn_bytes message,
                                                  const sn_external_reader *external,
                                                  size_t *allowance, sn_type *type, sn_blob **data);
