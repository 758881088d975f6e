/* What an operator is: a signature, a type rule, a shape rule, and a way to get its elements.
 *
 * Operators carry ONNX's names and the meaning of its newest opset; import rewrites older ones.
 * The elements come from exactly one of: SN_OP_RESHAPES, `view`, `express`, `run`, or (for
 * SN_OP_CONTROL, and Dimensions) the planner itself. */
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
    /* Runs an element function for each index below `count`, after all earlier launches. */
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
};

#define SN_INPUT(index) (1u << (index))
#define SN_VARIADIC INT32_MAX

struct sn_op {
    const char *name;
    const char *attributes; /* every name it takes, with its kind: "axis:i pads:I mode:s" */
    int min_inputs;         /* these first ones may not be omitted */
    int max_inputs;
    int max_outputs;
    unsigned flags;
    unsigned host_inputs; /* SN_INPUT bits: the planner supplies these inputs' elements */

    /* Checks the inputs' dtypes and sets the outputs'. NULL: all are input 0's. */
    snug_status (*infer_dtypes)(const sn_infer *infer);
    snug_status (*infer_shapes)(const sn_infer *infer);

    /* For an output that is a window on input 0: sets view->strides, given its dims, and the
     * offset in elements. Only host inputs have data. */
    void (*view)(const sn_call *call, int output, sn_tensor *view, int64_t *offset);

    /* For an elementwise operator: appends its instructions. `inputs` holds a register for each
     * input, or -1 for an omitted one. Sets the register of the result. */
    snug_status (*express)(const sn_node *node, sn_formula *formula, const int *inputs,
                           int *result);

    /* For the rest: launches element functions. `workspace` may be NULL; when it is asked, only
     * host inputs have data. */
    snug_status (*run)(const sn_call *call);
    size_t (*workspace)(const sn_call *call);
};

/* False for NULL. */
static inline bool sn_node_is(const sn_node *node, const char *op_name) {
    return node != NULL && strcmp(node->op->name, op_name) == 0;
}

static inline bool sn_op_reads_on_host(const sn_op *op, int input) {
    return input < 32 && (op->host_inputs & SN_INPUT(input)) != 0;
}

/* Checks a node's counts of inputs and outputs, and its attributes, against its operator. */
SNUG_MUST_CHECK snug_status sn_node_check(const sn_node *node);
