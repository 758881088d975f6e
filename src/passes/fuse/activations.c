/* Activations that were written out: Clip, HardSigmoid, HardSwish, Silu and Gelu.
 *
 * The last three are x * gate(x). Matching goes by what the arithmetic on scalars amounts to, so
 * the order and the grouping of factors do not matter. */
#include <math.h>

#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

#define ROOT_OF_TWO_OVER_PI 0.7978845608028654
#define GELU_CUBIC_TERM 0.044715

static snug_status replace_by_unary(sn_node *node, const char *op_name, sn_value *x) {
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(node, op_name, &x, 1, &fused));
    return sn_node_supersede(fused, node->outputs[0]);
}

/* Min(Max(x, low), high), Min(Relu(x), high) and Max(Min(x, high), low). */
snug_status sn_fuse_clip(sn_node *node) {
    bool is_min = sn_node_is(node, "Min");
    double outer = 0;
    double inner = 0;
    sn_value *bounded = is_min || sn_node_is(node, "Max") ? sn_beside_scalar(node, &outer) : NULL;
    const sn_node *relu = is_min ? sn_made_only_by(bounded, "Relu") : NULL;
    sn_value *x = relu != NULL
                      ? relu->inputs[0]
                      : sn_beside_scalar(sn_made_only_by(bounded, is_min ? "Max" : "Min"), &inner);
    double low = is_min ? inner : outer;
    double high = is_min ? outer : inner;
    if (x == NULL || !(low <= high)) {
        return SNUG_OK;
    }
    sn_node *clip = NULL;
    sn_value *inputs[] = {x, NULL, NULL};
    SN_TRY(sn_make_scalar(node->graph, x->type.dtype, low, &inputs[1]));
    SN_TRY(sn_make_scalar(node->graph, x->type.dtype, high, &inputs[2]));
    SN_TRY(sn_insert_node(node, "Clip", inputs, 3, &clip));
    return sn_node_supersede(clip, node->outputs[0]);
}

/* True if `line` takes the bounds of the Clip that is its base to 0 and 1. */
static bool clips_to_unit(sn_affine line) {
    const sn_node *clip = sn_made_by(line.base, "Clip");
    double low = 0;
    double high = 0;
    return clip != NULL && sn_value_scalar(sn_node_input(clip, 1), &low) &&
           sn_value_scalar(sn_node_input(clip, 2), &high) && line.scale > 0 &&
           sn_stands_for(line.scale * low + line.shift + 1, 1, line.base->type.dtype) &&
           sn_stands_for(line.scale * high + line.shift, 1, line.base->type.dtype);
}

snug_status sn_fuse_hard_sigmoid(sn_node *node) {
    const sn_affine outer = sn_affine_of_node(node);
    if (!clips_to_unit(outer)) {
        return SNUG_OK;
    }
    sn_value *clipped = outer.base->producer->inputs[0];
    sn_affine inner = sn_affine_of(clipped);
    bool clip_ends_here = outer.base->producer == node;
    if (clip_ends_here ? inner.base == clipped : sn_value_sole_user(outer.base) == NULL) {
        return SNUG_OK;
    }
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(node, "HardSigmoid", &inner.base, 1, &fused));
    SN_TRY(sn_node_set_float(fused, "alpha", (float)(outer.scale * inner.scale)));
    SN_TRY(sn_node_set_float(fused, "beta", (float)(outer.scale * inner.shift + outer.shift)));
    return sn_node_supersede(fused, node->outputs[0]);
}

/* A gate: scale * function(cubic(x)) + shift. */
typedef struct gate {
    sn_affine outer;
    const sn_node *function;
    double terms[SN_CUBIC_TERMS];
    snug_dtype dtype;
} gate;

static bool has_outer(const gate *found, double scale, double shift) {
    return sn_stands_for(found->outer.scale, scale, found->dtype) &&
           sn_stands_for(found->outer.shift, shift, found->dtype);
}

/* True if the gate's cubic, times `scale` plus `shift`, has these terms. */
static bool has_inner(const gate *found, double scale, double shift,
                      const double ideal[SN_CUBIC_TERMS]) {
    bool same = true;
    for (int i = 0; i < SN_CUBIC_TERMS; i++) {
        same &=
            sn_stands_for(scale * found->terms[i] + (i == 0 ? shift : 0), ideal[i], found->dtype);
    }
    return same;
}

/* x * Sigmoid(slope * x), which is QuickGELU for a slope of 1.702. */
static bool is_swish(const gate *found) {
    return sn_node_is(found->function, "Sigmoid") && has_outer(found, 1, 0) &&
           has_inner(found, 1, 0, (double[SN_CUBIC_TERMS]){0, found->terms[1]});
}

/* With another slope than 1, it is Silu(slope * x) / slope. A layer before it takes the first
 * factor into its weights, and the second goes to its epilogue or the next weights. Extreme slopes
 * are left alone, since the product could leave the range of 16 bits. */
static snug_status replace_by_swish(sn_node *node, sn_value *x, double slope) {
    if (sn_stands_for(slope, 1, x->type.dtype)) {
        return replace_by_unary(node, "Silu", x);
    }
    if (!(slope >= 0.5 && slope <= 2)) {
        return SNUG_OK;
    }
    sn_value *operands[] = {x, NULL};
    sn_node *quotient = NULL;
    SN_TRY(sn_make_scalar(node->graph, x->type.dtype, slope, &operands[1]));
    SN_TRY(sn_insert_value(node, "Mul", operands, 2, &operands[0]));
    SN_TRY(sn_insert_value(node, "Silu", operands, 1, &operands[0]));
    SN_TRY(sn_insert_node(node, "Div", operands, 2, &quotient));
    return sn_node_supersede(quotient, node->outputs[0]);
}

static bool is_hard_swish(const gate *found) {
    static const double ramp[SN_CUBIC_TERMS] = {0.5, 1.0 / 6};
    if (sn_node_is(found->function, "HardSigmoid")) {
        return has_outer(found, 1, 0) &&
               has_inner(found, sn_node_float(found->function, "alpha", 0.2f),
                         sn_node_float(found->function, "beta", 0.5f), ramp);
    }
    return clips_to_unit(found->outer) &&
           has_inner(found, found->outer.scale, found->outer.shift, ramp);
}

/* Erf and Tanh are odd, so a sign may sit on both sides of them, as in 1 - erf(-x). */
static bool is_gelu(const gate *found) {
    static const double exact[SN_CUBIC_TERMS] = {0, M_SQRT1_2};
    static const double approximate[SN_CUBIC_TERMS] = {0, ROOT_OF_TWO_OVER_PI, 0,
                                                       ROOT_OF_TWO_OVER_PI * GELU_CUBIC_TERM};
    bool is_exact = sn_node_is(found->function, "Erf");
    double sign = found->outer.scale < 0 ? -1 : 1;
    return (is_exact || sn_node_is(found->function, "Tanh")) && has_outer(found, sign * 0.5, 0.5) &&
           has_inner(found, sign, 0, is_exact ? exact : approximate);
}

static snug_status replace_by_gelu(sn_node *node, sn_value *x, bool approximate) {
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(node, "Gelu", &x, 1, &fused));
    SN_TRY(sn_node_set_string(fused, "approximate", approximate ? "tanh" : "none"));
    return sn_node_supersede(fused, node->outputs[0]);
}

snug_status sn_fuse_gate(sn_node *node) {
    if (sn_node_is(node, "Swish")) {
        return replace_by_swish(node, node->inputs[0], sn_node_float(node, "alpha", 1));
    }
    const sn_affine whole = sn_affine_of_node(node);
    const sn_node *product = whole.base == node->outputs[0] ? sn_made_by(whole.base, "Mul")
                                                            : sn_made_only_by(whole.base, "Mul");
    for (int side = 0; product != NULL && whole.shift == 0 && side < 2; side++) {
        const sn_affine x = sn_scaling_of(product->inputs[side]);
        gate found = {.outer = sn_affine_of(product->inputs[1 - side]),
                      .dtype = x.base->type.dtype};
        found.outer.scale *= whole.scale * x.scale;
        found.outer.shift *= whole.scale * x.scale;
        found.function = found.outer.base->producer;
        if (found.function == NULL || found.function->op->emit == NULL ||
            !sn_cubic_in(x.base, sn_node_input(found.function, 0), found.terms)) {
            continue;
        }
        if (is_swish(&found)) {
            return replace_by_swish(node, x.base, found.terms[1]);
        }
        if (is_hard_swish(&found)) {
            return replace_by_unary(node, "HardSwish", x.base);
        }
        if (is_gelu(&found)) {
            return replace_by_gelu(node, x.base, sn_node_is(found.function, "Tanh"));
        }
    }
    return SNUG_OK;
}
