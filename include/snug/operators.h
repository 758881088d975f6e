/* What a library of custom operators implements. snug_operators_load loads such a library, which
 * need not link against Snug.
 *
 * An operator is a pure function of its inputs and attributes: Snug may merge equal nodes, drop
 * unused ones, and call any of the functions below from several threads at once. Those that return
 * text return NULL for success, or else a message that outlives the call, such as a literal. */
#ifndef SNUG_OPERATORS_H
#define SNUG_OPERATORS_H

#include <snug/snug.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this interface. Snug loads libraries of its own version and of earlier ones. */
#define SNUG_OPERATOR_INTERFACE 1

/* The most inputs, outputs or attributes of one operator. */
#define SNUG_OPERATOR_LIMIT 32

typedef enum snug_attribute_kind {
    SNUG_ATTRIBUTE_INT = 0,    /* one int64_t */
    SNUG_ATTRIBUTE_INTS = 1,   /* any number of them */
    SNUG_ATTRIBUTE_FLOAT = 2,  /* one float */
    SNUG_ATTRIBUTE_FLOATS = 3, /* any number of them */
    SNUG_ATTRIBUTE_STRING = 4, /* characters, and then a zero that is not counted */
} snug_attribute_kind;

typedef struct snug_attribute_rule {
    const char *name;
    snug_attribute_kind kind;
} snug_attribute_rule;

typedef struct snug_attribute {
    const void *items; /* NULL if the node lacks the attribute */
    size_t count;
} snug_attribute;

/* One node, as the operator's functions see it. Tensors are dense and row-major, and aligned at
 * least to their elements. Only a launch gets their data, a workspace and a stream. */
typedef struct snug_operator_call {
    const snug_attribute *attributes; /* one for each of the operator's rules, in their order */
    const snug_tensor *inputs;        /* `max_inputs` of them; an omitted one has no dtype */
    snug_tensor *outputs; /* `output_count` of them, whether or not the model uses all */
    void *workspace;      /* its content is undefined; aligned to 64 bytes */
    snug_stream stream;
    void *user; /* the operator's */
} snug_operator_call;

typedef const char *(*snug_operator_function)(const snug_operator_call *call);

typedef struct snug_operator {
    const char *domain; /* as in the ONNX file; "" is the default domain */
    const char *name;
    int32_t min_inputs; /* at least 1; these first ones may not be omitted */
    int32_t max_inputs;
    int32_t output_count;
    const snug_attribute_rule *attributes; /* a node with any other attribute is refused */
    size_t attribute_count;

    /* Checks the inputs' dtypes and sets the outputs'. It must not look at shapes. The dtypes are
     * the file's, whatever the engine's precision. */
    snug_operator_function types;

    /* Checks the inputs' shapes and the attributes, and sets the outputs' shapes. It runs for each
     * new set of shapes, and must refuse all that a launch cannot take.
     *
     * It also runs while the model loads, when a size that varies is negative. Copy such a size to
     * an output that has the same size there, and give -1 for one that is computed from it. */
    snug_operator_function shapes;

    /* May be NULL. The bytes that a launch needs. They are scratch, and so within the budget. */
    size_t (*workspace)(const snug_operator_call *call);

    /* One of the two may be NULL. Inputs may be empty, but some output is not.
     *
     * The first computes in host memory. Snug may also call it on a GPU's behalf, if all inputs are
     * small and known on the host. The second queues work on the stream, in the CUDA context that
     * is current. It must neither allocate nor wait. */
    snug_operator_function run_on_cpu;
    snug_operator_function launch_on_cuda;

    /* A bit for each input whose first axis is the batch. Setting any promises that row i of every
     * output reads only row i of those inputs, so that batches may be split and joined. */
    uint32_t batched_inputs;

    void *user;
} snug_operator;

typedef struct snug_operator_library {
    uint32_t interface_version; /* SNUG_OPERATOR_INTERFACE */
    const snug_operator *operators;
    size_t operator_count;
} snug_operator_library;

/* The one function that a library exports. What it returns must last as long as the process. */
SNUG_API const snug_operator_library *snug_operator_library_entry(void);

#ifdef __cplusplus
}
#endif

#endif
