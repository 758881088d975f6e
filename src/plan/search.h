/* The state of the search for a tight placement.
 *
 * Time is cut into sections, one per largest set of blocks that are alive together. A block
 * becomes an item that spans a run of sections, and two items clash if they share one. */
#pragma once

#include "base/vector.h"
#include "plan/placement.h"

typedef struct sn_item {
    size_t size;
    size_t low;    /* its offset is at least this; once it is placed, exactly */
    int32_t begin; /* the sections [begin, end) */
    int32_t end;
    float priority; /* of several items that could go next, the highest is tried first */
    bool placed;
    bool afloat; /* nothing lies just below `low`, so it waits for another item to rest on */
    bool fixed;
    sn_block *block;
} sn_item;

typedef struct sn_section {
    size_t remaining; /* the bytes of its unplaced items */
    float conflicts;  /* how often it has overflowed, lately */
} sn_section;

typedef struct sn_change {
    sn_item *item;
    size_t low;
    bool afloat;
} sn_change;

typedef struct sn_placement_search {
    sn_item *items; /* ordered by `begin` */
    sn_section *sections;
    size_t item_count;
    int32_t section_count;

    /* By section, and valid within one decision. */
    size_t *floors;   /* the least `low` of its unplaced items */
    int32_t *options; /* how many of them are that low; negative if one of those must wait */

    SN_VECTOR(sn_change) trail;
    snug_status status;
    size_t capacity;
    uint64_t work; /* counts visits to an item or a section */
    uint64_t work_limit;
    int64_t failures_left;
} sn_placement_search;

/* Tries to fit the items [first, last), which clash with no others, into `capacity`, within the
 * limits on work and failures. On success it gives their blocks the offsets. Either way it leaves
 * the items as they were. */
bool sn_search_descend(sn_placement_search *search, sn_item *first, sn_item *last);
