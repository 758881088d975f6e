/* One depth-first attempt to fit items into a given capacity.
 *
 * Any placement can be settled so that each item rests on another or on the ground, so items are
 * stacked from the bottom up. A decision takes an item that nothing can get beneath any more, and
 * either puts it down there or sets it afloat, to rest on something placed later. A branch fails
 * once the unplaced items of some section no longer fit above the lowest of them. When the
 * unplaced items fall into groups that share no section, each group is solved by itself. */
#include "plan/search.h"

/* Bounds the stack. Groups keep splitting, so real problems stay far below it. */
#define DEEPEST_DESCENT 2048

typedef struct group {
    sn_item *first;
    sn_item *last; /* past the end; placed items may lie between */
    int32_t begin;
    int32_t end;
} group;

#define FOR_EACH_UNPLACED(item, within)                                                            \
    for (sn_item *item = (within)->first; item < (within)->last; item++)                           \
        if (!item->placed)

static bool clash(const sn_item *a, const sn_item *b) {
    return a->begin < b->end && b->begin < a->end;
}

static void remember(sn_placement_search *search, sn_item *item) {
    if (sn_vector_push(&search->trail, (sn_change){item, item->low, item->afloat}) != SNUG_OK) {
        search->status = SNUG_OUT_OF_MEMORY;
    }
}

static void set_placed(sn_placement_search *search, sn_item *item, bool placed) {
    item->placed = placed;
    for (int32_t at = item->begin; at < item->end; at++) {
        search->sections[at].remaining += placed ? -item->size : item->size;
    }
}

static void undo(sn_placement_search *search, size_t mark) {
    while (search->trail.count > mark) {
        const sn_change change = search->trail.items[--search->trail.count];
        if (change.item->placed) {
            set_placed(search, change.item, false);
        }
        change.item->low = change.low;
        change.item->afloat = change.afloat;
    }
}

/* False if the item would reach into a fixed one above it. */
static bool put_down(sn_placement_search *search, const group *within, sn_item *item) {
    size_t top = item->low + item->size;
    remember(search, item);
    set_placed(search, item, true);
    FOR_EACH_UNPLACED(other, within) {
        if (clash(item, other) && other->low <= top) {
            if (other->fixed && other->low < top) {
                return false;
            }
            remember(search, other);
            other->low = top;
            other->afloat = false;
        }
    }
    return true;
}

/* Raises an item to the lowest top that it could still rest on. False if there is none. */
static bool set_afloat(sn_placement_search *search, const group *within, sn_item *item) {
    size_t lowest = SIZE_MAX;
    bool grounded = false;
    FOR_EACH_UNPLACED(other, within) {
        grounded |= other != item && !other->afloat;
        if (other != item && clash(item, other)) {
            lowest = SN_MIN(lowest, other->low + other->size);
        }
    }
    if (item->fixed || !grounded || lowest == SIZE_MAX) {
        return false;
    }
    remember(search, item);
    item->low = lowest;
    item->afloat = true;
    return true;
}

/* Sets the floors. False if an item or a section overflows. */
static bool find_floors(sn_placement_search *search, const group *within) {
    size_t *floors = search->floors;
    for (int32_t at = within->begin; at < within->end; at++) {
        floors[at] = search->capacity;
        search->options[at] = 0;
    }
    search->work += 4 * (uint64_t)(within->last - within->first + within->end - within->begin);
    bool fits = true;
    FOR_EACH_UNPLACED(item, within) {
        size_t low = item->low;
        fits &= low + item->size <= search->capacity;
        for (int32_t at = item->begin, end = item->end; at < end; at++) {
            floors[at] = SN_MIN(floors[at], low);
        }
        search->work += (uint64_t)(item->end - item->begin);
    }
    for (int32_t at = within->begin; at < within->end; at++) {
        if (floors[at] + search->sections[at].remaining > search->capacity) {
            search->sections[at].conflicts += 1;
            fits = false;
        }
    }
    return fits;
}

/* Counts the options of each section. Returns a floating item that lies lowest, if there is one. */
static sn_item *count_options(sn_placement_search *search, const group *within) {
    const size_t *floors = search->floors;
    FOR_EACH_UNPLACED(item, within) {
        int32_t level = 0;
        for (int32_t at = item->begin; at < item->end; at++) {
            level += floors[at] == item->low;
        }
        search->work += (uint64_t)(item->end - item->begin);
        bool ready = level == item->end - item->begin;
        if (ready && item->afloat) {
            return item;
        }
        for (int32_t at = item->begin; level > 0 && at < item->end; at++) {
            if (floors[at] == item->low && search->options[at] >= 0) {
                search->options[at] = ready ? search->options[at] + 1 : -1;
            }
        }
    }
    return NULL;
}

/* The section that is most likely to fail soon, among those whose lowest items are all ready. */
static int32_t choose_section(const sn_placement_search *search, const group *within) {
    int32_t chosen = -1;
    float best = 0;
    for (int32_t at = within->begin; at < within->end; at++) {
        int32_t options = search->options[at];
        float urgency = options > 0 ? (1 + search->sections[at].conflicts) / (float)options : 0;
        if (urgency > best) {
            chosen = at;
            best = urgency;
        }
    }
    return chosen;
}

/* There is always one: the lowest item of all is ready, and so is any that is level with it. */
static sn_item *choose_item(sn_placement_search *search, const group *within) {
    sn_item *chosen = count_options(search, within);
    if (chosen != NULL) {
        return chosen;
    }
    int32_t at = choose_section(search, within);
    FOR_EACH_UNPLACED(item, within) {
        if (item->begin <= at && at < item->end && item->low == search->floors[at] &&
            (chosen == NULL || item->priority > chosen->priority)) {
            chosen = item;
        }
    }
    return chosen;
}

static bool solve_groups(sn_placement_search *search, sn_item *first, sn_item *last, int depth);

static bool may_go_on(const sn_placement_search *search) {
    return search->failures_left > 0 && search->work < search->work_limit &&
           search->status == SNUG_OK;
}

/* On failure the caller undoes what is left on the trail. */
static bool solve_group(sn_placement_search *search, const group *within, int depth) {
    while (depth < DEEPEST_DESCENT && may_go_on(search) && find_floors(search, within)) {
        sn_item *item = choose_item(search, within);
        size_t mark = search->trail.count;
        if (!item->afloat && put_down(search, within, item) &&
            solve_groups(search, within->first, within->last, depth + 1)) {
            return true;
        }
        undo(search, mark);
        if (!set_afloat(search, within, item)) {
            break;
        }
    }
    search->failures_left--;
    return false;
}

static bool solve_groups(sn_placement_search *search, sn_item *first, sn_item *last, int depth) {
    while (first < last) {
        if (first->placed) {
            first++;
            continue;
        }
        group next = {first, first + 1, first->begin, first->end};
        for (first++; first < last && first->begin < next.end; first++) {
            if (!first->placed) {
                next.last = first + 1;
                next.end = SN_MAX(next.end, first->end);
            }
        }
        if (!solve_group(search, &next, depth)) {
            return false;
        }
    }
    return true;
}

bool sn_search_descend(sn_placement_search *search, sn_item *first, sn_item *last) {
    bool solved = solve_groups(search, first, last, 0) && search->status == SNUG_OK;
    for (sn_item *item = first; solved && item < last; item++) {
        item->block->offset = item->low;
    }
    undo(search, 0);
    return solved;
}
