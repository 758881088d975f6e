/* The CPU's table of kernels. */
#include "backend/cpu/kernels.h"

#define KERNEL_ADDRESS(name) &sn_cpu_##name,
const sn_kernel_class *const sn_cpu_kernels[] = {SN_CPU_KERNELS(KERNEL_ADDRESS) NULL};

bool sn_cpu_all_float32(const sn_node *node) {
    for (int index = 0; index < node->input_count; index++) {
        const sn_value *input = node->inputs[index];
        if (input != NULL && !sn_op_reads_on_host(node->op, index) &&
            input->type.dtype != SNUG_FLOAT32) {
            return false;
        }
    }
    return node->outputs[0]->type.dtype == SNUG_FLOAT32;
}

bool sn_cpu_constant_or_omitted(const sn_node *node, int index) {
    const sn_value *input = sn_node_input(node, index);
    return input == NULL || input->is_constant;
}

bool sn_cpu_moves_plainly(const sn_node *node, const char *name, int inputs) {
    bool plain = sn_node_is(node, name);
    for (int index = 0; index < inputs && plain; index++) {
        const sn_value *input = sn_node_input(node, index);
        plain = input == NULL || sn_op_reads_on_host(node->op, index) ||
                input->type.dtype == node->outputs[0]->type.dtype;
    }
    return plain;
}

bool sn_cpu_one_result(const sn_node *node) {
    for (int index = 1; index < node->output_count; index++) {
        if (sn_value_used(node->outputs[index])) {
            return false;
        }
    }
    return true;
}

snug_status sn_cpu_prepare_in_place(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    kernel->overwritable = SN_INPUT(0);
    return SNUG_OK;
}

void *sn_cpu_step_state(sn_step *step, size_t size) {
    step->state = sn_alloc(1, size);
    return step->state;
}

void sn_cpu_release_step(sn_step *step) {
    sn_free(step->state);
}

snug_status sn_cpu_add_workspace(sn_step *step, int workers, int64_t count, size_t item_size,
                                 sn_share *share) {
    size_t size = 0;
    if (!sn_mul_size((size_t)count, item_size, &size) || size > SN_MAX_BYTES / (size_t)workers) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "the kernel's workspace would be too large");
    }
    *share = (sn_share){step->workspace_size, sn_round_up(size, 64)};
    step->workspace_size += share->pitch * (size_t)workers;
    return SNUG_OK;
}

void sn_cpu_release_kernel(sn_kernel *kernel) {
    sn_free(kernel->state);
}
