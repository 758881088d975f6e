/* The state of building a model: which value each name stands for, and how a value reaches a
 * subgraph. */
#pragma once

#include "onnx/document.h"

typedef struct sn_importer {
    sn_onnx_document document;
    const sn_external_reader *external;
    sn_model *model;
    SN_VECTOR(sn_blob *) decoded;
    sn_map originals;   /* by sn_onnx_external_key */
    sn_map small_types; /* by id: the sn_small_type of each value that has one */
    size_t work_left;   /* bounds what the expansion of functions may add */
    size_t sparse_left; /* bytes that sparse tensors may yet take when made dense */
    int depth;
    bool fault_placed; /* the message of a failure names a node already */
} sn_importer;

/* What the branches of one node take from the graph around it. */
typedef struct sn_outer_values {
    const struct sn_open_graph *outer;
    sn_graph *branches[2];        /* a loop has only the first */
    SN_VECTOR(sn_value *) values; /* in the outer graph, in the order of the branches' inputs */
    sn_map stand_ins;             /* a branch and a value from outside -> its value in the branch */
} sn_outer_values;

/* A graph under construction. Functions are inlined into their caller's. */
typedef struct sn_open_graph {
    sn_graph *graph;
    sn_outer_values *captures; /* NULL for the main graph */
} sn_open_graph;

typedef struct sn_scope sn_scope;

/* An attribute with its references followed. A graph's names resolve where it was written. */
typedef struct sn_bound_attribute {
    const sn_onnx_attribute *attribute; /* NULL if it refers to one that nobody gave */
    const sn_scope *scope;
} sn_bound_attribute;

/* One expansion of a body. */
struct sn_scope {
    sn_importer *importer;
    const sn_onnx_body *body;
    const sn_open_graph *open;
    const sn_scope *parent; /* whose names a subgraph sees */
    const sn_scope *caller; /* for a function's body: where it was called, and by which node */
    const sn_onnx_node *call;
    int64_t opset;
    sn_value **values; /* by slot */
};

/* Counts work, roughly in bytes of memory, against the importer's bound. */
SNUG_MUST_CHECK snug_status sn_importer_charge(sn_importer *importer, size_t work);

/* A terminated copy that lasts as long as the import. */
SNUG_MUST_CHECK snug_status sn_importer_string(sn_importer *importer, sn_bytes bytes,
                                               const char **string);

/* Completes a scope whose other members are set. Close it only if this succeeds. */
SNUG_MUST_CHECK snug_status sn_scope_open(sn_scope *scope);
void sn_scope_close(sn_scope *scope);

/* Does nothing for an empty name. */
void sn_scope_define(const sn_scope *scope, sn_bytes name, sn_value *value);

/* The value of a name, brought into the scope's own graph. NULL for an omitted input. */
SNUG_MUST_CHECK snug_status sn_scope_value(const sn_scope *scope, sn_bytes name, sn_value **value);

/* The same for a value of an enclosing graph. */
SNUG_MUST_CHECK snug_status sn_scope_capture(const sn_scope *scope, sn_value *value,
                                             sn_value **local);

sn_bound_attribute sn_scope_bind(const sn_scope *scope, const sn_onnx_attribute *attribute);

/* Adds a tensor to the scope's graph as a constant. */
SNUG_MUST_CHECK snug_status sn_scope_constant(const sn_scope *scope, sn_bytes name,
                                              sn_onnx_tensor *tensor, sn_value **value);

/* True if a TypeProto is that of a tensor of rank 1. */
bool sn_onnx_declares_vector(sn_bytes type);

/* Builds the sorted nodes of the scope's body. */
SNUG_MUST_CHECK snug_status sn_scope_build(const sn_scope *scope);

/* The same, then makes the body's outputs those of the scope's graph. */
SNUG_MUST_CHECK snug_status sn_scope_build_graph(const sn_scope *scope);

/* Each builds one node of the file and defines its outputs. */
SNUG_MUST_CHECK snug_status sn_scope_build_operator(const sn_scope *scope,
                                                    const sn_onnx_node *source);
SNUG_MUST_CHECK snug_status sn_scope_build_constant(const sn_scope *scope,
                                                    const sn_onnx_node *source);

/* Builds the subgraphs of an If, Loop or Scan, and gives the node their captures as inputs. */
struct sn_onnx_draft;
SNUG_MUST_CHECK snug_status sn_scope_build_bodies(const sn_scope *scope, const sn_onnx_node *source,
                                                  struct sn_onnx_draft *draft);
