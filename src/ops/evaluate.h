/* The reference: any operator, on the host, by its reference kernels. Constant folding and the
 * planner's shape arithmetic use it, and fast kernels must agree with it. */
#pragma once

#include "ir/op.h"

/* Runs a reference kernel for the indices in [begin, end). */
void sn_element_run(int element, const void *arguments, int64_t begin, int64_t end);

/* Runs a node that has `run` or `emit`, through call->launch. */
SNUG_MUST_CHECK snug_status sn_call_execute(const sn_call *call);

/* Computes a node's outputs. Every input has a known type and data (but see SN_OP_SHAPE_ONLY).
 * `outputs` has the types that sn_infer_node gave, and `results` row-major memory for each. */
SNUG_MUST_CHECK snug_status sn_evaluate(const sn_node *node, const sn_fact *inputs,
                                        const sn_type *outputs, void *const *results);

/* Copies between host tensors of one shape, converting the dtype if they differ. */
void sn_host_copy(const sn_tensor *to, const sn_tensor *from);

/* SNUG_OK for SN_FAULT_NONE, else the error that a user should see. It names the nodes of `model`,
 * which may be NULL, that can raise this fault. */
SNUG_MUST_CHECK snug_status sn_fault_status(int32_t fault, const sn_model *model);
