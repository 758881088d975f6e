/* The operators of attention and of its caches. */
#include "ops/registry.h"

extern const sn_op sn_attention_op;
extern const sn_op sn_causal_conv_op;
extern const sn_op sn_linear_attention_op;
extern const sn_op sn_rotary_embedding_op;
extern const sn_op sn_tensor_scatter_op;

const sn_op *const sn_attention_ops[] = {
    &sn_attention_op,        &sn_causal_conv_op,    &sn_linear_attention_op,
    &sn_rotary_embedding_op, &sn_tensor_scatter_op, NULL,
};
