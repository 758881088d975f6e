/* The attributes that kernels read at every plan and launch. Finding them in the node by name would
 * cost as much as the rest of planning a step, so each kernel keeps a copy. */
#pragma once

#include "backend/kernel.h"
#include "ops/conv/epilogue.h"
#include "ops/conv/window.h"
#include "ops/elementwise/scalar.h"

/* Called for every kernel of the back end, before its class's `prepare` and after its `release`. */
SNUG_MUST_CHECK snug_status sn_cuda_keep_attributes(sn_kernel *kernel);
void sn_cuda_release_attributes(sn_kernel *kernel);

/* As sn_node_activation and sn_node_inner_activation. */
sn_activation sn_cuda_activation(const sn_step *step);
sn_activation sn_cuda_inner_activation(const sn_step *step);
sn_residual_use sn_cuda_residual_use(const sn_step *step);
const sn_chain *sn_cuda_chain(const sn_step *step);
sn_layer_norm_use sn_cuda_layer_norm_use(const sn_step *step);

/* NULL unless the kernel's node has a chain. */
const struct sn_separate_chain *sn_cuda_separate_chain(const sn_kernel *kernel);

/* As sn_node_window on input 0, with input 1 as the weights unless the step is a pool. */
sn_window sn_cuda_step_window(const sn_step *step);
