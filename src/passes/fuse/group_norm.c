/* GroupNormalization from a normalisation between two reshapes, which is how exporters spell it.
 *
 * The first reshape gives each group a row of its own. The scale and the bias of each channel come
 * after the second, and sn_fold_affine takes them in later. */
#include "ops/element.h"
#include "ops/rules.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    SCALE = 1,
    BIAS,
};

/* Wider tensors are no pictures, and their parameters are not worth storing. */
#define MOST_CHANNELS ((int64_t)1 << 20)

snug_status sn_channel_vector(sn_graph *graph, const sn_value *parameter, double fallback,
                              int64_t channels, sn_value **vector) {
    const sn_type type = {SNUG_FLOAT32, 1, {channels}};
    SN_TRY(sn_graph_copy_constant(graph, parameter != NULL ? parameter->name : "parameter", &type,
                                  NULL, vector));
    const sn_tensor from = parameter != NULL ? sn_constant_tensor(parameter) : (sn_tensor){0};
    float *items = (*vector)->data->data;
    for (int64_t channel = 0; channel < channels; channel++) {
        items[channel] =
            (float)(parameter == NULL
                        ? fallback
                        : sn_load_real(&from, channel * sn_tensor_count(&from) / channels));
    }
    return SNUG_OK;
}

bool sn_suits_channel_vector(sn_dim channels) {
    return sn_dim_known(channels) && channels > 0 && channels <= MOST_CHANNELS;
}

/* The number of rows that the norm makes of each picture, or 0. */
static sn_dim count_groups(const sn_node *norm, const sn_type *picture) {
    const sn_type *rows = &norm->inputs[0]->type;
    if (sn_node_is(norm, "InstanceNormalization")) {
        bool fits =
            rows->dims[0] == picture->dims[0] && sn_has_constant_vectors(norm, rows->dims[1]);
        return fits ? rows->dims[1] : 0;
    }
    /* A layer norm that has parameters, or another shape behind it, is meant as one. */
    if (!sn_node_is(norm, "LayerNormalization") || norm->input_count > 1 ||
        norm->output_count > 1 ||
        !sn_type_same_shape(&norm->inputs[0]->producer->inputs[0]->type, picture)) {
        return 0;
    }
    sn_dims *dims = norm->graph->model->dims;
    sn_dim count = sn_dim_product(dims, rows->dims, sn_node_axis(norm, -1, rows->rank));
    sn_dim groups = sn_dim_floor_div(dims, count, picture->dims[0]);
    return sn_dim_mul(dims, groups, picture->dims[0]) == count ? groups : 0;
}

snug_status sn_fuse_group_norm(sn_node *node) {
    const sn_type *picture = &node->outputs[0]->type;
    if (sn_made_by_reshape(node->outputs[0]) == NULL || picture->rank < 3 ||
        picture->rank == SN_MAX_RANK || !sn_suits_channel_vector(picture->dims[1]) ||
        sn_value_sole_user(node->inputs[0]) == NULL || !sn_shape_computable(node, picture)) {
        return SNUG_OK;
    }
    const sn_node *norm = node->inputs[0]->producer;
    if (norm == NULL || sn_made_by_reshape(sn_node_input(norm, 0)) == NULL) {
        return SNUG_OK;
    }
    int64_t channels = picture->dims[1];
    sn_dim groups = count_groups(norm, picture);
    if (!sn_dim_known(groups) || groups < 1 || channels % groups != 0) {
        return SNUG_OK;
    }
    sn_value *inputs[] = {norm->inputs[0], NULL, NULL};
    SN_TRY(sn_view_reshaped(node, picture, &inputs[0]));
    SN_TRY(sn_channel_vector(node->graph, sn_node_input(norm, SCALE), 1, channels, &inputs[SCALE]));
    SN_TRY(sn_channel_vector(node->graph, sn_node_input(norm, BIAS), 0, channels, &inputs[BIAS]));
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(node, "GroupNormalization", inputs, 3, &fused));
    SN_TRY(sn_node_set_int(fused, "num_groups", groups));
    SN_TRY(sn_node_set_float(fused, "epsilon", sn_node_float(norm, "epsilon", 1e-5f)));
    return sn_node_supersede(fused, node->outputs[0]);
}
