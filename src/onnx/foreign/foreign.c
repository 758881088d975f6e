/* Finds a foreign operator by its domain and name. */
#include "onnx/foreign/foreign.h"

/* TensorRT finds a plug-in by its name alone, so files give it any of these domains. */
static bool is_plugin_domain(sn_bytes domain) {
    static const char *const domains[] = {"", "TRT", "trt", "trt.plugins", "tensorrt", "mmdeploy"};
    for (size_t i = 0; i < SN_COUNT_OF(domains); i++) {
        if (sn_bytes_are(domain, domains[i])) {
            return true;
        }
    }
    return false;
}

const sn_foreign_op *sn_foreign_find(sn_bytes domain, sn_bytes name) {
    bool is_microsoft = sn_bytes_are(domain, "com.microsoft");
    const struct {
        const sn_foreign_op *rows;
        bool applies;
    } tables[] = {
        {sn_legacy_ops, domain.size == 0},          {sn_microsoft_attention_ops, is_microsoft},
        {sn_microsoft_layer_ops, is_microsoft},     {sn_microsoft_quantized_ops, is_microsoft},
        {sn_nms_plugins, is_plugin_domain(domain)}, {sn_tensorrt_plugins, is_plugin_domain(domain)},
    };
    for (size_t i = 0; i < SN_COUNT_OF(tables); i++) {
        for (const sn_foreign_op *op = tables[i].rows; tables[i].applies && op->name; op++) {
            if (sn_bytes_are(name, op->name)) {
                return op;
            }
        }
    }
    return NULL;
}

snug_status sn_foreign_lower(const sn_foreign_op *op, sn_onnx_draft *draft) {
    sn_graph *graph = draft->node->graph;
    const sn_node *earlier = draft->node->previous;
    sn_node_remove_attribute(draft->node, "plugin_version");
    sn_node_remove_attribute(draft->node, "plugin_namespace");
    SN_TRY(sn_screen_attributes(draft->node));
    SN_TRY(sn_draft_expect_inputs(draft, op->min_inputs, op->max_inputs));
    SN_TRY(op->lower(draft));
    return sn_check_nodes_after(graph, earlier);
}
