/* GreedyNms: its rules for scores and boxes, and its reference kernel. In the common subset of C
 * and CUDA.
 *
 * A row is a picture, or with `by_class` one class of a picture. Its candidates are the pairs of a
 * box and a class whose score passes. Each has a record, which sorts the best first: the score's
 * key in the high half, and the pair's place in the row in the low. */
#pragma once

#include <float.h>

#include "ops/access.h"
#include "ops/select/order.h"

#define SN_NO_RECORD UINT64_MAX

typedef struct __attribute__((aligned(8))) sn_nms_candidate {
    float left, top, right, bottom;
    int32_t group; /* only candidates of one group compete */
    uint32_t pair;
} sn_nms_candidate;

typedef struct {
    sn_tensor boxes;   /* [batch, boxes, 1 or classes, 4] */
    sn_tensor scores;  /* [batch, boxes, classes] */
    sn_tensor anchors; /* [batch, boxes, 4], or absent */
    sn_tensor counts;  /* [batch, rows of a picture] */
    /* These are [batch, rows of a picture * limit, ...], and may be absent. */
    sn_tensor kept_boxes;
    sn_tensor kept_scores;
    sn_tensor kept_classes;
    sn_tensor kept_numbers;
    int64_t rows;
    int64_t length;     /* the pairs in a row */
    int64_t considered; /* of a row's best candidates; at most `length` */
    int64_t limit;
    int64_t background;
    float score_threshold;
    float iou_threshold;
    float pixel;    /* added to every side: 0 or 1 */
    bool inclusive; /* a score or an overlap that equals its threshold counts as above it */
    bool by_class;
    bool ignores_class;
    bool is_centred;
    bool has_logits;
    void *workspace;
} sn_greedy_nms_args;

typedef struct sn_nms_pair {
    uint32_t picture, number, label;
} sn_nms_pair;

SN_ELEMENT sn_nms_pair sn_nms_pair_at(const sn_greedy_nms_args *args, int64_t row, uint32_t place) {
    uint32_t classes = (uint32_t)args->scores.dims[2];
    sn_nms_pair of_class = {(uint32_t)row / classes, place, (uint32_t)row % classes};
    sn_nms_pair of_picture = {(uint32_t)row, place / classes, place % classes};
    return args->by_class ? of_class : of_picture;
}

SN_ELEMENT uint64_t sn_nms_record(const sn_greedy_nms_args *args, float score, uint32_t label,
                                  uint32_t place) {
    bool passes = args->inclusive ? score >= args->score_threshold : score > args->score_threshold;
    return passes && label != args->background ? (uint64_t)~sn_key_of_float(score) << 32 | place
                                               : SN_NO_RECORD;
}

/* Two opposite corners. Without anchors, corners stay in the order in which they came. */
SN_ELEMENT void sn_nms_decode(const sn_greedy_nms_args *args, sn_nms_pair pair, float *corners) {
    int64_t set = args->boxes.dims[2] > 1 ? pair.label : 0;
    bool has_anchors = sn_is_present(&args->anchors);
    for (int i = 0; i < 2; i++) {
        float first = (float)sn_get(&args->boxes, pair.picture, pair.number, set, i);
        float second = (float)sn_get(&args->boxes, pair.picture, pair.number, set, i + 2);
        float anchor_first = (float)sn_get(&args->anchors, pair.picture, pair.number, i, 0);
        float anchor_second = (float)sn_get(&args->anchors, pair.picture, pair.number, i + 2, 0);
        corners[i] = first;
        corners[i + 2] = second;
        if (args->is_centred) {
            float centre = has_anchors ? first * anchor_second + anchor_first : first;
            float size = has_anchors ? anchor_second * expf(second) : second;
            corners[i] = centre - size / 2;
            corners[i + 2] = centre + size / 2;
        } else if (has_anchors) {
            corners[i] = fminf(first, second) + fminf(anchor_first, anchor_second);
            corners[i + 2] = fmaxf(first, second) + fmaxf(anchor_first, anchor_second);
        }
    }
}

SN_ELEMENT sn_nms_candidate sn_load_candidate(const sn_greedy_nms_args *args, int64_t row,
                                              uint64_t record) {
    sn_nms_pair pair = sn_nms_pair_at(args, row, (uint32_t)record);
    float corners[4];
    sn_nms_decode(args, pair, corners);
    sn_nms_candidate candidate = {
        fminf(corners[0], corners[2]),
        fminf(corners[1], corners[3]),
        fmaxf(corners[0], corners[2]),
        fmaxf(corners[1], corners[3]),
        args->ignores_class ? 0 : (int32_t)pair.label,
        (uint32_t)record,
    };
    return candidate;
}

SN_ELEMENT bool sn_suppresses(const sn_greedy_nms_args *args, const sn_nms_candidate *a,
                              const sn_nms_candidate *b) {
    if (a->group != b->group) {
        return false;
    }
    float pixel = args->pixel;
    float width = fminf(a->right, b->right) - fmaxf(a->left, b->left);
    float height = fminf(a->bottom, b->bottom) - fmaxf(a->top, b->top);
    float shared = width >= 0 && height >= 0 ? sn_box_area(height + pixel, width + pixel) : 0;
    float either = sn_box_area(a->bottom - a->top + pixel, a->right - a->left + pixel) +
                   sn_box_area(b->bottom - b->top + pixel, b->right - b->left + pixel) - shared;
    /* Only a pair within rounding of the threshold needs the division. */
    float excess = shared - args->iou_threshold * either;
    if (fabsf(excess) > 1e-5f * either + FLT_MIN) {
        return excess > 0;
    }
    float overlap = shared > 0 ? shared / either : 0;
    return args->inclusive ? overlap >= args->iou_threshold : overlap > args->iou_threshold;
}

/* Writes one of a row's results. An unused one has zeros, and -1 for its box's number. */
SN_ELEMENT void sn_nms_report(const sn_greedy_nms_args *args, int64_t row, int64_t rank,
                              const sn_nms_candidate *kept, int64_t count) {
    int64_t picture = row / args->counts.dims[1];
    int64_t part = row % args->counts.dims[1];
    float corners[4] = {0, 0, 0, 0};
    float score = 0;
    sn_nms_pair pair = {0, 0, 0};
    if (rank < count) {
        pair = sn_nms_pair_at(args, row, kept[rank].pair);
        sn_nms_decode(args, pair, corners);
        score = (float)sn_get(&args->scores, picture, pair.number, pair.label, 0);
        score = args->has_logits ? 1 / (1 + expf(-score)) : score;
    }
    int64_t to = part * args->limit + rank;
    for (int i = 0; i < 4; i++) {
        sn_put(&args->kept_boxes, picture, to, i, 0, corners[i]);
    }
    sn_put(&args->kept_scores, picture, to, 0, 0, score);
    sn_put(&args->kept_classes, picture, to, 0, 0, pair.label);
    sn_put(&args->kept_numbers, picture, to, 0, 0, rank < count ? (double)pair.number : -1);
    if (rank == 0) {
        sn_put(&args->counts, picture, part, 0, 0, (double)count);
    }
}

/* Puts `record` in place of the worst, which is at the top of the heap. */
SN_ELEMENT void sn_heap_replace(uint64_t *heap, int64_t count, uint64_t record) {
    int64_t hole = 0;
    for (int64_t child = 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] <= record) {
            break;
        }
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = record;
}

/* Gives the row's best records in order, and then SN_NO_RECORD. */
SN_ELEMENT void sn_nms_rank(const sn_greedy_nms_args *args, int64_t row, uint64_t *records) {
    int64_t count = args->considered;
    for (int64_t i = 0; i < count; i++) {
        records[i] = SN_NO_RECORD;
    }
    sn_nms_pair first = sn_nms_pair_at(args, row, 0);
    int64_t end = args->by_class ? first.label + 1 : args->scores.dims[2];
    uint32_t place = 0;
    for (int64_t number = 0; number < args->scores.dims[1]; number++) {
        for (uint32_t label = first.label; label < end; label++) {
            float score = (float)sn_get(&args->scores, first.picture, number, label, 0);
            uint64_t record = sn_nms_record(args, score, label, place++);
            if (record < records[0]) {
                sn_heap_replace(records, count, record);
            }
        }
    }
    while (count-- > 1) {
        uint64_t worst = records[0];
        sn_heap_replace(records, count, records[count]);
        records[count] = worst;
    }
}

/* The workspace has `considered` records for each row, and then as many candidates for each. */
SN_ELEMENT void sn_greedy_nms_element(const sn_greedy_nms_args *args, int64_t row) {
    int64_t count = 0;
    sn_nms_candidate *kept = NULL;
    if (args->considered > 0) {
        uint64_t *all_records = (uint64_t *)args->workspace;
        uint64_t *records = all_records + row * args->considered;
        kept = (sn_nms_candidate *)(all_records + args->rows * args->considered) +
               row * args->considered;
        sn_nms_rank(args, row, records);
        for (int64_t i = 0;
             i < args->considered && records[i] != SN_NO_RECORD && count < args->limit; i++) {
            kept[count] = sn_load_candidate(args, row, records[i]);
            bool stays = true;
            for (int64_t rank = 0; stays && rank < count; rank++) {
                stays = !sn_suppresses(args, &kept[rank], &kept[count]);
            }
            count += stays;
        }
    }
    for (int64_t rank = 0; rank < args->limit; rank++) {
        sn_nms_report(args, row, rank, kept, count);
    }
}

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SN_GREEDY_BOXES,
    SN_GREEDY_SCORES,
    SN_GREEDY_ANCHORS,
    SN_GREEDY_INPUTS,
};

enum {
    SN_GREEDY_COUNTS,
    SN_GREEDY_KEPT_BOXES,
    SN_GREEDY_KEPT_SCORES,
    SN_GREEDY_KEPT_CLASSES,
    SN_GREEDY_KEPT_NUMBERS,
    SN_GREEDY_OUTPUTS,
};

struct sn_node;

/* Takes every input and output, present or not. Leaves the workspace to the caller. */
sn_greedy_nms_args sn_greedy_nms_arguments(const struct sn_node *node, const sn_tensor *inputs,
                                           const sn_tensor *outputs);

#ifdef __cplusplus
}
#endif
