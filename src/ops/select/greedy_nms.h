/* GreedyNms: its rule for two boxes, and its reference kernel. In the common subset of C and CUDA.
 */
#pragma once

#include "ops/access.h"

typedef struct {
    sn_tensor kept;  /* [rows, limit]: the places of the boxes that stay, then -1 */
    sn_tensor boxes; /* [rows, length, 4]: two opposite corners, from the best box down */
    sn_tensor
        groups; /* [rows, length]: only boxes of one group compete; a negative one ends the row */
    float threshold;
    float pixel;    /* added to every side: 0 or 1 */
    bool inclusive; /* an overlap equal to the threshold suppresses too */
} sn_greedy_nms_args;

typedef struct sn_nms_candidate {
    float left, top, right, bottom;
    int32_t group;
} sn_nms_candidate;

SN_ELEMENT sn_nms_candidate sn_load_candidate(const sn_greedy_nms_args *args, int64_t row,
                                              int64_t place) {
    float corners[4];
    for (int i = 0; i < 4; i++) {
        corners[i] = (float)sn_get(&args->boxes, row, place, i, 0);
    }
    sn_nms_candidate box = {
        fminf(corners[0], corners[2]),
        fminf(corners[1], corners[3]),
        fmaxf(corners[0], corners[2]),
        fmaxf(corners[1], corners[3]),
        (int32_t)sn_load_int(&args->groups, sn_offset_of(&args->groups, row, place, 0, 0)),
    };
    return box;
}

SN_ELEMENT bool sn_suppresses(const sn_greedy_nms_args *args, sn_nms_candidate a,
                              sn_nms_candidate b) {
    if (a.group != b.group) {
        return false;
    }
    float pixel = args->pixel;
    float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
    float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
    float shared = width >= 0 && height >= 0 ? (width + pixel) * (height + pixel) : 0;
    float both = (a.right - a.left + pixel) * (a.bottom - a.top + pixel) +
                 (b.right - b.left + pixel) * (b.bottom - b.top + pixel);
    float overlap = shared > 0 ? shared / (both - shared) : 0;
    return args->inclusive ? overlap >= args->threshold : overlap > args->threshold;
}

SN_ELEMENT int64_t *sn_kept_place(const sn_greedy_nms_args *args, int64_t row, int64_t rank) {
    return (int64_t *)args->kept.data + sn_offset_of(&args->kept, row, rank, 0, 0);
}

SN_ELEMENT void sn_greedy_nms_element(const sn_greedy_nms_args *args, int64_t row) {
    int64_t count = 0;
    for (int64_t place = 0; place < args->boxes.dims[1] && count < args->kept.dims[1]; place++) {
        sn_nms_candidate box = sn_load_candidate(args, row, place);
        if (box.group < 0) {
            break;
        }
        bool stays = true;
        for (int64_t rank = 0; stays && rank < count; rank++) {
            stays = !sn_suppresses(
                args, sn_load_candidate(args, row, *sn_kept_place(args, row, rank)), box);
        }
        if (stays) {
            *sn_kept_place(args, row, count++) = place;
        }
    }
    for (; count < args->kept.dims[1]; count++) {
        *sn_kept_place(args, row, count) = -1;
    }
}

#ifdef __cplusplus
extern "C" {
#endif

struct sn_node;

sn_greedy_nms_args sn_greedy_nms_arguments(const struct sn_node *node, const sn_tensor *boxes,
                                           const sn_tensor *groups, const sn_tensor *kept);

#ifdef __cplusplus
}
#endif
