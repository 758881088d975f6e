/* The order in which the rewrites run. */
#include "passes/fuse/fuse.h"

#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

typedef snug_status (*rule)(sn_node *node);

/* `user` is a list of rules that ends with NULL. */
static snug_status apply_rules(sn_node *node, void *user) {
    for (const rule *next = user; *next != NULL && !node->removed; next++) {
        if (node->output_count > 0 && sn_fusable(node->outputs[0])) {
            SN_TRY((*next)(node));
        }
    }
    return SNUG_OK;
}

/* These apply to any dtype. */
static snug_status simplify_positions(sn_node *node, void *user) {
    (void)user;
    static const rule rules[] = {sn_hoist_lookup, sn_drop_identity_lookup, sn_drop_identity_tuples,
                                 sn_drop_true_condition, sn_shrink_mask};
    for (size_t i = 0; i < SN_COUNT_OF(rules) && !node->removed; i++) {
        if (node->output_count == 1 && node->outputs[0]->type.rank != SN_UNKNOWN_RANK) {
            SN_TRY(rules[i](node));
        }
    }
    return SNUG_OK;
}

#define SWEEP(model, ...) sn_visit_nodes(model, apply_rules, (rule[]){__VA_ARGS__, NULL})

snug_status sn_fuse_patterns(sn_model *model) {
    SN_TRY(SWEEP(model, sn_fuse_clip, sn_fuse_gate, sn_fuse_hard_sigmoid, sn_fuse_layer_norm,
                 sn_fuse_group_norm, sn_fuse_padding, sn_fuse_shuffle, sn_split_before_transposing,
                 sn_sum_position_terms));
    SN_TRY(SWEEP(model, sn_fuse_attention_operator, sn_fuse_attention));
    SN_TRY(SWEEP(model, sn_split_attention_mask));
    SN_TRY(sn_visit_nodes(model, simplify_positions, NULL));
    sn_remove_dead(model);
    return SNUG_OK;
}

snug_status sn_fuse_layers(sn_model *model) {
    SN_TRY(SWEEP(model, sn_make_linear, sn_fold_affine, sn_straighten_rows, sn_merge_parallel_convs,
                 sn_fuse_residual, sn_fuse_activation));
    SN_TRY(SWEEP(model, sn_fold_input_scale));
    sn_remove_dead(model);
    return SNUG_OK;
}

snug_status sn_fuse_across_layers(sn_model *model, const sn_pass_options *options) {
    if (options->saves_launches) {
        SN_TRY(SWEEP(model, sn_fuse_squeeze_excite, sn_fuse_deformable_attention,
                     sn_fuse_soft_arg_max, sn_join_siblings, sn_fuse_scaled_concat,
                     sn_fuse_activation));
    } else {
        SN_TRY(SWEEP(model, sn_fuse_scaled_concat, sn_fuse_activation));
    }
    sn_remove_dead(model);
    return sn_split_skip_convolution(model);
}

snug_status sn_fuse_narrow_layers(sn_model *model, const sn_pass_options *options) {
    if (!options->saves_launches) {
        return SNUG_OK;
    }
    SN_TRY(SWEEP(model, sn_fuse_expand_depthwise, sn_fuse_depthwise_norm));
    SN_TRY(SWEEP(model, sn_fuse_epilogue_tail, sn_fuse_summed_norm));
    SN_TRY(SWEEP(model, sn_fold_norm_into_linears));
    sn_remove_dead(model);
    return SWEEP(model, sn_fuse_epilogue_chain, sn_fuse_upsampled_conv);
}
