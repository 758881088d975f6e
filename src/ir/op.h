/* What an operator is: a signature, type and shape rules, traits, and a way to get its elements.
 *
 * Operators carry ONNX's names and the meaning of its newest opset; import rewrites older ones.
 * The elements come from exactly one of: SN_OP_RESHAPES, `view`, `emit`, `run`, or (for
 * SN_OP_CONTROL, and Dimensions) the planner itself. The traits tell the passes and the runtime
 * all that they need, so only a pattern that matches one operator ever tests for its name. */
#pragma once

#include <string.h>

#include "ir/graph.h"

/* What is known of a tensor when a shape rule runs. An omitted input has no dtype. */
typedef struct sn_fact {
    sn_type type;
    const void *data;      /* row-major elements on the host, or NULL */
    const sn_dim *symbols; /* else, while compiling, perhaps the elements as dimensions */
} sn_fact;

/* A shape rule runs twice. While compiling, dimensions may be symbols and host inputs may lack
 * data; a rule that cannot tell the rank leaves it unknown and succeeds. While planning, `dims`
 * is NULL, every dimension is a number and every host input has data; the rule must then reject
 * all that would make a kernel read or write out of bounds. It never sees an unknown input rank.
 * Its message need not name the node. */
typedef struct sn_infer {
    const sn_node *node;
    sn_dims *dims;
    const sn_fact *inputs; /* node->input_count */
    sn_type *outputs;      /* node->output_count; dtypes are set, ranks start unknown */
} sn_infer;

/* One execution of a node, on any device. Inputs and outputs have any strides, but an output's
 * elements never overlap. Real inputs may differ in dtype from each other and from the output:
 * weights keep fp32 beside fp16 activations. Inputs may be empty; some output is not. */
typedef struct sn_call {
    const sn_node *node;
    const sn_tensor *inputs;  /* device memory, but host memory for the op's host inputs */
    const sn_tensor *outputs; /* an output with no uses may be absent, except the first */
    void *workspace;
    int32_t *fault;
    /* Runs a reference kernel for each index below `count`, after all earlier launches. */
    snug_status (*launch)(const struct sn_call *call, int element, const void *arguments,
                          size_t size, int64_t count);
    const void *launcher;
} sn_call;

typedef struct sn_formula sn_formula;

enum {
    SN_OP_RESHAPES = 1 << 0,   /* the output is input 0's elements, in order, in another shape */
    SN_OP_MOVES = 1 << 1,      /* outputs copy elements of the inputs that have their dtype */
    SN_OP_SHAPE_ONLY = 1 << 2, /* reads input 0's shape, never its elements */
    SN_OP_INTERNAL = 1 << 3,   /* made by import or passes; a file cannot name it */
    SN_OP_CONTROL = 1 << 4,    /* has subgraphs or handles sequences */
    SN_OP_CAN_FAULT = 1 << 5,  /* its kernels check indices, and may write to `fault` */
    SN_OP_MOVES_DIMS = 1 << 6, /* shape arithmetic is followed through it while compiling */
    SN_OP_CUSTOM = 1 << 7,     /* a user's library runs it, so it cannot join a graph of Snug's */
};

/* How an operator's results behave in 16 bits. passes/mixed_precision.c draws the conclusions. */
typedef enum sn_precision_class {
    SN_PRECISION_NEUTRAL = 0, /* about as large as its inputs; for `emit`, as the formula shows */
    SN_PRECISION_LAYER,       /* weighs input 0 by input 1, and adds any later inputs */
    SN_PRECISION_GEMM,        /* the same, summing along input 0's last axis */
    SN_PRECISION_ATTENTION,   /* a layer that gives a weighted mean of input 2 */
    SN_PRECISION_NORM,        /* small, however large its input */
    SN_PRECISION_UNIT,        /* the same, and its rows have a length of at most 1 */
    SN_PRECISION_SUM,         /* grows with the number of elements that it takes in */
    SN_PRECISION_BITS,        /* depends on the bits of the declared types, so keeps them */
} sn_precision_class;

/* The layout in which an operator's fast kernels like their activations. */
typedef enum sn_layout_preference {
    SN_PREFERS_NOTHING = 0,
    SN_PREFERS_CHANNELS_LAST,
    SN_PREFERS_ROW_MAJOR,
    SN_PREFERS_OUTPUT_LAYOUT,
} sn_layout_preference;

/* A row rule says what the slices of a node's outputs along `axis` read of one input. It returns
 * an axis of that input if slice i reads only slice i along it (or the only slice, where that axis
 * has size 1), and otherwise one of the values below. Unless it returns SN_ROWS_MIXED for some
 * input, it also promises that every slice is the same function of what it reads. It may assume
 * known ranks, and that the axis which it returns has size 1 or the size of `axis`. */
typedef int (*sn_row_rule)(const sn_node *node, int axis, int input);

enum {
    SN_ROWS_MIXED = -1,  /* nothing is promised */
    SN_ROWS_SHARED = -2, /* every slice may read the whole input */
    SN_ROWS_SHAPE = -3,  /* the input decides the output's shape, and has no other effect */
};

/* Which part of its inputs a part of an output reads, for tiling a picture: ops/region.h. */
typedef struct sn_region_rule sn_region_rule;

#define SN_INPUT(index) (1u << (index))
#define SN_VARIADIC INT32_MAX

struct sn_op {
    const char *name;       /* unique, across domains too */
    const char *domain;     /* NULL for ONNX's own */
    const char *attributes; /* every name it takes, with its kind: "axis:i pads:I mode:s" */
    int min_inputs;         /* these first ones may not be omitted */
    int max_inputs;
    int max_outputs;
    unsigned flags;
    unsigned host_inputs; /* SN_INPUT bits: the planner supplies these inputs' elements */

    /* Traits. Each has a default that suits most operators. */
    sn_precision_class precision;
    unsigned position_inputs; /* SN_INPUT bits: coordinates, which 16 bits would blur */
    unsigned mask_inputs;     /* SN_INPUT bits: terms that are read in any real type */
    sn_layout_preference layout;
    sn_row_rule rows;             /* NULL: a batch is never split across this operator */
    const sn_region_rule *region; /* NULL: `rows` says whether a picture can be tiled */

    /* How often `run` may read one input element for one output element, which bounds the time of
     * constant folding. NULL: once. */
    double (*rereads)(const sn_node *node);

    /* Checks the inputs' dtypes and sets the outputs'. NULL: all are input 0's. */
    snug_status (*infer_dtypes)(const sn_infer *infer);
    snug_status (*infer_shapes)(const sn_infer *infer);

    /* For an output that is a window on input 0: sets view->strides, given its dims, and the
     * offset in elements. Only host inputs have data. */
    void (*view)(const sn_call *call, int output, sn_tensor *view, int64_t *offset);

    /* For an elementwise operator: appends its instructions. `inputs` holds a register for each
     * input, or -1 for an omitted one. Sets the register of the result. */
    snug_status (*emit)(const sn_node *node, sn_formula *formula, const int *inputs, int *result);

    /* For the rest: launches reference kernels. `workspace` may be NULL; when it is asked, only
     * host inputs have data. */
    snug_status (*run)(const sn_call *call);
    size_t (*workspace)(const sn_call *call);
};

/* False for NULL. */
static inline bool sn_node_is(const sn_node *node, const char *op_name) {
    return node != NULL && node->op->name[0] == op_name[0] && strcmp(node->op->name, op_name) == 0;
}

/* `inputs` holds SN_INPUT bits. */
static inline bool sn_inputs_include(unsigned inputs, int input) {
    return input < 32 && (inputs & SN_INPUT(input)) != 0;
}

static inline bool sn_op_reads_on_host(const sn_op *op, int input) {
    return sn_inputs_include(op->host_inputs, input);
}

static inline bool sn_op_is_layer(const sn_op *op) {
    return op->precision == SN_PRECISION_LAYER || op->precision == SN_PRECISION_GEMM ||
           op->precision == SN_PRECISION_ATTENTION;
}

/* Checks a node's counts of inputs and outputs, and its attributes, against its operator. */
SNUG_MUST_CHECK snug_status sn_node_check(const sn_node *node);
