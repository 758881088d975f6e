/* An ONNX file as a tree of plain structs, which borrow the file's bytes.
 *
 * Import goes over it three times: parsing fills it in, sn_onnx_resolve orders each body's nodes
 * and finds what is unsupported, and building turns the nodes that matter into a model. */
#pragma once

#include "base/map.h"
#include "onnx/inventory.h"
#include "onnx/tensor.h"

#define SN_ONNX_OLDEST_OPSET 7
#define SN_ONNX_NEWEST_OPSET 29

/* Of subgraphs and function calls together. */
#define SN_ONNX_MAX_DEPTH 64

typedef struct sn_onnx_body sn_onnx_body;

typedef struct sn_onnx_names {
    sn_bytes *items;
    size_t count;
} sn_onnx_names;

/* Decoded at its first use, so that every expansion of a function shares the data. */
typedef struct sn_onnx_tensor {
    sn_bytes name;
    sn_bytes message;
    bool sparse;
    sn_type type;
    sn_blob *data;
    struct sn_onnx_tensor *original; /* for external data: the first tensor that named the same */
    sn_value *constant;              /* an original's latest */
} sn_onnx_tensor;

/* AttributeProto.AttributeType */
typedef enum sn_onnx_kind {
    SN_ONNX_OTHER = 0,
    SN_ONNX_FLOAT = 1,
    SN_ONNX_INT = 2,
    SN_ONNX_STRING = 3,
    SN_ONNX_TENSOR = 4,
    SN_ONNX_GRAPH = 5,
    SN_ONNX_FLOATS = 6,
    SN_ONNX_INTS = 7,
    SN_ONNX_STRINGS = 8, /* parsed into one SN_ONNX_STRING, with commas between */
    SN_ONNX_SPARSE_TENSOR = 11,
} sn_onnx_kind;

typedef struct sn_onnx_attribute {
    sn_bytes name;
    sn_bytes reference; /* names an attribute of the enclosing function */
    sn_onnx_kind kind;
    const void *items; /* int64_t, float or char */
    size_t count;
    sn_onnx_tensor *tensor;
    sn_onnx_body *graph;
} sn_onnx_attribute;

typedef struct sn_onnx_attributes {
    sn_onnx_attribute *items;
    size_t count;
} sn_onnx_attributes;

/* Names an operator or a function. The default domain is always empty. */
typedef struct sn_onnx_callee {
    sn_bytes domain;
    sn_bytes name;
    sn_bytes overload;
} sn_onnx_callee;

typedef struct sn_onnx_function {
    sn_onnx_callee callee;
    int64_t opset;
    sn_onnx_attributes defaults;
    sn_onnx_body *body;
    bool entered; /* by sn_onnx_resolve */
    bool resolved;
} sn_onnx_function;

typedef struct sn_onnx_node {
    sn_bytes name;
    sn_onnx_callee callee;
    sn_onnx_names inputs;
    sn_onnx_names outputs;
    sn_onnx_attributes attributes;
    sn_onnx_function *function;          /* set by sn_onnx_resolve if the node calls one */
    const struct sn_foreign_op *foreign; /* likewise, if it is an operator of another tool's */
    const sn_op *custom;                 /* likewise, if a user's library has it */
} sn_onnx_node;

typedef enum sn_onnx_origin {
    SN_ONNX_FROM_INPUT,
    SN_ONNX_FROM_INITIALIZER,
    SN_ONNX_FROM_NODE,
    SN_ONNX_FROM_OUTSIDE, /* an enclosing graph must define it */
} sn_onnx_origin;

typedef struct sn_onnx_definition {
    sn_onnx_origin origin;
    size_t index; /* of the input, initializer or node */
    size_t slot;  /* numbers the body's definitions */
} sn_onnx_definition;

/* A graph, or the inside of a function. */
struct sn_onnx_body {
    sn_onnx_names inputs;
    sn_onnx_names outputs;
    sn_bytes *input_types; /* a graph's TypeProtos */
    sn_onnx_tensor *initializers;
    size_t initializer_count;
    sn_onnx_node *nodes;
    size_t node_count;

    /* Set by sn_onnx_sort. */
    sn_map definitions;
    SN_VECTOR(sn_onnx_node *) order; /* the nodes that an output depends on, in running order */
    SN_VECTOR(sn_bytes) outside;     /* the names that those use and the body does not define */
};

typedef struct sn_onnx_document {
    sn_arena arena;
    int64_t opset; /* of the default domain; 0 if there is none */
    sn_onnx_body *graph;
    sn_map functions;
    SN_VECTOR(sn_onnx_body *) bodies;
    size_t items; /* parsed so far */
} sn_onnx_document;

/* `document` starts zeroed, and must be released whatever the result. */
SNUG_MUST_CHECK snug_status sn_onnx_parse(sn_bytes file, sn_onnx_document *document);
void sn_onnx_document_release(sn_onnx_document *document);

/* Gives NULL if the file defines no such function. */
SNUG_MUST_CHECK snug_status sn_onnx_find_function(const sn_onnx_document *document,
                                                  const sn_onnx_callee *callee,
                                                  sn_onnx_function **function);

/* Sorts a body and its subgraphs. Refuses cycles and names defined twice. */
SNUG_MUST_CHECK snug_status sn_onnx_sort(sn_onnx_document *document, sn_onnx_body *body);

static inline sn_onnx_definition *sn_onnx_find(const sn_onnx_body *body, sn_bytes name) {
    return sn_map_get(&body->definitions, sn_bytes_chars(name), name.size);
}

/* Sorts all that the graph can reach, resolves calls, and refuses recursion, undefined names
 * and, all in one message, unsupported operators. An inventory, if not NULL, gets their list. */
SNUG_MUST_CHECK snug_status sn_onnx_resolve(sn_onnx_document *document, sn_inventory *inventory);

/* Many exporters name no nodes; the first output then stands in. */
static inline sn_bytes sn_onnx_node_name(const sn_onnx_node *node) {
    return node->name.size > 0 || node->outputs.count == 0 ? node->name : node->outputs.items[0];
}
