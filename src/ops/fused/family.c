/* The fused operators, and their inner activation. */
#include "ops/conv/stem.h"
#include "ops/fused/fused.h"
#include "ops/registry.h"

sn_activation sn_node_inner_activation(const sn_node *node) {
    int64_t code = sn_node_int(node, "inner", SN_CODE_NONE);
    return (sn_activation){
        .code = code > SN_CODE_NONE && code < SN_CODE_COUNT ? (sn_code)code : SN_CODE_NONE,
        .b = sn_node_float(node, "inner_b", 0),
        .c = sn_node_float(node, "inner_c", 0),
    };
}

snug_status sn_node_set_inner_activation(sn_node *node, sn_activation activation) {
    SN_TRY(sn_node_set_int(node, "inner", activation.code));
    SN_TRY(sn_node_set_float(node, "inner_b", activation.b));
    return sn_node_set_float(node, "inner_c", activation.c);
}

const sn_op *const sn_fused_ops[] = {&sn_expanded_depthwise_op, &sn_normalized_depthwise_op,
                                     &sn_scaled_concat_op,      &sn_soft_arg_max_op,
                                     &sn_squeeze_excite_op,     &sn_stem_op,
                                     &sn_summed_layer_norm_op,  NULL};
