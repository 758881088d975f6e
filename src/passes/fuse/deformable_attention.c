/* WeightedSampling from deformable attention as exporters write it: a GridSample for each level,
 * their results joined, weighted and summed. The match starts at the sum and ends at the samplers,
 * so it does not matter how the levels and their grids were cut out, or whether the samples were
 * stacked or concatenated. */
#include <string.h>

#include "ops/rules.h"
#include "ops/sample/elements.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

typedef struct sampling {
    sn_value *weights; /* [pictures, 1, queries, points] */
    const sn_node *samplers[SN_MOST_SAMPLED_LEVELS];
    int levels;
} sampling;

/* True if both begin with the same pictures, channels and queries. */
static bool have_same_head(const sn_type *a, const sn_type *b) {
    return a->rank >= 4 && b->rank >= 4 && memcmp(a->dims, b->dims, 3 * sizeof *a->dims) == 0;
}

/* Steps back through the reshapes that regroup only the points. */
static const sn_value *before_regrouping(const sn_value *value) {
    for (int step = 0; step < SN_LONGEST_MATCH && sn_value_sole_user(value) != NULL; step++) {
        const sn_node *reshape = sn_made_by_reshape(value);
        if (reshape == NULL || !have_same_head(&value->type, &reshape->inputs[0]->type)) {
            break;
        }
        value = reshape->inputs[0];
    }
    return value;
}

static bool add_level(sampling *found, const sn_value *samples) {
    const sn_node *sampler = sn_made_only_by(before_regrouping(samples), "GridSample");
    if (sampler == NULL || found->levels == SN_MOST_SAMPLED_LEVELS) {
        return false;
    }
    found->samplers[found->levels++] = sampler;
    return sampler->outputs[0]->type.rank == 4 &&
           strcmp(sn_node_string(sampler, "mode", "linear"), "linear") == 0 &&
           strcmp(sn_node_string(sampler, "padding_mode", "zeros"), "zeros") == 0 &&
           sn_node_int(sampler, "align_corners", 0) == 0 &&
           sn_shape_computable(sampler, &sampler->inputs[0]->type) &&
           sn_shape_computable(sampler, &sampler->inputs[1]->type);
}

static bool find_levels(sampling *found, const sn_value *samples) {
    const sn_node *concat = sn_made_only_by(before_regrouping(samples), "Concat");
    if (concat == NULL) {
        return add_level(found, samples);
    }
    bool fits = sn_node_axis(concat, 0, concat->outputs[0]->type.rank) == 3;
    for (int i = 0; fits && i < concat->input_count; i++) {
        fits = add_level(found, concat->inputs[i]);
    }
    return fits;
}

/* Weights from a Softmax keep the sum as small as the samples, so 16 bits can hold it. */
static bool comes_from_softmax(const sn_value *weights) {
    for (int step = 0; step < SN_LONGEST_MATCH && (sn_made_by_reshape(weights) != NULL ||
                                                   sn_made_by(weights, "Transpose") != NULL);
         step++) {
        weights = weights->producer->inputs[0];
    }
    return sn_made_by(weights, "Softmax") != NULL;
}

static bool sums_points(const sn_node *node) {
    return sn_node_is(node, "ReduceSum") && node->inputs[0]->type.rank == 4 &&
           sn_reduced_axes(node) == 1u << 3;
}

static bool find_sampling(sampling *found, const sn_node *product, int side) {
    const sn_value *samples = product->inputs[side];
    sn_type expected = product->outputs[0]->type;
    *found = (sampling){.weights = product->inputs[1 - side]};
    bool fits = sn_type_same_shape(&samples->type, &expected);
    expected.dims[1] = 1;
    return fits && sn_type_same_shape(&found->weights->type, &expected) &&
           sn_shape_computable(product, &samples->type) && comes_from_softmax(found->weights) &&
           find_levels(found, samples);
}

/* The pictures are each sample's heads if the result is next reshaped to [batch, heads x channels,
 * queries]. Keeping those axes apart lets every operand be a view. */
static sn_dim count_heads(const sn_node *sum, sn_dim *batch) {
    const sn_dim *dims = sum->inputs[0]->type.dims;
    const sn_node *user = sn_value_sole_user(sum->outputs[0]);
    *batch = dims[0];
    if (user == NULL || sn_made_by_reshape(user->outputs[0]) == NULL) {
        return 1;
    }
    const sn_type *merged = &user->outputs[0]->type;
    if (merged->rank != 3 || !sn_dim_known(merged->dims[1]) || !sn_dim_known(dims[1]) ||
        dims[1] == 0 || !sn_shape_computable(sum, merged)) {
        return 1;
    }
    sn_dim heads = merged->dims[1] / dims[1];
    if (heads < 1 || sn_dim_mul(sum->graph->model->dims, merged->dims[0], heads) != dims[0]) {
        return 1;
    }
    *batch = merged->dims[0];
    return heads;
}

static snug_status split_pictures(sn_node *before, sn_dim batch, sn_dim heads, sn_value **value) {
    const sn_dim *dims = (*value)->type.dims;
    const sn_type shape = {.rank = 5, .dims = {batch, heads, dims[1], dims[2], dims[3]}};
    return sn_view_reshaped(before, &shape, value);
}

static snug_status replace_sum(sn_node *sum, const sampling *found) {
    sn_dim batch = 0;
    sn_dim heads = count_heads(sum, &batch);
    const sn_dim *dims = sum->inputs[0]->type.dims;
    const sn_type weights = {.rank = 4, .dims = {batch, heads, dims[2], dims[3]}};
    sn_value *inputs[1 + 2 * SN_MOST_SAMPLED_LEVELS] = {found->weights};
    SN_TRY(sn_view_reshaped(sum, &weights, &inputs[0]));
    for (int i = 0; i < 2 * found->levels; i++) {
        inputs[1 + i] = found->samplers[i / 2]->inputs[i % 2];
        SN_TRY(split_pictures(sum, batch, heads, &inputs[1 + i]));
    }
    sn_value *result = NULL;
    SN_TRY(sn_insert_value(sum, "WeightedSampling", inputs, 1 + 2 * found->levels, &result));
    SN_TRY(sn_view_transposed(sum, (int64_t[]){0, 2, 3, 1}, &result));
    sn_node *last = heads > 1 ? sn_value_sole_user(sum->outputs[0]) : sum;
    SN_TRY(sn_view_reshaped(sum, &last->outputs[0]->type, &result));
    return sn_value_forward(last->outputs[0], result);
}

snug_status sn_fuse_deformable_attention(sn_node *node) {
    const sn_node *product = sums_points(node) ? sn_made_only_by(node->inputs[0], "Mul") : NULL;
    for (int side = 0; product != NULL && side < 2; side++) {
        sampling found;
        if (find_sampling(&found, product, side)) {
            return replace_sum(node, &found);
        }
    }
    return SNUG_OK;
}
