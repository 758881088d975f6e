/* The rewrites of the fusion passes. Each looks back from one node, at which its pattern ends, and
 * leaves the graph alone if it finds nothing. */
#pragma once

#include "ops/elementwise/scalar.h"
#include "passes/edit.h"

/* activations.c */
SNUG_MUST_CHECK snug_status sn_fuse_clip(sn_node *node);
SNUG_MUST_CHECK snug_status sn_fuse_gate(sn_node *node);
SNUG_MUST_CHECK snug_status sn_fuse_hard_sigmoid(sn_node *node);

/* layer_norm.c */
SNUG_MUST_CHECK snug_status sn_fuse_layer_norm(sn_node *node);

/* group_norm.c */
SNUG_MUST_CHECK snug_status sn_fuse_group_norm(sn_node *node);

/* A constant with an element for each channel, among which the parameter's elements are shared out
 * in order. For a parameter that is NULL, each is `fallback`. */
SNUG_MUST_CHECK snug_status sn_channel_vector(sn_graph *graph, const sn_value *parameter,
                                              double fallback, int64_t channels, sn_value **vector);
bool sn_suits_channel_vector(sn_dim channels);

/* attention.c */
SNUG_MUST_CHECK snug_status sn_fuse_attention(sn_node *node);

/* attention_bias.c */
SNUG_MUST_CHECK snug_status sn_sum_position_terms(sn_node *node);
SNUG_MUST_CHECK snug_status sn_split_attention_mask(sn_node *node);

/* deformable_attention.c */
SNUG_MUST_CHECK snug_status sn_fuse_deformable_attention(sn_node *node);

/* attention_operator.c */
SNUG_MUST_CHECK snug_status sn_fuse_attention_operator(sn_node *node);

/* padding.c */
SNUG_MUST_CHECK snug_status sn_fuse_padding(sn_node *node);

/* views.c */
SNUG_MUST_CHECK snug_status sn_split_before_transposing(sn_node *node);

/* channel_shuffle.c */
SNUG_MUST_CHECK snug_status sn_fuse_shuffle(sn_node *node);

/* linear.c */
SNUG_MUST_CHECK snug_status sn_make_linear(sn_node *node);
SNUG_MUST_CHECK snug_status sn_straighten_rows(sn_node *node);
SNUG_MUST_CHECK snug_status sn_fold_input_scale(sn_node *node);

/* parallel_convs.c */
SNUG_MUST_CHECK snug_status sn_merge_parallel_convs(sn_node *node);

/* affine.c */
SNUG_MUST_CHECK snug_status sn_fold_affine(sn_node *node);

/* soft_arg_max.c */
SNUG_MUST_CHECK snug_status sn_fuse_soft_arg_max(sn_node *node);

/* squeeze_excite.c */
SNUG_MUST_CHECK snug_status sn_fuse_squeeze_excite(sn_node *node);

/* depthwise.c */
SNUG_MUST_CHECK snug_status sn_fuse_depthwise_norm(sn_node *node);
SNUG_MUST_CHECK snug_status sn_fuse_expand_depthwise(sn_node *node);

/* scaled_concat.c */
SNUG_MUST_CHECK snug_status sn_fuse_scaled_concat(sn_node *node);

/* summed_layer_norm.c */
SNUG_MUST_CHECK snug_status sn_fuse_summed_norm(sn_node *node);

/* True if a LayerNormalization is over the last axis, with constant weights and one result. */
bool sn_normalizes_last_axis(const sn_node *node);

/* index_arithmetic.c */
SNUG_MUST_CHECK snug_status sn_hoist_lookup(sn_node *node);
SNUG_MUST_CHECK snug_status sn_drop_identity_lookup(sn_node *node);
SNUG_MUST_CHECK snug_status sn_drop_identity_tuples(sn_node *node);
SNUG_MUST_CHECK snug_status sn_drop_true_condition(sn_node *node);
SNUG_MUST_CHECK snug_status sn_shrink_mask(sn_node *node);

/* sibling_linears.c */
SNUG_MUST_CHECK snug_status sn_join_siblings(sn_node *node);

/* skip_convolution.c: this one looks at the whole model. */
SNUG_MUST_CHECK snug_status sn_split_skip_convolution(sn_model *model);

/* epilogue_tail.c */
SNUG_MUST_CHECK snug_status sn_fuse_epilogue_tail(sn_node *node);

/* The Conv or Linear that makes an input of a Pointwise, if its epilogue could go on with that. */
sn_node *sn_layer_before_pointwise(const sn_node *pointwise, int input);

/* epilogue_chain.c */
SNUG_MUST_CHECK snug_status sn_fuse_epilogue_chain(sn_node *node);

/* norm_into_linears.c */
SNUG_MUST_CHECK snug_status sn_fold_norm_into_linears(sn_node *node);

/* upsampled_conv.c */
SNUG_MUST_CHECK snug_status sn_fuse_upsampled_conv(sn_node *node);

/* epilogue.c */
SNUG_MUST_CHECK snug_status sn_fuse_residual(sn_node *node);
SNUG_MUST_CHECK snug_status sn_fuse_activation(sn_node *node);

/* What the node does to its input 0, or no code if an epilogue cannot do that. */
sn_activation sn_activation_of(const sn_node *node);

/* The Conv, ConvTranspose, Linear, or group or instance norm, with no activation yet, whose output
 * reaches `value` through nothing but transposes and reshapes, with a single use at each stage; or
 * NULL. */
sn_node *sn_open_layer_behind(const sn_value *value);
