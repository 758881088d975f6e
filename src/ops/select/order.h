/* The order of elements and the overlap of boxes, as every device must see them. */
#pragma once

#include "ops/element.h"

/* Keys compare as unsigned integers. NaN comes after every number, and the two zeros are equal. */
SN_ELEMENT uint32_t sn_key_of_float(float value) {
    if (isnan(value)) {
        return UINT32_MAX;
    }
    uint32_t bits = value == 0 ? 0 : sn_bits_from_float(value);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

SN_ELEMENT uint64_t sn_load_key(const sn_tensor *tensor, int64_t at) {
    const uint64_t sign = (uint64_t)1 << 63;
    if (!sn_holds_reals(tensor)) {
        return (uint64_t)sn_load_int(tensor, at) ^ (tensor->dtype == SNUG_UINT64 ? 0 : sign);
    }
    double value = sn_load_real(tensor, at);
    if (isnan(value)) {
        return UINT64_MAX;
    }
    uint64_t bits = 0;
    if (value != 0) {
        memcpy(&bits, &value, sizeof bits);
    }
    return bits & sign ? ~bits : bits | sign;
}

/* NonMaxSuppression's settings for one call. */
typedef struct sn_suppression {
    int64_t limit; /* boxes kept for each class; at most as many as there are */
    float overlap_threshold;
    float score_threshold;
    bool has_score_threshold;
    bool centred;
} sn_suppression;

/* A NaN score never passes. */
SN_ELEMENT bool sn_score_passes(const sn_suppression *rule, float score) {
    return rule->has_score_threshold ? score > rule->score_threshold : !isnan(score);
}

typedef struct sn_box {
    float top;
    float left;
    float bottom;
    float right;
} sn_box;

/* `boxes` is [batch, box, 4]. A box with a NaN in it becomes a point, which overlaps nothing. */
SN_ELEMENT sn_box sn_load_box(const sn_tensor *boxes, int64_t batch, int64_t index, bool centred) {
    int64_t at = batch * boxes->strides[0] + index * boxes->strides[1];
    float a = (float)sn_load_real(boxes, at);
    float b = (float)sn_load_real(boxes, at + boxes->strides[2]);
    float c = (float)sn_load_real(boxes, at + 2 * boxes->strides[2]);
    float d = (float)sn_load_real(boxes, at + 3 * boxes->strides[2]);
    sn_box box = {a < c ? a : c, b < d ? b : d, a < c ? c : a, b < d ? d : b};
    if (centred) {
        sn_box around = {b - d / 2, a - c / 2, b + d / 2, a + c / 2};
        box = around;
    }
    sn_box point = {0, 0, 0, 0};
    return box.top <= box.bottom && box.left <= box.right ? box : point;
}

/* Rounded by itself, never fused with a sum, so that devices agree at the threshold. */
SN_ELEMENT float sn_box_area(float height, float width) {
#ifdef __CUDACC__
    return __fmul_rn(height, width);
#else
    return height * width;
#endif
}

SN_ELEMENT bool sn_boxes_overlap(sn_box a, sn_box b, float threshold) {
    float height = (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
    float width = (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
    if (!(height > 0 && width > 0)) {
        return false;
    }
    float shared = sn_box_area(height, width);
    float both = sn_box_area(a.bottom - a.top, a.right - a.left) +
                 sn_box_area(b.bottom - b.top, b.right - b.left);
    return shared / (both - shared) > threshold;
}
