/* Spatial tiling: runs a stretch of the graph on a picture band by band, so that its inner values
 * never exist whole.
 *
 * While tiling, the tracer defers each node that can run on bands of rows, and gives its outputs
 * slots with a shape but no memory. When another node needs one of those, a sweep drafts the nodes
 * that it depends on, a band at a time. Values that are needed afterwards are gathered whole if
 * they are small enough. Otherwise their nodes stay deferred, and a later sweep runs them again.
 *
 * A barrier is a node that needs statistics of all rows, such as a global mean or a group norm. It
 * gets them in a sweep that measures each band, and so never needs its input whole. */
#pragma once

#include "ops/region.h"
#include "plan/tracer.h"

/* A staged port is streamed if it has more than this share of a band's bytes. */
#define SN_STREAMED_SHARE 8

/* A copy to or from a streamed port that has been started. Zero is none. */
typedef struct sn_transfer {
    sn_slot *from;
    sn_slot *to;
} sn_transfer;

/* An output of a deferred node. */
typedef struct sn_banded_value {
    struct sn_deferred_node *producer;
    const sn_value *value;
    sn_slot *whole; /* has only its shape until it is exported */

    /* The rest is for the current sweep. */
    bool is_required;     /* whole, by the node that the sweep is for */
    size_t readers_end;   /* past the last deferred node that needs it in a later sweep, or 0 */
    bool is_exported;     /* it is gathered whole, or leaves for its port */
    int32_t streamed_to;  /* the space of that port, or 0 */
    sn_transfer download; /* of its latest rows */
    size_t last_user;     /* the index of the last node that reads it, or else of the producer */
    sn_slot *held; /* its rows from `first` up to the producer's `done`; NULL if there are none */
    int64_t first;
    int64_t keep; /* the first row that a later band will read */
} sn_banded_value;

typedef struct sn_banded_input {
    sn_slot *slot;      /* NULL if it is omitted */
    int axis;           /* of its rows, or SN_NO_INDEX if each band takes all of it */
    bool is_mapped;     /* it has the row map's input rows, and otherwise the output's rows */
    sn_transfer upload; /* of the rows for the next band, if it is streamed */
} sn_banded_input;

/* What a deferred node does with a band. */
typedef enum sn_band_role {
    SN_COMPUTES, /* runs its own kernel */
    SN_REDUCES,  /* the same, and folds the result into that of the earlier bands */
    SN_MEASURES, /* adds it to the moments of the planes */
    SN_RESCALES, /* once it has measured all of them */
} sn_band_role;

typedef struct sn_deferred_node {
    const sn_node *node;
    sn_band_role role;
    sn_banded_input *inputs;
    sn_banded_value *outputs;
    int output_count; /* 0 while it reduces or measures */
    int axis;         /* of its outputs' rows */
    int64_t height;
    int64_t input_height;
    sn_row_map map;

    /* For a barrier. */
    sn_slot *totals;
    sn_slot *result; /* of the reduction, or the rescalings */

    /* For the current sweep. */
    bool is_live;    /* it runs */
    bool is_pending; /* a later sweep needs it */
    int64_t *ends;   /* by turn: the rows that are done after it */
    int64_t pace;    /* band_schedule.c's */
    int64_t done;    /* the rows that earlier bands computed */
    int64_t wanted;  /* the rows that are to be done after the current band */
} sn_deferred_node;

/* The nodes that one sweep runs. */
typedef struct sn_stretch {
    sn_deferred_node **nodes;
    size_t count;
    int64_t bands;

    /* A band is `band_rows` of `scale_rows`, in proportion to each result's height. */
    int64_t band_rows;
    int64_t scale_rows;

    /* The first nodes, whose values are small, do `period` bands at a time. */
    size_t slow_count;
    int64_t period;

    /* Each turn does a band. There are more turns than bands, since the first nodes start early. */
    int64_t turns;
} sn_stretch;

typedef struct sn_row_range {
    int64_t begin;
    int64_t end;
} sn_row_range;

/* The rows on which a node runs, and the rows that it then gives, spoilt ones included. */
typedef struct sn_band_region {
    sn_row_range input;
    sn_row_range output;
} sn_band_region;

static inline sn_row_range sn_rows_of_input(const sn_band_region *region,
                                            const sn_banded_input *input) {
    return input->is_mapped ? region->input : region->output;
}

/* NULL unless the input is deferred. */
static inline sn_banded_value *sn_banded_source(const sn_banded_input *input) {
    return input->slot != NULL ? input->slot->banded : NULL;
}

/* tiling.c: defers the node, or measures it if it is a barrier. Clears *is_done if the caller is to
 * lower the node, whose inputs are then whole. */
SNUG_MUST_CHECK snug_status sn_defer_node(sn_tracer *tracer, const sn_node *node,
                                          sn_slot *const *inputs, const sn_meta *shapes,
                                          bool *is_done);

/* sweeps.c */

/* Makes whole all that is needed from `next` on, or at the end if that is NULL. */
SNUG_MUST_CHECK snug_status sn_draft_deferred(sn_tracer *tracer, const sn_node *next);

/* Makes the node's inputs whole. */
SNUG_MUST_CHECK snug_status sn_sweep_for_inputs(sn_tracer *tracer, const sn_node *node,
                                                sn_slot *const *inputs);

/* Shows every row of its input to a barrier. */
SNUG_MUST_CHECK snug_status sn_sweep_to_measure(sn_tracer *tracer, sn_deferred_node *barrier);

/* band_schedule.c */

/* For these output rows. Where it begins does not depend on where they end. */
sn_band_region sn_region_for(const sn_deferred_node *self, sn_row_range rows);

/* Rounds the stretch's bands, and sets its `turns` and its nodes' `ends`. */
SNUG_MUST_CHECK snug_status sn_schedule_bands(sn_tracer *tracer, sn_stretch *stretch);

/* bands.c */

/* Drafts a scheduled stretch, and fills the exported values' slots. */
SNUG_MUST_CHECK snug_status sn_draft_bands(sn_tracer *tracer, const sn_stretch *stretch);

/* Drafts a node for all of its rows at once, and fills its outputs' slots. */
SNUG_MUST_CHECK snug_status sn_draft_whole(sn_tracer *tracer, sn_deferred_node *self);

/* barriers.c */

/* True if the node is a barrier that is worth measuring in bands, and then sets its role and rows.
 */
bool sn_find_barrier(const sn_tracer *tracer, sn_deferred_node *self);

SNUG_MUST_CHECK snug_status sn_begin_measuring(sn_tracer *tracer, sn_deferred_node *self,
                                               const sn_meta *shapes);

/* Drafts a barrier's work on a band. `slots` has its inputs, and room for its outputs. */
SNUG_MUST_CHECK snug_status sn_lower_barrier(sn_tracer *tracer, const sn_deferred_node *self,
                                             sn_slot **slots, const sn_meta *shapes);

/* Binds a reduction's result, or finds the rescalings and changes the node's role. */
SNUG_MUST_CHECK snug_status sn_end_measuring(sn_tracer *tracer, sn_deferred_node *self);

/* streaming.c */

/* Starts to copy a window of a streamed input to a new buffer. */
SNUG_MUST_CHECK snug_status sn_start_upload(sn_tracer *tracer, sn_slot *window,
                                            sn_transfer *upload);

SNUG_MUST_CHECK snug_status sn_start_download(sn_tracer *tracer, sn_slot *window, sn_slot *rows,
                                              sn_transfer *download);

/* Has later steps wait for the transfer, if there is one, and clears it. */
SNUG_MUST_CHECK snug_status sn_finish_transfer(sn_tracer *tracer, sn_transfer *transfer);

/* Moves a streamed input into scratch. Does nothing for any other slot, or NULL. */
SNUG_MUST_CHECK snug_status sn_fetch_whole(sn_tracer *tracer, sn_slot *slot);
