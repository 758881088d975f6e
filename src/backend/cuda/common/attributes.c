/* Keeps a kernel's copy of its node's attributes. */
#include "backend/cuda/common/attributes.h"

#include <string.h>

#include "backend/cuda/gemm/separate_chain.h"
#include "ops/conv/geometry.h"
#include "ops/elementwise/pointwise.h"
#include "ops/fused/fused.h"

typedef struct kept_attributes {
    sn_activation activation;
    sn_activation inner_activation;
    sn_residual_use residual_use;
    sn_chain chain;
    sn_separate_chain *separate_chain;
    sn_layer_norm_use norm;
    sn_window window; /* of rank 0 if there is none, or if it depends on the input's size */
} kept_attributes;

static bool is_pool(const sn_node *node) {
    return node->input_count == 1;
}

/* Automatic padding, and the overhang that ceil_mode allows, depend on the input's size. */
static bool has_fixed_window(const sn_node *node) {
    bool has_window =
        node->op->attributes != NULL && strstr(node->op->attributes, SN_WINDOW_ATTRIBUTES) != NULL;
    return has_window && !sn_node_is(node, "ConvTranspose") && node->inputs[0]->type.rank >= 3 &&
           (is_pool(node) || node->inputs[1]->is_constant) &&
           sn_node_int(node, "ceil_mode", 0) == 0 &&
           strncmp(sn_node_string(node, "auto_pad", ""), "SAME", strlen("SAME")) != 0;
}

static sn_window fixed_window(const sn_node *node) {
    sn_tensor input = {.rank = node->inputs[0]->type.rank};
    for (int axis = 0; axis < input.rank; axis++) {
        input.dims[axis] = INT32_MAX; /* any size would do that the window fits in */
    }
    if (is_pool(node)) {
        return sn_node_window(node, &input, NULL);
    }
    const sn_tensor weights = sn_tensor_dense(&node->inputs[1]->type, SN_LAYOUT_ROW_MAJOR, NULL);
    return sn_node_window(node, &input, &weights);
}

snug_status sn_cuda_keep_attributes(sn_kernel *kernel) {
    kept_attributes *kept = kernel->attributes = sn_alloc(1, sizeof *kept);
    if (kept == NULL) {
        return sn_fail_host_memory();
    }
    kept->activation = sn_node_activation(kernel->node);
    kept->inner_activation = sn_node_inner_activation(kernel->node);
    kept->residual_use = sn_node_residual_use(kernel->node);
    kept->chain = sn_node_chain(kernel->node);
    kept->norm = sn_node_layer_norm_use(kernel->node);
    if (has_fixed_window(kernel->node)) {
        kept->window = fixed_window(kernel->node);
    }
    return sn_separate_chain_create(kernel, &kept->separate_chain);
}

const sn_separate_chain *sn_cuda_separate_chain(const sn_kernel *kernel) {
    const kept_attributes *kept = kernel->attributes;
    return kept != NULL ? kept->separate_chain : NULL;
}

void sn_cuda_release_attributes(sn_kernel *kernel) {
    const kept_attributes *kept = kernel->attributes;
    if (kept != NULL && kept->separate_chain != NULL) {
        sn_cuda_scope scope = sn_cuda_enter(kernel->device);
        sn_separate_chain_release(kept->separate_chain);
        sn_cuda_leave(scope);
    }
    sn_free(kernel->attributes);
    kernel->attributes = NULL;
}

static const kept_attributes *kept_for(const sn_step *step) {
    return step->kernel->attributes;
}

sn_activation sn_cuda_activation(const sn_step *step) {
    return kept_for(step)->activation;
}

sn_activation sn_cuda_inner_activation(const sn_step *step) {
    return kept_for(step)->inner_activation;
}

sn_residual_use sn_cuda_residual_use(const sn_step *step) {
    return kept_for(step)->residual_use;
}

const sn_chain *sn_cuda_chain(const sn_step *step) {
    return &kept_for(step)->chain;
}

sn_layer_norm_use sn_cuda_layer_norm_use(const sn_step *step) {
    return kept_for(step)->norm;
}

sn_window sn_cuda_step_window(const sn_step *step) {
    if (kept_for(step)->window.rank > 0) {
        return kept_for(step)->window;
    }
    return sn_node_window(step->node, &step->inputs[0].tensor,
                          is_pool(step->node) ? NULL : &step->inputs[1].tensor);
}
