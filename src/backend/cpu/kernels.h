/* The CPU's kernel classes, and what they share. */
#pragma once

#include "backend/cpu/copy.h"
#include "backend/cpu/cursor.h"
#include "backend/cpu/device.h"
#include "backend/cpu/threads.h"

/* In order of preference. */
#define SN_CPU_KERNELS(X)                                                                          \
    X(byte_depthwise)                                                                              \
    X(byte_winograd)                                                                               \
    X(byte_gemm)                                                                                   \
    X(byte_pool)                                                                                   \
    X(byte_resize)                                                                                 \
    X(byte_lookup)                                                                                 \
    X(depthwise)                                                                                   \
    X(gemm)                                                                                        \
    X(conv_transpose)                                                                              \
    X(pointwise)                                                                                   \
    X(layer_norm_softmax)                                                                          \
    X(pool)                                                                                        \
    X(group_norm)                                                                                  \
    X(reduce)                                                                                      \
    X(resize)                                                                                      \
    X(attention)                                                                                   \
    X(concat)                                                                                      \
    X(scaled_concat)                                                                               \
    X(pad)                                                                                         \
    X(gather)                                                                                      \
    X(scatter_elements)                                                                            \
    X(scatter)                                                                                     \
    X(top_k)                                                                                       \
    X(nms)                                                                                         \
    X(roi_align)                                                                                   \
    X(max_roi_pool)                                                                                \
    X(grid_sample)                                                                                 \
    X(affine_grid)                                                                                 \
    X(deform_conv)                                                                                 \
    X(arg_max)                                                                                     \
    X(cum_sum)                                                                                     \
    X(reverse_sequence)                                                                            \
    X(one_hot)                                                                                     \
    X(range)                                                                                       \
    X(tensor_scatter)                                                                              \
    X(rotary)                                                                                      \
    X(col2im)                                                                                      \
    X(pool_indices)                                                                                \
    X(mean_variance)                                                                               \
    X(nonzero)                                                                                     \
    X(unique)                                                                                      \
    X(ngrams)                                                                                      \
    X(trilu)                                                                                       \
    X(recurrence)                                                                                  \
    X(fft)                                                                                         \
    X(dnn_layer)                                                                                   \
    X(dnn_matmul)                                                                                  \
    X(dnn_pool)

#define SN_CPU_DECLARE_KERNEL(name) extern const sn_kernel_class sn_cpu_##name;
SN_CPU_KERNELS(SN_CPU_DECLARE_KERNEL)

/* True if output 0, and every input that is not read on the host, holds float32. */
bool sn_cpu_all_float32(const sn_node *node);

/* True if the input is omitted or a constant. */
bool sn_cpu_constant_or_omitted(const sn_node *node, int index);

/* True if no output but the first is used. */
bool sn_cpu_one_result(const sn_node *node);

/* True if the node is a `name` that can copy the elements of its first `inputs` as they are. */
bool sn_cpu_moves_plainly(const sn_node *node, const char *name, int inputs);

/* All of `prepare` for a kernel whose output may take the place of input 0. */
snug_status sn_cpu_prepare_in_place(sn_kernel *kernel, sn_weights *image);

/* Gives the step zeroed state, which sn_cpu_release_step frees. NULL if there is no memory. */
void *sn_cpu_step_state(sn_step *step, size_t size);
void sn_cpu_release_step(sn_step *step);

/* Frees the state of a kernel that owns nothing else. */
void sn_cpu_release_kernel(sn_kernel *kernel);

/* Makes the step's workspace hold `count` items for each of `workers` threads, after what it holds
 * already. Each share starts on a cache line. */
typedef struct sn_share {
    size_t offset;
    size_t pitch;
} sn_share;

SNUG_MUST_CHECK snug_status sn_cpu_add_workspace(sn_step *step, int workers, int64_t count,
                                                 size_t item_size, sn_share *share);

static inline void *sn_cpu_share(const sn_frame *frame, const sn_step *step, sn_share share,
                                 int worker) {
    if (share.pitch == 0) {
        return NULL;
    }
    return (char *)sn_workspace(frame, step) + share.offset + (size_t)worker * share.pitch;
}

/* The context of a parallel loop within a launch. */
typedef struct sn_cpu_job {
    const sn_step *step;
    const sn_frame *frame;
} sn_cpu_job;

static inline const sn_routines *sn_cpu_routines(const sn_step *step) {
    return sn_cpu(step->kernel->device)->routines;
}

/* Sends a step to the operator's reference kernels. */
#define sn_cpu_decline(reason) sn_fail(SNUG_UNSUPPORTED, "the CPU kernel does not take " reason)
