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

void *sn_cpu_step_state(sn_step *step, size_t size) {
    step->state = sn_alloc(1, size);
    return step->state;
}

void sn_cpu_release_step(sn_step *step) {
    sn_free(step->state);
}
