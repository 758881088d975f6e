/* Short runs of nodes that lowerings share. They fail as the helpers of rewrite.h do. */
#pragma once

#include "onnx/rewrite.h"

/* Adds a node with one output. An input that is NULL is omitted. */
sn_value *sn_draft_node(sn_onnx_draft *draft, const char *op_name, sn_value *const *inputs,
                        int count);

#define SN_APPLY(draft, op_name, ...)                                                              \
    sn_draft_node(draft, op_name, (sn_value *[]){__VA_ARGS__},                                     \
                  (int)(sizeof((sn_value *[]){__VA_ARGS__}) / sizeof(sn_value *)))

/* A node with several outputs, or NULL. */
sn_node *sn_draft_node_with_outputs(sn_onnx_draft *draft, const char *op_name,
                                    sn_value *const *inputs, int count, int output_count);

/* Removes the draft's node in favour of these results, of which the file may ask for fewer. */
SNUG_MUST_CHECK snug_status sn_draft_finish(sn_onnx_draft *draft, sn_value *const *results,
                                            int count);

#define SN_VALUES(...) (sn_value *[]){__VA_ARGS__}, (int)SN_COUNT_OF(((sn_value *[]){__VA_ARGS__}))
#define SN_NUMBERS(...) (int64_t[]){__VA_ARGS__}, SN_COUNT_OF(((int64_t[]){__VA_ARGS__}))

#define SN_FINISH(draft, ...) sn_draft_finish(draft, SN_VALUES(__VA_ARGS__))
#define SN_INTS(draft, ...) sn_draft_ints(draft, SN_NUMBERS(__VA_ARGS__))
#define SN_TRANSPOSE(draft, value, ...) sn_draft_transpose(draft, value, SN_NUMBERS(__VA_ARGS__))

/* To the shape that these lists of sizes give, end to end. A zero means zero. */
#define SN_RESHAPE(draft, value, ...)                                                              \
    sn_draft_reshape(draft, value,                                                                 \
                     sn_draft_with_int(draft, SN_APPLY(draft, "Concat", __VA_ARGS__), "axis", 0))

/* `names` ends with NULL. */
SNUG_MUST_CHECK snug_status sn_draft_require(const sn_onnx_draft *draft, const char *const *names);
#define SN_REQUIRE_ATTRIBUTES(draft, ...)                                                          \
    sn_draft_require(draft, (const char *[]){__VA_ARGS__, NULL})

/* Takes an attribute that must hold `count` sizes. */
SNUG_MUST_CHECK snug_status sn_draft_take_sizes(sn_onnx_draft *draft, const char *name,
                                                size_t count, int64_t *sizes);

/* Both give `value` itself where there is nothing to do: a factor of 1, or no addend. */
sn_value *sn_draft_scaled(sn_onnx_draft *draft, sn_value *value, float factor);
sn_value *sn_draft_plus(sn_onnx_draft *draft, sn_value *value, sn_value *addend);

/* 0, 1, 2, ... up to before `end`, which is a list of one size. */
sn_value *sn_draft_range(sn_onnx_draft *draft, sn_value *end);

sn_value *sn_draft_with_float(sn_onnx_draft *draft, sn_value *value, const char *name, float item);
sn_value *sn_draft_with_string(sn_onnx_draft *draft, sn_value *value, const char *name,
                               const char *text);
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

/* lower.c: the result of a Gemm with the draft's inputs and attributes. */
sn_value *sn_draft_gemm(sn_onnx_draft *draft);

/* lower_random.c */
snug_status sn_lower_random_normal(sn_onnx_draft *draft);
snug_status sn_lower_random_uniform(sn_onnx_draft *draft);

/* lower_quantized.c */
typedef struct sn_quantized {
    sn_value *integers, *scale, *zero_point;
} sn_quantized;

sn_quantized sn_draft_dynamic_quantize(sn_onnx_draft *draft, sn_value *data);

/* Exact, in int32. The zero points may be NULL. */
sn_value *sn_draft_integer_matmul(sn_onnx_draft *draft, sn_value *left, sn_value *left_zero,
                                  sn_value *right, sn_value *right_zero);

/* For a device without INT8 kernels, before any pass has changed the layer on bytes that import
 * made: inserts the same int32 sums in front of it, from operators that have fast kernels. */
SNUG_MUST_CHECK snug_status sn_spell_byte_layer(sn_node *layer, sn_value **sums);

/* For a draft that did not start as QuantizeLinear or DequantizeLinear. */
snug_status sn_lower_quantization_as(sn_onnx_draft *draft, const char *op_name);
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
