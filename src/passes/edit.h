/* What every pass needs to rewrite a graph and keep its types true. */
#pragma once

#include "ir/op.h"

/* Sets the types and symbols of a node's outputs from its inputs. Call it after a change to a
 * node's inputs or attributes that may change them. A refusal is SNUG_INVALID_MODEL. */
SNUG_MUST_CHECK snug_status sn_node_infer(sn_node *node);

/* Inserts a node with one output just before `before`, and names it after that. The caller sets
 * its attributes, then calls sn_node_infer or sn_node_supersede. */
SNUG_MUST_CHECK snug_status sn_insert_node(sn_node *before, const char *op_name,
                                           sn_value *const *inputs, int input_count,
                                           sn_node **node);

/* The same for an operator that needs no attributes: inserts, infers, and gives the output. */
SNUG_MUST_CHECK snug_status sn_insert_value(sn_node *before, const char *op_name,
                                            sn_value *const *inputs, int input_count,
                                            sn_value **value);

/* Gives the output of the new `node` the type, name and uses of `old`, which it equals, and
 * removes what that leaves dead. */
SNUG_MUST_CHECK snug_status sn_node_supersede(sn_node *node, sn_value *old);

/* Redirects the uses of `old` to an equal value, and removes what that leaves dead. */
SNUG_MUST_CHECK snug_status sn_value_forward(sn_value *old, sn_value *value);

/* Removes the node if none of its outputs is used, then its producers likewise, and frees the
 * data of constants that lose their last use. Accepts NULL. */
void sn_remove_if_dead(sn_node *node);

/* The same for every node of the model. */
void sn_remove_dead(sn_model *model);

/* Sets an input in place of a constant, whose data is freed if that was its last use. */
SNUG_MUST_CHECK snug_status sn_node_replace_constant(sn_node *node, int index, sn_value *value);

/* True if `value`, which may be NULL, is a constant with one element, of any rank. */
bool sn_value_scalar(const sn_value *value, double *number);

/* A constant's elements as a row-major host tensor, for sn_load_real and the like. */
sn_tensor sn_constant_tensor(const sn_value *value);

/* For a BatchNormalization with constant statistics: its output is input * scale + shift. */
void sn_batch_norm_line(const sn_node *norm, int64_t channel, double *scale, double *shift);

/* Visits the main graph and every branch that is still in use, each before those within it.
 * Stops at the first failure. */
typedef snug_status (*sn_graph_visitor)(sn_graph *graph, void *user);
SNUG_MUST_CHECK snug_status sn_visit_graphs(sn_model *model, sn_graph_visitor visitor, void *user);

/* Visits the nodes of those graphs in order. The visitor may remove any node and insert others. */
typedef snug_status (*sn_node_visitor)(sn_node *node, void *user);
SNUG_MUST_CHECK snug_status sn_visit_nodes(sn_model *model, sn_node_visitor visitor, void *user);
