/* The CPU's kernel classes, and what they share. */
#pragma once

#include "backend/cpu/cursor.h"
#include "backend/cpu/device.h"
#include "backend/cpu/threads.h"

/* In order of preference. */
#define SN_CPU_KERNELS(X)                                                                          \
    X(dnn_layer)                                                                                   \
    X(dnn_matmul)                                                                                  \
    X(dnn_pool)

#define SN_CPU_DECLARE_KERNEL(name) extern const sn_kernel_class sn_cpu_##name;
SN_CPU_KERNELS(SN_CPU_DECLARE_KERNEL)

/* True if output 0, and every input that is not read on the host, holds float32. */
bool sn_cpu_all_float32(const sn_node *node);

/* True if the input is omitted or a constant. */
bool sn_cpu_constant_or_omitted(const sn_node *node, int index);

/* Gives the step zeroed state, which sn_cpu_release_step frees. NULL if there is no memory. */
void *sn_cpu_step_state(sn_step *step, size_t size);
void sn_cpu_release_step(sn_step *step);

/* Sends a step to the operator's element functions. */
#define sn_cpu_decline(reason) sn_fail(SNUG_UNSUPPORTED, "the CPU kernel does not take " reason)
