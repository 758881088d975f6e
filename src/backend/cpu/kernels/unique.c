/* Unique. Where the reference kernels search for each item's place, these walk in order. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Unique");
}

static int64_t item_at(const sn_sort_merge_args *args, int64_t place) {
    return args->from != NULL ? args->from[place] : place;
}

/* Unique sorts one row. Of equal items, those of the earlier run go first. */
static void merge_pairs(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_sort_merge_args args = *(const sn_sort_merge_args *)context;
    for (int64_t pair = begin; pair < end; pair++) {
        int64_t left = 2 * pair * args.run;
        int64_t middle = SN_MIN(left + args.run, args.length);
        int64_t stop = SN_MIN(middle + args.run, args.length);
        int64_t right = middle;
        int64_t *to = args.to + left;
        while (left < middle && right < stop) {
            int64_t a = item_at(&args, left);
            int64_t b = item_at(&args, right);
            bool takes_right = args.width == 1 ? args.keys[b] < args.keys[a]
                                               : sn_compare_items(args.keys, args.width, b, a) < 0;
            *to++ = a + takes_right * (b - a);
            right += takes_right;
            left += !takes_right;
        }
        while (left < middle) {
            *to++ = item_at(&args, left++);
        }
        while (right < stop) {
            *to++ = item_at(&args, right++);
        }
    }
}

/* The sorted place after the group that starts at `first`. */
static int64_t end_of_group(const sn_find_groups_args *groups, int64_t first) {
    int64_t end = first + 1;
    while (end < groups->length &&
           sn_compare_items(groups->keys, groups->width, groups->order[first],
                            groups->order[end]) == 0) {
        end++;
    }
    return end;
}

static int64_t *seat_of(const sn_find_groups_args *groups, int64_t place) {
    return &groups->seats[groups->sorted ? place : groups->order[place]];
}

static void find_groups(const sn_find_groups_args *groups) {
    memset(groups->seats, 0, (size_t)groups->length * sizeof *groups->seats);
    for (int64_t first = 0; first < groups->length; first = end_of_group(groups, first)) {
        *seat_of(groups, first) = 1;
    }
}

static void describe_groups(const sn_describe_groups_args *args) {
    const sn_find_groups_args *groups = &args->groups;
    for (int64_t first = 0, end = 0; first < groups->length; first = end) {
        end = end_of_group(groups, first);
        int64_t number = *seat_of(groups, first);
        if (args->leaders != NULL) {
            args->leaders[number] = groups->order[first];
        }
        if (args->sizes != NULL) {
            args->sizes[number] = end - first;
        }
        for (int64_t place = first; place < end && args->numbers != NULL; place++) {
            args->numbers[groups->order[place]] = number;
        }
    }
}

static bool substitute(const sn_device *device, int element, const void *arguments, int64_t count) {
    if (element == SN_ELEMENT_sort_merge) {
        int64_t pair = 2 * ((const sn_sort_merge_args *)arguments)->run;
        sn_cpu_parallel(device, sn_divide_up(count, pair), 12 * (double)pair, merge_pairs,
                        arguments);
    } else if (element == SN_ELEMENT_find_groups) {
        find_groups(arguments);
    } else if (element == SN_ELEMENT_describe_groups) {
        describe_groups(arguments);
    } else {
        return false;
    }
    return true;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cpu_launch_substituted(step, frame, substitute);
}

const sn_kernel_class sn_cpu_unique = {
    .name = "unique",
    .accepts = accepts,
    .plan = sn_cpu_plan_substituted,
    .launch = launch,
};
