/* Short runs of nodes that lowerings share. They fail as the helpers of rewrite.h do. */
#pragma once

#include "onnx/rewrite.h"

/* Adds a node with one output. An input that is NULL is omitted. */
sn_value *sn_draft_node(sn_onnx_draft *draft, const char *op_name, sn_value *const *inputs,
                        int count);

#define SN_APPLY(draft, op_name, ...)                                                              \
    sn_draft_node(draft, op_name, (sn_value *[]){__VA_ARGS__},                                     \
                  (int)(sizeof((sn_value *[]){__VA_ARGS__}) / sizeof(sn_value *)))

sn_value *sn_draft_with_int(sn_onnx_draft *draft, sn_value *value, const char *name, int64_t item);
sn_value *sn_draft_ints(sn_onnx_draft *draft, const int64_t *items, size_t count);
sn_value *sn_draft_scalar(sn_onnx_draft *draft, int64_t item);
sn_value *sn_draft_float(sn_onnx_draft *draft, float number);
sn_value *sn_draft_cast(sn_onnx_draft *draft, sn_value *value, snug_dtype dtype);
sn_value *sn_draft_transpose(sn_onnx_draft *draft, sn_value *value, const int64_t *order,
                             size_t rank);

/* The sizes of the axes from `start` to before `end`, which count from the back if negative. */
sn_value *sn_draft_sizes(sn_onnx_draft *draft, sn_value *value, int64_t start, int64_t end);

/* Along the first axis. */
sn_value *sn_draft_join(sn_onnx_draft *draft, sn_value *first, sn_value *second);

/* A zero in `shape` means zero. */
sn_value *sn_draft_reshape(sn_onnx_draft *draft, sn_value *value, sn_value *shape);

/* Reduces all axes to a scalar. */
sn_value *sn_draft_total(sn_onnx_draft *draft, const char *op_name, sn_value *value);

/* Hands the draft's attributes that remain to the node that produces `value`. */
sn_value *sn_draft_with_rest(sn_onnx_draft *draft, sn_value *value);

/* lower_quantized.c */
snug_status sn_lower_quantization(sn_onnx_draft *draft);
snug_status sn_lower_dynamic_quantize(sn_onnx_draft *draft);
snug_status sn_lower_matmul_integer(sn_onnx_draft *draft);
snug_status sn_lower_conv_integer(sn_onnx_draft *draft);
snug_status sn_lower_qlinear_matmul(sn_onnx_draft *draft);
snug_status sn_lower_qlinear_conv(sn_onnx_draft *draft);

/* lower_einsum.c */
snug_status sn_lower_einsum(sn_onnx_draft *draft);

/* lower_ngrams.c */
snug_status sn_lower_vectorizer(sn_onnx_draft *draft);

/* lower_layers.c */
snug_status sn_lower_rnn(sn_onnx_draft *draft);
snug_status sn_lower_gru(sn_onnx_draft *draft);
snug_status sn_lower_lstm(sn_onnx_draft *draft);
snug_status sn_lower_likelihood_loss(sn_onnx_draft *draft);
snug_status sn_lower_cross_entropy(sn_onnx_draft *draft);
snug_status sn_lower_max_unpool(sn_onnx_draft *draft);
