/* Reference kernels of the operators that sort and select. */
#pragma once

#include "ops/select/greedy_nms.h"
#include "ops/select/order.h"
#include "ops/select/rotated_nms.h"

#define SN_SELECT_ELEMENTS(X)                                                                      \
    X(running_total)                                                                               \
    X(mark_nonzero)                                                                                \
    X(list_nonzero)                                                                                \
    X(compare_rotated)                                                                             \
    X(keep_rotated)                                                                                \
    X(sort_keys)                                                                                   \
    X(sort_merge) X(top_k) X(suppress) X(list_kept) X(find_groups) X(describe_groups) X(greedy_nms)

/* Replaces each count with the sum of those before it. Launched once. */
typedef struct {
    int64_t *counts;
    int64_t length;
    int64_t *total;
} sn_running_total_args;

SN_ELEMENT void sn_running_total_element(const sn_running_total_args *args, int64_t index) {
    (void)index;
    int64_t total = 0;
    for (int64_t i = 0; i < args->length; i++) {
        int64_t count = args->counts[i];
        args->counts[i] = total;
        total += count;
    }
    *args->total = total;
}

/* NonZero works in tiles. A tile has a bit for each of its elements, in row-major order. */
#define SN_TILE_WORDS 32
#define SN_TILE_BITS 1024

typedef struct {
    sn_tensor input;
    int64_t length;
    uint32_t *marks; /* may be NULL */
    int64_t *counts;
} sn_mark_nonzero_args;

SN_ELEMENT void sn_mark_nonzero_element(const sn_mark_nonzero_args *args, int64_t tile) {
    int64_t count = 0;
    for (int64_t word = tile * SN_TILE_WORDS; word < (tile + 1) * SN_TILE_WORDS; word++) {
        uint32_t marks = 0;
        for (int bit = 0; bit < 32 && word * 32 + bit < args->length; bit++) {
            int64_t at = sn_locate_index(&args->input, word * 32 + bit);
            uint32_t mark = sn_load_real(&args->input, at) != 0;
            marks |= mark << bit;
            count += mark;
        }
        if (args->marks != NULL) {
            args->marks[word] = marks;
        }
    }
    args->counts[tile] = count;
}

SN_ELEMENT int sn_count_bits(uint32_t word) {
#ifdef __CUDACC__
    return __popc(word);
#else
    return __builtin_popcount(word);
#endif
}

typedef struct {
    sn_tensor output; /* [rank, count] */
    int64_t dims[SN_MAX_RANK];
    const uint32_t *marks;
    const int64_t *starts; /* the marks in earlier tiles */
} sn_list_nonzero_args;

SN_ELEMENT void sn_list_nonzero_element(const sn_list_nonzero_args *args, int64_t word) {
    uint32_t marks = args->marks[word];
    if (marks == 0) {
        return;
    }
    const sn_tensor *output = &args->output;
    int64_t column = args->starts[word / SN_TILE_WORDS];
    for (int64_t earlier = word - word % SN_TILE_WORDS; earlier < word; earlier++) {
        column += sn_count_bits(args->marks[earlier]);
    }
    for (; marks != 0 && column < output->dims[1]; marks &= marks - 1, column++) {
        int64_t *coordinates = (int64_t *)output->data + column * output->strides[1];
        int64_t index = word * 32 + sn_count_bits(~marks & (marks - 1));
        for (int64_t axis = output->dims[0] - 1; axis > 0; axis--) {
            coordinates[axis * output->strides[0]] = index % args->dims[axis];
            index /= args->dims[axis];
        }
        coordinates[0] = index;
    }
}

/* A stable merge sort of rows of `length` items, each of which is `width` keys. */

typedef struct {
    sn_tensor input; /* its row-major order is that of the keys */
    uint64_t *keys;
    uint64_t flip; /* all ones, for a descending order */
} sn_sort_keys_args;

SN_ELEMENT void sn_sort_keys_element(const sn_sort_keys_args *args, int64_t index) {
    int64_t at = sn_locate_index(&args->input, index);
    args->keys[index] = sn_load_key(&args->input, at) ^ args->flip;
}

SN_ELEMENT int sn_compare_items(const uint64_t *keys, int64_t width, int64_t a, int64_t b) {
    for (int64_t i = 0; i < width; i++) {
        if (keys[a * width + i] != keys[b * width + i]) {
            return keys[a * width + i] < keys[b * width + i] ? -1 : 1;
        }
    }
    return 0;
}

typedef struct {
    const uint64_t *keys;
    const int64_t *from; /* each row's items in sorted runs; NULL while they lie as they came */
    int64_t *to;
    int64_t length;
    int64_t width;
    int64_t run;
} sn_sort_merge_args;

/* An item's place is its place in its own run, plus the items before it in the other. */
SN_ELEMENT void sn_sort_merge_element(const sn_sort_merge_args *args, int64_t index) {
    int64_t place = index % args->length;
    int64_t row = index - place;
    const uint64_t *keys = args->keys + row * args->width;
    int64_t item = args->from != NULL ? args->from[index] : place;
    int64_t own = place & ~(args->run - 1);
    int64_t other = own ^ args->run;
    int64_t low = other;
    int64_t high = other + args->run < args->length ? other + args->run : args->length;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        int64_t rival = args->from != NULL ? args->from[row + middle] : middle;
        int order = sn_compare_items(keys, args->width, rival, item);
        if (order < 0 || (order == 0 && other < own)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    args->to[row + (own & other) + (place - own) + (low - other)] = item;
}

/* Each tensor has the chosen axis last. */
typedef struct {
    sn_tensor values;
    sn_tensor indices; /* may be absent */
    sn_tensor input;
    const int64_t *order;
} sn_top_k_args;

SN_ELEMENT void sn_top_k_element(const sn_top_k_args *args, int64_t index) {
    int last = args->input.rank - 1;
    int64_t k = args->values.dims[last];
    int64_t row = index / k * args->input.dims[last];
    int64_t item = args->order[row + index % k];
    sn_move(&args->values, sn_locate_index(&args->values, index), &args->input,
            sn_locate_index(&args->input, row + item));
    if (args->indices.dtype != SNUG_DTYPE_NONE) {
        sn_store_int(&args->indices, sn_locate_index(&args->indices, index), item);
    }
}

/* NonMaxSuppression has a row for each class of each batch. */
typedef struct {
    sn_tensor boxes;
    sn_tensor scores;
    sn_suppression rule;
    int64_t *order; /* each row's boxes from the best down; the kept ones move to its front */
    int64_t *counts;
} sn_suppress_args;

SN_ELEMENT void sn_suppress_element(const sn_suppress_args *args, int64_t row) {
    const sn_suppression *rule = &args->rule;
    int64_t length = args->scores.dims[2];
    int64_t batch = row / args->scores.dims[1];
    int64_t *order = args->order + row * length;
    int64_t count = 0;
    for (int64_t i = 0; i < length && count < rule->limit; i++) {
        int64_t at = sn_locate_index(&args->scores, row * length + order[i]);
        bool keep = sn_score_passes(rule, (float)sn_load_real(&args->scores, at));
        sn_box box = sn_load_box(&args->boxes, batch, order[i], rule->centred);
        for (int64_t j = 0; keep && j < count; j++) {
            sn_box kept = sn_load_box(&args->boxes, batch, order[j], rule->centred);
            keep = !sn_boxes_overlap(box, kept, rule->overlap_threshold);
        }
        if (keep) {
            order[count++] = order[i];
        }
    }
    args->counts[row] = count;
}

typedef struct {
    sn_tensor output;      /* [rows * limit, 3] */
    const int64_t *kept;   /* `pitch` for each row */
    const int64_t *starts; /* the boxes kept in earlier rows */
    const int64_t *total;
    int64_t rows;
    int64_t classes;
    int64_t limit;
    int64_t pitch;
} sn_list_kept_args;

SN_ELEMENT void sn_list_kept_element(const sn_list_kept_args *args, int64_t index) {
    int64_t row = index / args->limit;
    int64_t place = index % args->limit;
    int64_t line = args->starts[row] + place;
    if (line < (row + 1 < args->rows ? args->starts[row + 1] : *args->total)) {
        int64_t *triple = (int64_t *)args->output.data + line * args->output.strides[0];
        triple[0] = row / args->classes;
        triple[args->output.strides[1]] = row % args->classes;
        triple[2 * args->output.strides[1]] = args->kept[row * args->pitch + place];
    }
}

/* Unique. Equal items form a group, which its first item leads. A leader has a seat: its place in
 * the sorted order or in the input, as the result is to be ordered. Groups are numbered by seat. */
typedef struct {
    const uint64_t *keys;
    const int64_t *order;
    int64_t length;
    int64_t width;
    bool sorted;
    int64_t *seats; /* 1 where a leader sits; after the running total, its group's number */
} sn_find_groups_args;

/* The first sorted place whose item compares with `item` as `least` or above. */
SN_ELEMENT int64_t sn_find_place(const sn_find_groups_args *groups, int64_t item, int least) {
    int64_t low = 0;
    int64_t high = groups->length;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (sn_compare_items(groups->keys, groups->width, groups->order[middle], item) < least) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

SN_ELEMENT void sn_find_groups_element(const sn_find_groups_args *args, int64_t place) {
    int64_t item = args->order[place];
    args->seats[args->sorted ? place : item] =
        place == 0 || sn_compare_items(args->keys, args->width, args->order[place - 1], item) != 0;
}

typedef struct {
    sn_find_groups_args groups;
    int64_t *leaders; /* each of these three may be NULL */
    int64_t *numbers;
    int64_t *sizes;
} sn_describe_groups_args;

SN_ELEMENT void sn_describe_groups_element(const sn_describe_groups_args *args, int64_t item) {
    const sn_find_groups_args *groups = &args->groups;
    int64_t first = sn_find_place(groups, item, 0);
    int64_t leader = groups->order[first];
    int64_t number = groups->seats[groups->sorted ? first : leader];
    if (args->numbers != NULL) {
        args->numbers[item] = number;
    }
    if (leader == item && args->leaders != NULL) {
        args->leaders[number] = item;
    }
    if (leader == item && args->sizes != NULL) {
        args->sizes[number] = sn_find_place(groups, item, 1) - first;
    }
}
