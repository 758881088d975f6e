/* The interface between the core and a back end's optimised kernels.
 *
 * A kernel class implements an operator. When a model is compiled, each node gets a kernel from the
 * first class that accepts it (`prepare`). For each set of shapes the planner makes that a step
 * (`arrange`, then `plan`), and each request launches the step (`launch`). */
#pragma once

#include "ir/op.h"

typedef struct sn_device sn_device;
typedef struct sn_kernel sn_kernel;
typedef struct sn_step sn_step;

/* A plan holds no addresses, only offsets within spaces whose bases each request supplies. The
 * caller's tensors, called ports, are a space each: first the inputs, then the outputs. */
enum {
    SN_SPACE_HOST = -1, /* a host input: tensor.data is the elements */
    SN_SPACE_WEIGHTS = 0,
    SN_SPACE_SCRATCH = 1,
    SN_SPACE_FIRST_PORT = 2,
};

/* In bytes, of workspaces and of the buffers in the weights and in scratch. */
#define SN_BUFFER_ALIGNMENT 256

/* A caller's tensor is used in place only if it is aligned to this many bytes. */
#define SN_PORT_ALIGNMENT 16

/* A tensor in a plan: it has dims and strides, but an address only within a frame. */
typedef struct sn_operand {
    sn_tensor tensor;
    int32_t space;
    int32_t alignment; /* of its first element, in bytes: a power of two up to 256 */
    size_t offset;     /* in bytes; not yet final in `arrange` and `plan` */
} sn_operand;

/* What turns a plan into one request's launches: the stream, and the spaces' addresses. */
typedef struct sn_frame {
    sn_device *device;
    snug_stream stream;
    char *const *bases;   /* an address per space */
    int32_t *fault;       /* an sn_fault that kernels may write */
    const sn_step *steps; /* of the plan, so that one may look at those after it; may be none */
    size_t step_count;
} sn_frame;

/* A node's work at one set of shapes, usually one launch. A step does not change once it is
 * planned, and several requests may run it at once. */
struct sn_step {
    const sn_kernel *kernel;
    const sn_node *node;
    sn_operand *inputs; /* as sn_call's: omitted inputs and unused later outputs have no dtype */
    sn_operand *outputs;
    int input_count;
    int output_count;
    int overwritten_input; /* the input whose memory output 0 takes over, or -1 */
    bool calls_library;    /* set by `plan`: its launches cannot join a graph */
    size_t workspace_size;
    size_t workspace_offset; /* in scratch */
    const char *variant;     /* for reports: what `plan` chose; lives as long as the step */
    void *state;
};

/* How a constant input is to lie in the weights. Zero keeps its dtype, row-major. */
typedef struct sn_packing {
    snug_dtype dtype;
    sn_layout layout;
    bool is_private; /* the kernel packed it itself, or needs no copy; its operand has only dims */
} sn_packing;

#define SN_PACKED_INPUTS 8

struct sn_kernel {
    const struct sn_kernel_class *kind;
    sn_device *device;
    const sn_node *node;
    snug_precision precision; /* never DEFAULT; TF32 lets float32 products use tensor cores */
    size_t weights_end;       /* all that `prepare` added to the weights lies before this offset */
    bool is_deterministic;    /* from after `prepare`: plans depend on nothing that was timed */
    /* `prepare` sets the rest. */
    void
        *attributes; /* the node's, where the back end keeps them in a form that is quick to read */
    sn_packing packing[SN_PACKED_INPUTS]; /* for those of the first inputs that are constants */
    unsigned overwritable; /* SN_INPUT bits: output 0 may take over an input that lies just as it */
    bool strided_output;   /* output 0 may have gaps between rows: a slice of a concatenation */

    /* Nodes whose kernels have no state are planned once if they have equal attributes and their
     * operands lie alike. Their steps then share one state, which is released once. */
    void *state;
};

/* The engine's weight image while it is being built. */
typedef struct sn_weights {
    /* Adds `size` zero bytes. `memory` is where to write them, valid until the next call. The
     * runtime moves them later and then rewrites `*offset`, which must lie in the kernel's state.
     * So each addition is found by its own offset alone. */
    snug_status (*add)(struct sn_weights *weights, size_t size, size_t *offset, void **memory);
} sn_weights;

typedef struct sn_kernel_class {
    const char *name;

    /* Judges by operator, attributes, dtypes, ranks (perhaps unknown) and constants. */
    bool (*accepts)(const sn_device *device, const sn_node *node);

    /* May be NULL. The data of constants is gone afterwards, except that of host inputs.
     * Of a large constant whose packing it changes, it may read the data only if that is private.
     * `release` is called even if this fails. */
    snug_status (*prepare)(sn_kernel *kernel, sn_weights *weights);
    void (*release)(sn_kernel *kernel);

    /* May be NULL. Sees the inputs' dims and strides, and the outputs' dims. Asks for a dense
     * layout, aligned to 16 bytes, where it needs one, and the planner copies inputs that differ.
     * An output left at SN_LAYOUT_ANY is dense in an order of the planner's choosing. */
    void (*arrange)(const sn_step *step, sn_layout *inputs, sn_layout *outputs);

    /* May be NULL. Sets the step's workspace size, variant and state. No tensor is empty. Touches
     * no device memory. With SNUG_UNSUPPORTED, the step falls back on the operator's reference
     * kernel, provided that no input is private. `release_step` is called even on failure. */
    snug_status (*plan)(sn_step *step);
    void (*release_step)(sn_step *step);

    /* If not 0, `plan` finds this many zero bytes at step->state, which last as long as the step.
     */
    size_t step_state_size;

    /* Queues the work. It must not allocate or wait, so that it can be part of a CUDA graph. */
    snug_status (*launch)(const sn_step *step, const sn_frame *frame);

    /* May be NULL. Times the candidates for this step, on a frame whose scratch holds nothing of
     * value, and records the best with the device, where later calls of `plan` find it. */
    snug_status (*tune)(const sn_step *step, const sn_frame *frame, void *workspace,
                        size_t workspace_size);

    /* May be NULL. Does now whatever would hold up running requests if the first `tune` did it.
     * A failure is left for `tune` to meet. */
    void (*ready_tuning)(const sn_kernel *kernel);
} sn_kernel_class;

static inline bool sn_step_has_input(const sn_step *step, int index) {
    return index < step->input_count && step->inputs[index].tensor.dtype != SNUG_DTYPE_NONE;
}

/* The end of an operand's bytes within its space. */
static inline size_t sn_operand_end(const sn_operand *operand) {
    const sn_tensor *tensor = &operand->tensor;
    if (tensor->dtype == SNUG_DTYPE_NONE || sn_tensor_count(tensor) == 0) {
        return 0;
    }
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        last += SN_MAX(tensor->strides[axis], 0) * (tensor->dims[axis] - 1);
    }
    return operand->offset + (size_t)(last + 1) * snug_dtype_size(tensor->dtype);
}

static inline void *sn_address(const sn_frame *frame, const sn_operand *operand) {
    if (operand->space == SN_SPACE_HOST) {
        return operand->tensor.data;
    }
    return frame->bases[operand->space] + operand->offset;
}

/* NULL if the input is omitted. */
static inline void *sn_input_address(const sn_frame *frame, const sn_step *step, int index) {
    return sn_step_has_input(step, index) ? sn_address(frame, &step->inputs[index]) : NULL;
}

static inline sn_tensor sn_bind(const sn_frame *frame, const sn_operand *operand) {
    sn_tensor tensor = operand->tensor;
    tensor.data = sn_address(frame, operand);
    return tensor;
}

static inline void *sn_workspace(const sn_frame *frame, const sn_step *step) {
    return frame->bases[SN_SPACE_SCRATCH] + step->workspace_offset;
}
