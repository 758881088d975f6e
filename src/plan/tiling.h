/* Spatial tiling: runs a stretch of the graph on a picture band by band, so that its inner values
 * never exist whole.
 *
 * While tiling, the tracer defers each node that can run on bands of rows, and gives its outputs
 * slots with a shape but no memory. When another node needs one of those, the deferred stretch is
 * drafted, a band at a time. Values that are needed afterwards are gathered whole. */
#pragma once

#include "ops/region.h"
#include "plan/tracer.h"

/* An output of a deferred node. */
typedef struct sn_banded_value {
    struct sn_deferred_node *producer;
    const sn_value *value;
    sn_slot *whole;   /* has only its shape until the stretch is drafted */
    bool is_exported; /* something after the stretch needs it */
    size_t last_user; /* the index of the last deferred node that reads it, or else the producer */

    sn_slot *held; /* its rows from `first` up to the producer's `done`; NULL if there are none */
    int64_t first;
    int64_t keep; /* the first row that a later band will read */
} sn_banded_value;

typedef struct sn_banded_input {
    sn_slot *slot;  /* NULL if it is omitted */
    int axis;       /* of its rows, or SN_NO_INDEX if each band takes all of it */
    bool is_mapped; /* it has the row map's input rows, and otherwise the output's rows */
} sn_banded_input;

typedef struct sn_deferred_node {
    const sn_node *node;
    sn_banded_input *inputs;
    sn_banded_value *outputs;
    int axis; /* of its outputs' rows */
    int64_t height;
    int64_t input_height;
    sn_row_map map;

    bool is_live;   /* some exported value depends on it */
    int64_t done;   /* the rows that earlier bands computed */
    int64_t wanted; /* the rows that are to be done after the current band */
} sn_deferred_node;

/* tiling.c: defers the node if it can run in bands, drafting the stretch first if it must. Clears
 * *is_deferred if the caller is to lower the node, whose inputs are then whole. */
SNUG_MUST_CHECK snug_status sn_defer_node(sn_tracer *tracer, const sn_node *node,
                                          sn_slot *const *inputs, const sn_meta *shapes,
                                          bool *is_deferred);

/* Drafts what has been deferred, which comes before `next`, or at the end if that is NULL. */
SNUG_MUST_CHECK snug_status sn_draft_deferred(sn_tracer *tracer, const sn_node *next);

/* bands.c: drafts the deferred nodes in this many bands, and fills the exported values' slots. */
SNUG_MUST_CHECK snug_status sn_draft_bands(sn_tracer *tracer, int64_t count);
