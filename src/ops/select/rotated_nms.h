/* RotatedNms: the overlap of two rotated boxes, and the reference kernels. In the common subset of
 * C and CUDA.
 *
 * Candidates are taken a block at a time. One launch compares each of them, in parallel, with the
 * boxes kept so far and with the earlier ones of its block. A second then chooses among them. */
#pragma once

#include "ops/access.h"

#define SN_ROTATED_BLOCK 64

enum {
    SN_CLASHES_WITH_KEPT = 1,
    SN_CLASHES_WITH_MATE = 2, /* the candidate of the block that has the lane's number */
};

typedef struct {
    sn_tensor kept;   /* [rows, limit]: the places of the boxes that stay, then -1 */
    sn_tensor boxes;  /* [rows, length, 5]: centre, size and angle, from the best box down */
    sn_tensor passes; /* [rows, length]: the first that is false ends the row */
    int64_t *counts;  /* [rows]: the boxes kept before this block */
    uint8_t *clashes; /* [rows, candidates of a block, lanes] */
    int64_t first;    /* of the block */
    float threshold;
} sn_compare_rotated_args;

typedef sn_compare_rotated_args sn_keep_rotated_args;

/* The width runs along (cos angle, sin angle). */
typedef struct sn_rotated_box {
    float x, y, width, height, angle;
} sn_rotated_box;

SN_ELEMENT float sn_within(float value, float bound) {
    return fminf(fmaxf(value, -bound), bound);
}

/* The mean of sn_within(y, bound) as y goes evenly from `low` to `high`. */
SN_ELEMENT float sn_mean_within(float low, float high, float bound) {
    float first = sn_within(low, bound);
    float last = sn_within(high, bound);
    if (first == last) {
        return first;
    }
    float above = fmaxf(high - bound, 0);
    float below = fmaxf(-bound - low, 0);
    return ((last - first) * (first + last) / 2 + (above - below) * bound) / (high - low);
}

/* The signed area under an edge, within the rectangle that reaches this far from the origin. Over a
 * polygon's edges, these add up to the area that it shares with the rectangle. */
SN_ELEMENT float sn_area_under(const float *from, const float *to, float x_reach, float y_reach) {
    float start = sn_within(from[0], x_reach);
    float end = sn_within(to[0], x_reach);
    if (start == end) {
        return 0;
    }
    float a = from[1] + (to[1] - from[1]) * ((start - from[0]) / (to[0] - from[0]));
    float b = from[1] + (to[1] - from[1]) * ((end - from[0]) / (to[0] - from[0]));
    return (end - start) * sn_mean_within(fminf(a, b), fmaxf(a, b), y_reach);
}

/* Works in the frame of `a`, in which that box is upright around the origin. */
SN_ELEMENT float sn_shared_area(sn_rotated_box a, sn_rotated_box b) {
    float x = (b.x - a.x) * cosf(a.angle) + (b.y - a.y) * sinf(a.angle);
    float y = (b.y - a.y) * cosf(a.angle) - (b.x - a.x) * sinf(a.angle);
    float cosine = cosf(b.angle - a.angle);
    float sine = sinf(b.angle - a.angle);
    float corners[4][2];
    for (int i = 0; i < 4; i++) {
        float along = (i == 0 || i == 3 ? -b.width : b.width) / 2;
        float across = (i < 2 ? -b.height : b.height) / 2;
        corners[i][0] = x + along * cosine - across * sine;
        corners[i][1] = y + along * sine + across * cosine;
    }
    float area = 0;
    for (int i = 0; i < 4; i++) {
        area += sn_area_under(corners[i], corners[(i + 1) % 4], fabsf(a.width) / 2,
                              fabsf(a.height) / 2);
    }
    /* For boxes that lie apart, the terms cancel only to rounding. */
    return fabsf(area) > 1e-6f * a.width * a.height ? fabsf(area) : 0;
}

/* As in mmdeploy, a box without area overlaps every other wholly. */
SN_ELEMENT float sn_rotated_overlap(sn_rotated_box a, sn_rotated_box b) {
    if (fminf(a.width * a.height, b.width * b.height) < 1e-14f) {
        return 1;
    }
    float reach = (fabsf(a.width) + fabsf(a.height) + fabsf(b.width) + fabsf(b.height)) / 2;
    if (fabsf(a.x - b.x) > reach || fabsf(a.y - b.y) > reach) {
        return 0;
    }
    float shared = sn_shared_area(a, b);
    return shared / (a.width * a.height + b.width * b.height - shared);
}

SN_ELEMENT sn_rotated_box sn_load_rotated(const sn_tensor *boxes, int64_t row, int64_t place) {
    float items[5];
    for (int i = 0; i < 5; i++) {
        items[i] = (float)sn_get(boxes, row, place, i, 0);
    }
    sn_rotated_box box = {items[0], items[1], items[2], items[3], items[4]};
    return box;
}

SN_ELEMENT bool sn_is_candidate(const sn_compare_rotated_args *args, int64_t row, int64_t place) {
    return place < args->passes.dims[1] &&
           sn_load_int(&args->passes, sn_offset_of(&args->passes, row, place, 0, 0)) != 0;
}

SN_ELEMENT int64_t *sn_kept_rotated(const sn_compare_rotated_args *args, int64_t row,
                                    int64_t rank) {
    return (int64_t *)args->kept.data + sn_offset_of(&args->kept, row, rank, 0, 0);
}

/* For each row, candidate and lane. A lane takes every SN_ROTATED_BLOCK-th kept box. */
SN_ELEMENT void sn_compare_rotated_element(const sn_compare_rotated_args *args, int64_t index) {
    int64_t row = index;
    int64_t lane = sn_peel(&row, SN_ROTATED_BLOCK);
    int64_t candidate = sn_peel(&row, SN_ROTATED_BLOCK);
    int64_t count = args->first > 0 ? args->counts[row] : 0;
    if (count == args->kept.dims[1] || !sn_is_candidate(args, row, args->first + candidate)) {
        return;
    }
    sn_rotated_box box = sn_load_rotated(&args->boxes, row, args->first + candidate);
    int clash = 0;
    for (int64_t rank = lane; rank < count && clash == 0; rank += SN_ROTATED_BLOCK) {
        sn_rotated_box kept = sn_load_rotated(&args->boxes, row, *sn_kept_rotated(args, row, rank));
        clash = sn_rotated_overlap(kept, box) > args->threshold ? SN_CLASHES_WITH_KEPT : 0;
    }
    if (lane < candidate && clash == 0) {
        sn_rotated_box mate = sn_load_rotated(&args->boxes, row, args->first + lane);
        clash = sn_rotated_overlap(mate, box) > args->threshold ? SN_CLASHES_WITH_MATE : 0;
    }
    args->clashes[index] = (uint8_t)clash;
}

/* For each row. */
SN_ELEMENT void sn_keep_rotated_element(const sn_keep_rotated_args *args, int64_t row) {
    int64_t limit = args->kept.dims[1];
    int64_t count = args->first > 0 ? args->counts[row] : 0;
    uint64_t kept_mates = 0;
    for (int candidate = 0; candidate < SN_ROTATED_BLOCK && count < limit &&
                            sn_is_candidate(args, row, args->first + candidate);
         candidate++) {
        const uint8_t *lanes =
            args->clashes + (row * SN_ROTATED_BLOCK + candidate) * SN_ROTATED_BLOCK;
        bool clashes = false;
        for (int lane = 0; lane < SN_ROTATED_BLOCK; lane++) {
            clashes |= lanes[lane] == SN_CLASHES_WITH_KEPT ||
                       (lanes[lane] == SN_CLASHES_WITH_MATE && (kept_mates >> lane & 1) != 0);
        }
        if (!clashes) {
            kept_mates |= (uint64_t)1 << candidate;
            *sn_kept_rotated(args, row, count++) = args->first + candidate;
        }
    }
    args->counts[row] = count;
    for (; args->first == 0 && count < limit; count++) {
        *sn_kept_rotated(args, row, count) = -1;
    }
}
