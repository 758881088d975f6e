/* Runs one request, or several that are merged along their first axis and split again afterwards.
 *
 * A request that runs alone is read where it lies, and written where its host wants it. Only an
 * input that is in several pieces, on another GPU or boolean is copied first. */
#pragma once

#include "support/devices.h"
#include "support/signature.h"

typedef struct batch_input {
    snug_shape shape; /* as the engine takes it; rank -1 for an input left at its default */
    const piece *pieces;
    size_t piece_count;
} batch_input;

/* A run's outputs, which its members share. */
typedef struct batch_results batch_results;

/* Moments of the run that a member took part in, as `now_ns` gives them. */
typedef struct batch_times {
    int64_t began;
    int64_t gathered;
    int64_t ran;
} batch_times;

/* One request. A host puts it at the start of a struct of its own. */
typedef struct batch_member {
    const batch_input *inputs; /* in the signature's order */
    int64_t rows;              /* from `count_mergeable_rows` */
    bool stays_on_device;      /* its outputs are for another run, not for the host */
    size_t held;               /* the host memory that it holds; see host_pool.h */
    struct batch_member *next;

    batch_results *outcome; /* NULL if it failed; else for the host to release */
    int64_t first_row;      /* in a merged run; else -1 */
    problem failure;
    batch_times times;
} batch_member;

typedef struct batch_runner batch_runner;

/* What the server and the Triton backend do differently. A list of members ends with NULL. */
typedef struct batch_host {
    /* Whether the member is still to run, or else why not. A batch that stopped for a timeout or a
     * cancellation is tried again without those that are not. May be NULL. */
    bool (*is_wanted)(const batch_member *member);

    /* Runs the context, in which the members' inputs are bound. */
    bool (*run)(const batch_runner *with, batch_member *members);

    /* May point `target`, whose `bytes` are set, at memory for the member's rows of the engine's
     * output `index`. Otherwise, or if this is NULL, they stay in the results. */
    bool (*place_output)(batch_member *member, size_t index, const snug_shape *shape,
                         piece *target);

    /* Told of each run that succeeded. */
    void (*count_run)(const batch_runner *with, const batch_member *members);

    /* Hands back a member that has its outcome or its failure. It is not touched again. */
    void (*settle)(const batch_runner *with, batch_member *member);
} batch_host;

struct batch_runner {
    const batch_host *host;
    void *user;
    const signature *form;
    device *place;
    snug_context *context;
};

/* The size of the first axis that all the inputs share, or 0 if the request must run alone. */
int64_t count_mergeable_rows(const signature *form, const batch_input *inputs);

/* Whether two requests differ along the first axis at most. */
bool can_merge(const signature *form, const batch_member *a, const batch_member *b);

/* Settles every member of the list. A failure is always the member's own. */
void run_batch(const batch_runner *with, batch_member *members);

/* The member's rows of the engine's output `index`. */
piece member_output(const batch_member *member, size_t index, snug_shape *shape);

/* Accepts NULL. */
void release_results(batch_results *outcome);
