/* Finds what a file's own casts keep in float32, before simplification removes those casts.
 *
 * Authors write x.float() where they know that 16 bits will not do, and cast back afterwards. In a
 * 16-bit file both casts are plain to see. In a float32 file both lead from float32 to float32, and
 * many a lone one means nothing. There, what counts is arithmetic that lies between two such casts,
 * with no layer of weights on the way. */
#include "passes/pipeline.h"

enum {
    AFTER_LAYER = 1 << 0,
    WIDENED = 1 << 1,     /* it comes from a cast of a 16-bit activation */
    AFTER_CAST = 1 << 2,  /* it comes from a cast that changes nothing */
    BEFORE_CAST = 1 << 3, /* it leads to one */
};

static bool casts_to_float(const sn_node *node) {
    return (sn_node_is(node, "Cast") || sn_node_is(node, "CastLike")) &&
           node->outputs[0]->type.dtype == SNUG_FLOAT32;
}

static bool is_idle_cast(const sn_node *node) {
    return casts_to_float(node) && node->inputs[0]->type.dtype == SNUG_FLOAT32;
}

static bool has_weights(const sn_node *node) {
    return sn_op_is_layer(node->op) && node->inputs[1]->is_constant;
}

/* CastLike reads only the type of its second input. */
static bool reads_elements(const sn_node *node, int input) {
    return node->inputs[input] != NULL && !(node->op->flags & SN_OP_SHAPE_ONLY) &&
           !sn_op_reads_on_host(node->op, input) && !(input == 1 && sn_node_is(node, "CastLike"));
}

static void mark_forwards(const sn_node *node, uint8_t *marks) {
    uint8_t found = sn_op_is_layer(node->op) ? AFTER_LAYER : 0;
    for (int i = 0; i < node->input_count; i++) {
        found |= reads_elements(node, i) ? marks[node->inputs[i]->id] : 0;
    }
    found &= has_weights(node) ? ~AFTER_CAST : ~0;
    /* A cast before the first layer only converts the model's input. */
    if (casts_to_float(node) && (found & AFTER_LAYER)) {
        found |= sn_dtype_is_half(node->inputs[0]->type.dtype) ? WIDENED : 0;
        found |= is_idle_cast(node) ? AFTER_CAST : 0;
    }
    for (int i = 0; i < node->output_count; i++) {
        bool is_float = node->outputs[i]->type.dtype == SNUG_FLOAT32;
        marks[node->outputs[i]->id] = is_float ? found : found & AFTER_LAYER;
    }
}

static void mark_backwards(const sn_node *node, uint8_t *marks) {
    bool before_cast = is_idle_cast(node);
    for (int i = 0; i < node->output_count; i++) {
        uint8_t own = marks[node->outputs[i]->id];
        bool enclosed = (own & WIDENED) || ((own & AFTER_CAST) && (own & BEFORE_CAST));
        node->outputs[i]->fp32_in_file = enclosed && !casts_to_float(node);
        before_cast |= (own & BEFORE_CAST) && !has_weights(node);
    }
    for (int i = 0; before_cast && i < node->input_count; i++) {
        if (reads_elements(node, i)) {
            marks[node->inputs[i]->id] |= BEFORE_CAST;
        }
    }
}

static snug_status mark_graph(sn_graph *graph, void *marks) {
    SN_FOR_EACH_NODE (node, graph) {
        mark_forwards(node, marks);
    }
    for (const sn_node *node = graph->last; node != NULL; node = node->previous) {
        mark_backwards(node, marks);
    }
    return SNUG_OK;
}

snug_status sn_honour_casts(sn_model *model) {
    uint8_t *marks = sn_alloc(model->values.count, sizeof *marks);
    snug_status status =
        marks != NULL ? sn_visit_graphs(model, mark_graph, marks) : sn_fail_host_memory();
    sn_free(marks);
    return status;
}
