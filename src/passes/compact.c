/* Drops what the passes left behind, since each plan pays for every node and value number. */
#include "passes/pipeline.h"

static snug_status note_graph(sn_graph *graph, void *user) {
    bool *live = user;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        live[graph->inputs.items[i]->id] = true;
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        live[graph->outputs.items[i]->id] = true;
    }
    sn_model *model = graph->model;
    SN_FOR_EACH_NODE (node, graph) {
        node->id = (uint32_t)model->nodes.count;
        model->nodes.items[model->nodes.count++] = node;
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != NULL) {
                live[node->inputs[i]->id] = true;
            }
        }
        for (int i = 0; i < node->output_count; i++) {
            live[node->outputs[i]->id] = true;
        }
    }
    return SNUG_OK;
}

snug_status sn_compact(sn_model *model) {
    bool *live = sn_alloc(model->values.count, sizeof *live);
    if (live == NULL) {
        return sn_fail_host_memory();
    }
    model->nodes.count = 0;
    snug_status status = sn_visit_graphs(model, note_graph, live);
    size_t kept = 0;
    for (size_t i = 0; i < model->values.count; i++) {
        sn_value *value = model->values.items[i];
        if (live[i]) {
            value->id = (uint32_t)kept;
            model->values.items[kept++] = value;
        } else {
            sn_vector_release(&value->uses);
            sn_blob_release(value->data);
            value->data = NULL;
        }
    }
    model->values.count = kept;
    sn_free(live);
    return status;
}
