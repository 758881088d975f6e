/* A concatenation of channels and the BatchNormalization after it become ScaledConcat. */
#include "ops/fused/fused.h"
#include "ops/rules.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    SCALE = 1,
    BIAS,
};

static bool joins_channels(const sn_node *concat) {
    const sn_type *whole = &concat->outputs[0]->type;
    bool fits = whole->rank >= 3 && sn_node_axis(concat, 0, whole->rank) == 1 &&
                sn_dim_known(whole->dims[1]) && whole->dims[1] <= SN_SCALED_MOST_CHANNELS;
    for (int i = 0; fits && i < concat->input_count; i++) {
        const sn_value *part = concat->inputs[i];
        fits = !part->is_constant && part->type.rank == whole->rank && part->type.dims[1] > 0 &&
               part->type.dims[1] % SN_FUSED_MULTIPLE == 0;
    }
    return fits;
}

/* Sets a scale and then a shift. */
static snug_status fold_statistics(const sn_node *norm, sn_value **factors) {
    const sn_type type = {SNUG_FLOAT32, 1, {norm->inputs[0]->type.dims[1]}};
    SN_TRY(sn_graph_copy_constant(norm->graph, norm->inputs[SCALE]->name, &type, NULL, factors));
    SN_TRY(sn_graph_copy_constant(norm->graph, norm->inputs[BIAS]->name, &type, NULL, factors + 1));
    for (int64_t channel = 0; channel < type.dims[0]; channel++) {
        double gain = 0;
        double shift = 0;
        sn_batch_norm_line(norm, channel, &gain, &shift);
        ((float *)factors[0]->data->data)[channel] = (float)gain;
        ((float *)factors[1]->data->data)[channel] = (float)shift;
    }
    return SNUG_OK;
}

snug_status sn_fuse_scaled_concat(sn_node *node) {
    const sn_node *concat =
        sn_node_is(node, "BatchNormalization") ? sn_made_only_by(node->inputs[0], "Concat") : NULL;
    if (concat == NULL || !joins_channels(concat) ||
        !sn_has_constant_vectors(node, node->inputs[0]->type.dims[1])) {
        return SNUG_OK;
    }
    sn_value *factors[2];
    sn_node *fused = NULL;
    SN_TRY(fold_statistics(node, factors));
    SN_TRY(sn_insert_node(node, "ScaledConcat", concat->inputs, concat->input_count, &fused));
    SN_TRY(sn_node_set_input(fused, concat->input_count, factors[0]));
    SN_TRY(sn_node_set_input(fused, concat->input_count + 1, factors[1]));
    return sn_node_supersede(fused, node->outputs[0]);
}
