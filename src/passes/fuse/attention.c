/* ScaledAttention from Softmax(Q K' + masks) V, with the scale anywhere before the Softmax.
 *
 * Between the two MatMuls the scores may be reshaped, as long as each matrix stays whole. The
 * fused node then works under the shape, called the frame, in which all the masks make sense. */
#include <math.h>

#include "ops/linalg/elements.h"
#include "ops/rules.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* A longer way from the first MatMul to the Softmax is not taken for attention. */
#define LONGEST_CHAIN 8

/* A score that is replaced by this or less gets no weight, as if it had been added. */
#define HIDING_SCORE (-1e30)

/* A node on that way, and the input that carries the scores. */
typedef struct stage {
    sn_node *node;
    int input;
} stage;

typedef struct attention {
    sn_node *scoring;            /* the first MatMul */
    sn_node *mixing;             /* the second */
    stage stages[LONGEST_CHAIN]; /* from the Softmax backwards */
    int stage_count;
    sn_type frame;
    bool reshaped;
    bool selects; /* a Where hides keys, whatever their scores */
    bool guarded; /* weights that are NaN, as when all keys are hidden, become zero */
} attention;

static bool is_single(const sn_value *value, int most_axes) {
    return sn_type_known(&value->type) && sn_type_count(&value->type) == 1 &&
           value->type.rank <= most_axes;
}

static bool keeps_matrices(const sn_node *node) {
    return sn_made_by_reshape(node->outputs[0]) != NULL &&
           sn_same_tail(&node->inputs[0]->type, &node->outputs[0]->type, 2);
}

static bool is_scaling(const sn_node *node) {
    return sn_node_is(node, "Mul") || sn_node_is(node, "Div");
}

/* True if the scores may pass through the node by this input. */
static bool may_carry(const sn_node *node, int input) {
    double number = 0;
    if (sn_node_is(node, "Where")) {
        return input > 0 && sn_value_scalar(node->inputs[3 - input], &number) &&
               number <= HIDING_SCORE;
    }
    if (is_scaling(node)) {
        const sn_value *factor = node->inputs[1 - input];
        return (input == 0 || sn_node_is(node, "Mul")) &&
               is_single(factor, SN_MIN(node->inputs[input]->type.rank, 2)) &&
               (!sn_value_scalar(factor, &number) || (number > 0 && isfinite(number)));
    }
    return sn_node_is(node, "Add") || (input == 0 && keeps_matrices(node));
}

static bool find_scoring(attention *found, const sn_value *scores, int depth) {
    sn_node *node = scores->producer;
    if (node == NULL || sn_value_sole_user(scores) == NULL || !sn_fusable(scores)) {
        return false;
    }
    if (sn_node_is(node, "MatMul")) {
        found->scoring = node;
        found->stage_count = depth;
        return node->inputs[0]->type.rank >= 3 && node->inputs[1]->type.rank >= 3;
    }
    for (int input = 0; depth < LONGEST_CHAIN && input < node->input_count; input++) {
        found->stages[depth] = (stage){node, input};
        if (may_carry(node, input) && find_scoring(found, node->inputs[input], depth + 1)) {
            return true;
        }
    }
    return false;
}

/* p, where `weights` is Where(IsNaN(p), 0, p) and nothing else uses p; or NULL. */
static const sn_value *behind_guard(const sn_value *weights) {
    const sn_node *guard = sn_made_only_by(weights, "Where");
    const sn_node *test = guard != NULL ? sn_made_only_by(guard->inputs[0], "IsNaN") : NULL;
    double fill = 0;
    if (test == NULL || !sn_value_scalar(guard->inputs[1], &fill) || fill != 0) {
        return NULL;
    }
    const sn_value *guarded = guard->inputs[2];
    bool is_private = guarded->uses.count == 2 && guarded->output_uses == 0;
    bool matches = guarded == test->inputs[0] && guarded->type.rank == weights->type.rank;
    return is_private && matches ? guarded : NULL;
}

static bool find_matmuls(attention *found, sn_node *node) {
    if (!sn_node_is(node, "MatMul") || node->inputs[1]->type.rank < 3) {
        return false;
    }
    const sn_value *weights = node->inputs[0];
    while (sn_value_sole_user(weights) != NULL && weights->producer != NULL &&
           keeps_matrices(weights->producer)) {
        weights = weights->producer->inputs[0];
        found->reshaped = true;
    }
    const sn_value *guarded = behind_guard(weights);
    const sn_node *softmax =
        guarded != NULL ? sn_made_by(guarded, "Softmax") : sn_made_only_by(weights, "Softmax");
    found->guarded = guarded != NULL;
    int rank = weights->type.rank;
    found->mixing = node;
    found->frame = weights->type;
    return softmax != NULL && rank >= 3 && sn_node_axis(softmax, -1, rank) == rank - 1 &&
           find_scoring(found, softmax->inputs[0], 0);
}

/* What a stage adds to the scores, or picks among them by; NULL if it does neither. */
static sn_value *mask_of(stage at) {
    if (sn_node_is(at.node, "Add")) {
        return at.node->inputs[1 - at.input];
    }
    return sn_node_is(at.node, "Where") ? at.node->inputs[0] : NULL;
}

/* The number of last axes that a mask may vary along. */
static int reach_of(const sn_type *mask) {
    int first = 0;
    while (first < mask->rank && mask->dims[first] == 1) {
        first++;
    }
    return mask->rank - first;
}

static bool same_batch(const sn_type *a, const sn_type *b) {
    sn_type batch_of_a = *a;
    sn_type batch_of_b = *b;
    batch_of_a.rank -= 2;
    batch_of_b.rank -= 2;
    return sn_type_same_shape(&batch_of_a, &batch_of_b);
}

/* With reshapes, nothing may broadcast but the masks, and each must mean the same in the frame. */
static bool choose_frame(attention *found) {
    int longest_reach = -1;
    for (int i = 0; i < found->stage_count; i++) {
        const sn_value *mask = mask_of(found->stages[i]);
        if (mask != NULL && reach_of(&mask->type) > longest_reach) {
            longest_reach = reach_of(&mask->type);
            found->frame = found->stages[i].node->outputs[0]->type;
        }
    }
    for (int i = 0; i < found->stage_count; i++) {
        const stage at = found->stages[i];
        const sn_value *mask = mask_of(at);
        const sn_type *scores = &at.node->outputs[0]->type;
        if (mask != NULL && (!sn_type_same_shape(&at.node->inputs[at.input]->type, scores) ||
                             !sn_same_tail(scores, &found->frame, reach_of(&mask->type)) ||
                             mask->type.rank > found->frame.rank)) {
            return false;
        }
    }
    sn_value *const *scoring = found->scoring->inputs;
    sn_value *const *mixing = found->mixing->inputs;
    const sn_type *const operands[] = {&scoring[0]->type, &scoring[1]->type, &mixing[1]->type,
                                       &found->mixing->outputs[0]->type, &found->frame};
    for (size_t i = 0; i < SN_COUNT_OF(operands); i++) {
        if (!sn_shape_computable(found->mixing, operands[i])) {
            return false;
        }
    }
    return same_batch(&scoring[0]->type, &scoring[1]->type) &&
           same_batch(&mixing[0]->type, &mixing[1]->type);
}

static bool masks_may_widen(const attention *found) {
    return !sn_type_same_shape(&found->scoring->outputs[0]->type, &found->frame);
}

/* True if each Where's filling is still low enough to replace a score once it has been scaled. */
static bool fillings_stay_low(const attention *found) {
    double scale = 1;
    bool low = true;
    for (int i = 0; i < found->stage_count; i++) {
        const stage at = found->stages[i];
        double number = 0;
        if (is_scaling(at.node) && sn_value_scalar(at.node->inputs[1 - at.input], &number)) {
            scale *= sn_node_is(at.node, "Mul") ? number : 1 / number;
        } else if (sn_node_is(at.node, "Where") &&
                   sn_value_scalar(at.node->inputs[3 - at.input], &number)) {
            low &= number * scale <= 2 * SN_REPLACING_MASK;
        }
    }
    return low;
}

static bool is_feasible(attention *found) {
    bool masked = false;
    for (int i = found->stage_count - 1; i >= 0; i--) {
        const sn_node *node = found->stages[i].node;
        /* A factor that is not a constant might undo the hiding. */
        if (masked && is_scaling(node) && !node->inputs[1 - found->stages[i].input]->is_constant) {
            return false;
        }
        masked |= mask_of(found->stages[i]) != NULL;
        found->reshaped |= keeps_matrices(node);
        found->selects |= sn_node_is(node, "Where");
    }
    if (!fillings_stay_low(found)) {
        return false;
    }
    if (found->reshaped) {
        return choose_frame(found);
    }
    return !masks_may_widen(found) || sn_shape_computable(found->mixing, &found->frame);
}

typedef struct operands {
    sn_value *inputs[4]; /* queries, keys, values, mask */
    double scale;
} operands;

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK
};

static sn_value *without_scale(sn_value *value, double *scale) {
    const sn_affine line = sn_scaling_of(value);
    if (line.scale <= 0) {
        return value;
    }
    *scale *= line.scale;
    return line.base;
}

static snug_status take_keys(const attention *found, operands *fused) {
    sn_value *keys = without_scale(found->scoring->inputs[1], &fused->scale);
    int rank = keys->type.rank;
    int64_t order[SN_MAX_RANK];
    sn_moving_order(rank, rank - 1, rank - 2, order);
    SN_TRY(sn_view_transposed(found->mixing, order, &keys));
    fused->inputs[KEYS] = without_scale(keys, &fused->scale);
    return SNUG_OK;
}

/* *result = op(*result, operand) */
static snug_status apply(sn_node *before, const char *op_name, sn_value *operand,
                         sn_value **result) {
    SN_TRY(sn_insert_value(before, op_name, (sn_value *[]){*result, operand}, 2, result));
    return sn_settle_constant(result);
}

static snug_status take_scaling(sn_node *before, stage at, operands *fused) {
    sn_value *factor = at.node->inputs[1 - at.input];
    double number = 0;
    if (!sn_value_scalar(factor, &number)) {
        return apply(before, at.node->op->name, factor, &fused->inputs[QUERIES]);
    }
    fused->scale *= sn_node_is(at.node, "Mul") ? number : 1 / number;
    bool masked = fused->inputs[MASK] != NULL;
    return masked ? apply(before, at.node->op->name, factor, &fused->inputs[MASK]) : SNUG_OK;
}

static snug_status take_selection(sn_node *before, stage at, sn_value **mask) {
    sn_value *inputs[] = {at.node->inputs[0], at.node->inputs[1], at.node->inputs[2]};
    if (*mask == NULL) {
        SN_TRY(sn_make_scalar(before->graph, at.node->outputs[0]->type.dtype, 0, mask));
    }
    inputs[at.input] = *mask;
    SN_TRY(sn_insert_value(before, "Where", inputs, 3, mask));
    return sn_settle_constant(mask);
}

static snug_status take_stage(sn_node *before, stage at, operands *fused) {
    sn_value **mask = &fused->inputs[MASK];
    if (is_scaling(at.node)) {
        return take_scaling(before, at, fused);
    }
    if (sn_node_is(at.node, "Where")) {
        return take_selection(before, at, mask);
    }
    if (sn_node_is(at.node, "Add") && *mask != NULL) {
        return apply(before, "Add", mask_of(at), mask);
    }
    *mask = sn_node_is(at.node, "Add") ? mask_of(at) : *mask;
    return SNUG_OK;
}

/* The fused node's mask cannot widen the scores, so the queries and keys stretch beforehand. */
static snug_status stretch_to_frame(const attention *found, operands *fused) {
    sn_type rows = found->frame;
    const sn_type columns = {.rank = 2, .dims = {rows.dims[rows.rank - 1], 1}};
    rows.dims[rows.rank - 1] = 1;
    SN_TRY(sn_view_expanded(found->mixing, &rows, &fused->inputs[QUERIES]));
    return sn_view_expanded(found->mixing, &columns, &fused->inputs[KEYS]);
}

static snug_status enter_frame(const attention *found, operands *fused) {
    if (!found->reshaped) {
        return masks_may_widen(found) ? stretch_to_frame(found, fused) : SNUG_OK;
    }
    sn_type shape = found->frame;
    for (int i = QUERIES; i <= VALUES; i++) {
        const sn_type *own = &fused->inputs[i]->type;
        shape.dims[shape.rank - 2] = own->dims[own->rank - 2];
        shape.dims[shape.rank - 1] = own->dims[own->rank - 1];
        SN_TRY(sn_view_reshaped(found->mixing, &shape, &fused->inputs[i]));
    }
    return SNUG_OK;
}

snug_status sn_fuse_attention(sn_node *node) {
    attention found = {0};
    if (!find_matmuls(&found, node) || !is_feasible(&found)) {
        return SNUG_OK;
    }
    operands fused = {.inputs[VALUES] = node->inputs[1], .scale = 1};
    fused.inputs[QUERIES] = without_scale(found.scoring->inputs[0], &fused.scale);
    SN_TRY(take_keys(&found, &fused));
    for (int i = found.stage_count - 1; i >= 0; i--) {
        SN_TRY(take_stage(node, found.stages[i], &fused));
    }
    SN_TRY(enter_frame(&found, &fused));

    sn_node *whole = NULL;
    int count = fused.inputs[MASK] != NULL ? 4 : 3;
    SN_TRY(sn_insert_node(node, "ScaledAttention", fused.inputs, count, &whole));
    SN_TRY(sn_node_set_float(whole, "scale", (float)fused.scale));
    SN_TRY(found.guarded ? sn_node_set_int(whole, "zero_if_hidden", 1) : SNUG_OK);
    SN_TRY(found.guarded ? sn_node_set_int(whole, "zero_if_nan", 1) : SNUG_OK);
    SN_TRY(found.selects ? sn_node_set_int(whole, "mask_replaces", 1) : SNUG_OK);
    if (!found.reshaped) {
        return sn_node_supersede(whole, node->outputs[0]);
    }
    SN_TRY(sn_node_infer(whole));
    sn_value *result = whole->outputs[0];
    SN_TRY(sn_view_reshaped(node, &node->outputs[0]->type, &result));
    return sn_value_forward(node->outputs[0], result);
}
