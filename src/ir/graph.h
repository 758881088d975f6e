/* The graph that passes rewrite and the planner walks.
 *
 * A model owns its graphs, nodes and values; removed ones stay allocated until it is released.
 * Each value has one source: a node, its graph's input list, or constant data. Nodes are listed
 * in an order in which they can run. Graphs are closed: what a branch or loop body uses of the
 * enclosing graph is passed as a trailing input of the node and of the body. */
#pragma once

#include "base/arena.h"
#include "base/blob.h"
#include "base/vector.h"
#include "ir/type.h"

typedef struct sn_model sn_model;
typedef struct sn_graph sn_graph;
typedef struct sn_node sn_node;
typedef struct sn_op sn_op;

typedef struct sn_use {
    sn_node *node;
    int input;
} sn_use;

/* The type of a sequence describes its elements, and its unknown sizes may differ among them. */
typedef enum sn_value_kind {
    SN_VALUE_TENSOR = 0,
    SN_VALUE_SEQUENCE,
    SN_VALUE_EMPTY_SEQUENCE, /* its type says nothing */
} sn_value_kind;

typedef struct sn_value {
    const char *name;
    uint32_t id; /* index into model->values */
    sn_value_kind kind;
    sn_type type;
    sn_graph *graph;
    sn_node *producer; /* NULL for graph inputs and constants */
    SN_VECTOR(sn_use) uses;
    int output_uses; /* times it appears among its graph's outputs */

    const struct sn_value *initializer; /* until the passes run: what an input stands in for */
    bool is_constant;
    sn_blob *data; /* a constant's elements, row-major; dropped once only the device needs them */
    const sn_dim *symbols; /* a small integer tensor's elements, where known as dimensions */

    bool fp32_in_file; /* the file's own casts put it in float32, so it is not narrowed */
    bool on_host;      /* the planner computes it */
    sn_layout layout;  /* what its consumers would like, if its producer has the choice */
} sn_value;

typedef enum sn_attribute_kind {
    SN_ATTRIBUTE_INT = 'i',
    SN_ATTRIBUTE_INTS = 'I',
    SN_ATTRIBUTE_FLOAT = 'f',
    SN_ATTRIBUTE_FLOATS = 'F',
    SN_ATTRIBUTE_STRING = 's',
    SN_ATTRIBUTE_BYTES = 'b',
    SN_ATTRIBUTE_GRAPH = 'g',
} sn_attribute_kind;

static inline size_t sn_attribute_item_size(sn_attribute_kind kind) {
    if (kind == SN_ATTRIBUTE_INT || kind == SN_ATTRIBUTE_INTS) {
        return sizeof(int64_t);
    }
    return kind == SN_ATTRIBUTE_FLOAT || kind == SN_ATTRIBUTE_FLOATS ? sizeof(float) : 1;
}

typedef struct sn_attribute {
    const char *name;
    sn_attribute_kind kind;
    size_t count;     /* items; for a string, without its terminator */
    const void *data; /* int64_t, float, char or bytes; or the sn_graph */
    struct sn_attribute *next;
} sn_attribute;

/* Import cuts longer names: rewrites and outputs copy a name, so a long one would multiply. */
#define SN_LONGEST_NODE_NAME 256

struct sn_node {
    const sn_op *op;
    const char *name;
    uint32_t id; /* index into model->nodes */
    sn_graph *graph;
    sn_node *previous;
    sn_node *next;
    int input_count;
    int output_count;
    sn_value **inputs;  /* NULL for an omitted optional input */
    sn_value **outputs; /* never NULL: an omitted output is a value without uses */
    sn_attribute *attributes;
    bool removed;
    bool on_host;        /* shape arithmetic: the planner evaluates it */
    bool full_precision; /* stays in its declared types under fp16 and bf16 */
    bool fp32_required;  /* the user or import asks for that, of it or a node merged into it */
    bool held;           /* constant folding leaves it, for now, for a pattern to find */
    bool quantised;      /* its plain sums may be exact and then be rounded, so no Winograd */
};

struct sn_graph {
    sn_model *model;
    sn_node *first;
    sn_node *last;
    SN_VECTOR(sn_value *) inputs;
    SN_VECTOR(sn_value *) outputs;
    SN_VECTOR(const char *) output_names; /* these survive when an output's value is replaced */
};

struct sn_model {
    sn_arena arena;
    sn_dims *dims;
    sn_graph *main;
    SN_VECTOR(sn_graph *) graphs;
    SN_VECTOR(sn_node *) nodes;
    SN_VECTOR(sn_value *) values;
    double fold_bytes_left; /* what constant folding may still spend; only the passes read these */
    double fold_work_left;
    bool has_layers; /* a convolution, a GEMM or attention: there is something to fuse */
};

/* The current node may be removed. So may others: a removed node keeps its `next`. */
#define SN_FOR_EACH_NODE(node, graph)                                                              \
    for (sn_node *node = (graph)->first; node != NULL; node = sn_node_following(node))

sn_node *sn_node_following(const sn_node *node);

/* A model with an empty main graph. */
SNUG_MUST_CHECK snug_status sn_model_create(sn_model **model);
void sn_model_release(sn_model *model);

SNUG_MUST_CHECK snug_status sn_graph_create(sn_model *model, sn_graph **graph);
SNUG_MUST_CHECK snug_status sn_graph_add_input(sn_graph *graph, const char *name,
                                               const sn_type *type, sn_value **value);
SNUG_MUST_CHECK snug_status sn_graph_add_output(sn_graph *graph, const char *name, sn_value *value);
void sn_graph_set_output(sn_graph *graph, size_t index, sn_value *value);

/* A constant that retains `data`, whose size must be that of `type`. */
SNUG_MUST_CHECK snug_status sn_graph_add_constant(sn_graph *graph, const char *name,
                                                  const sn_type *type, sn_blob *data,
                                                  sn_value **value);

/* A constant with a copy of `elements`; with NULL, the caller fills (*value)->data->data. */
SNUG_MUST_CHECK snug_status sn_graph_copy_constant(sn_graph *graph, const char *name,
                                                   const sn_type *type, const void *elements,
                                                   sn_value **value);

/* A one-dimensional int64 constant. */
SNUG_MUST_CHECK snug_status sn_graph_ints(sn_graph *graph, const int64_t *items, size_t count,
                                          sn_value **value);

/* Inserts a node before `before`, or at the end if that is NULL. Its outputs are new values,
 * named after it, with no dtype and an unknown rank. Names are copied, here and throughout. */
SNUG_MUST_CHECK snug_status sn_graph_add_node(sn_graph *graph, sn_node *before, const sn_op *op,
                                              const char *name, sn_value *const *inputs,
                                              int input_count, int output_count, sn_node **node);

/* Unlinks a node whose outputs have no uses, and gives up its uses of its inputs. */
void sn_node_remove(sn_node *node);
void sn_node_move_before(sn_node *node, sn_node *before);

/* Sets an input, or omits it with NULL; lengthens the input list if need be. */
SNUG_MUST_CHECK snug_status sn_node_set_input(sn_node *node, int index, sn_value *value);

/* Gives a node one more output, a new value as those of sn_graph_add_node are. */
SNUG_MUST_CHECK snug_status sn_node_add_output(sn_node *node, sn_value **value);

/* NULL if the input is omitted or past the end. */
static inline sn_value *sn_node_input(const sn_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

SNUG_MUST_CHECK snug_status sn_value_rename(sn_value *value, const char *name);

/* Redirects every use of `value`, as a graph output too. */
SNUG_MUST_CHECK snug_status sn_value_replace(sn_value *value, sn_value *replacement);

static inline bool sn_value_used(const sn_value *value) {
    return value->uses.count > 0 || value->output_uses > 0;
}

/* The node that is the value's one and only use, or NULL. */
static inline sn_node *sn_value_sole_user(const sn_value *value) {
    return value->uses.count == 1 && value->output_uses == 0 ? value->uses.items[0].node : NULL;
}

/* Adds or replaces an attribute, copying `count` items (a graph is not copied). */
SNUG_MUST_CHECK snug_status sn_node_set_attribute(sn_node *node, const char *name,
                                                  sn_attribute_kind kind, const void *data,
                                                  size_t count);
SNUG_MUST_CHECK snug_status sn_node_set_int(sn_node *node, const char *name, int64_t value);
SNUG_MUST_CHECK snug_status sn_node_set_float(sn_node *node, const char *name, float value);
SNUG_MUST_CHECK snug_status sn_node_set_string(sn_node *node, const char *name, const char *value);
void sn_node_remove_attribute(sn_node *node, const char *name);

/* NULL if absent. The typed readers give the fallback, or no items, in that case. */
const sn_attribute *sn_node_attribute(const sn_node *node, const char *name);
int64_t sn_node_int(const sn_node *node, const char *name, int64_t fallback);
float sn_node_float(const sn_node *node, const char *name, float fallback);
const char *sn_node_string(const sn_node *node, const char *name, const char *fallback);
const int64_t *sn_node_ints(const sn_node *node, const char *name, size_t *count);
int64_t sn_node_int_at(const sn_node *node, const char *name, size_t index, int64_t fallback);
const float *sn_node_floats(const sn_node *node, const char *name, size_t *count);
sn_graph *sn_node_graph(const sn_node *node, const char *name);
