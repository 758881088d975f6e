/* Names in the default domain that are not ONNX's: experiments of its first releases, which old
 * converters still write, and one of ONNX Runtime's. */
#include "onnx/foreign/foreign.h"

static snug_status lower_affine(sn_onnx_draft *draft) {
    sn_value *x = draft->node->inputs[0];
    sn_value *scaled = sn_draft_scaled(draft, x, sn_draft_take_float(draft, "alpha", 1));
    sn_value *shift = sn_draft_real_like(draft, sn_draft_take_float(draft, "beta", 0), x);
    return SN_FINISH(draft, SN_APPLY(draft, "Add", scaled, shift));
}

static snug_status lower_image_scaler(sn_onnx_draft *draft) {
    sn_value *x = draft->node->inputs[0];
    sn_value *result = sn_draft_scaled(draft, x, sn_draft_take_float(draft, "scale", 1));
    const sn_attribute *bias = sn_draft_take(draft, "bias", SN_ATTRIBUTE_FLOATS);
    if (bias != NULL) {
        sn_value *shift = sn_draft_constant(draft, SNUG_FLOAT32, 1, bias->data, bias->count);
        shift = SN_APPLY(draft, "Unsqueeze", shift, SN_INTS(draft, 1, 2));
        result = SN_APPLY(draft, "Add", result, SN_APPLY(draft, "CastLike", shift, x));
    }
    return SN_FINISH(draft, result);
}

/* `border` holds left, top, right and bottom. `scale`, a height and a width, overrides the last
 * two. */
static snug_status lower_crop(sn_onnx_draft *draft) {
    int64_t border[4];
    int64_t size[2];
    sn_value *x = draft->node->inputs[0];
    bool has_size = sn_node_attribute(draft->node, "scale") != NULL;
    SN_TRY(sn_draft_take_sizes(draft, "border", 4, border));
    SN_TRY(has_size ? sn_draft_take_sizes(draft, "scale", 2, size) : SNUG_OK);
    sn_value *ends = has_size ? SN_INTS(draft, border[1] + size[0], border[0] + size[1])
                              : SN_APPLY(draft, "Sub", sn_draft_sizes(draft, x, 2, 4),
                                         SN_INTS(draft, border[3], border[2]));
    sn_value *starts = SN_INTS(draft, border[1], border[0]);
    return SN_FINISH(draft, SN_APPLY(draft, "Slice", x, starts, ends, SN_INTS(draft, 2, 3)));
}

static snug_status lower_simplified_layer_norm(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    sn_value *result = SN_APPLY(draft, "RMSNormalization", inputs[0], inputs[1]);
    return SN_FINISH(draft, sn_draft_with_rest(draft, result));
}

const sn_foreign_op sn_legacy_ops[] = {
    {"Affine", lower_affine, 1, 1},
    {"Crop", lower_crop, 1, 1},
    {"ImageScaler", lower_image_scaler, 1, 1},
    {"SimplifiedLayerNormalization", lower_simplified_layer_norm, 2, 2},
    {0},
};
