/* The trait functions that many operators share, and questions that traits answer about a node. */
#pragma once

#include "ir/op.h"

/* Row rules. */

/* Each element reads the same position of inputs that broadcast by NumPy's rule. */
int sn_rows_broadcast(const sn_node *node, int axis, int input);

/* Axis 0 of input 0 counts samples that are worked on one by one; the other inputs serve all. */
int sn_rows_per_sample(const sn_node *node, int axis, int input);

/* Axis 0 of every input counts samples that are worked on one by one. */
int sn_rows_all_per_sample(const sn_node *node, int axis, int input);

/* For an operator that works along `worked_axis` of input 0 and keeps its other axes in place. */
int sn_rows_beside(int worked_axis, int axis, int input);

/* For `rereads`, where values or attributes decide the work, or it grows exponentially. */
double sn_rereads_unbounded(const sn_node *node);

/* True if running the node may raise an sn_fault, so that a run has to fetch the fault word. */
bool sn_node_can_fault(const sn_node *node);
