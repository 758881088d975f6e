/* What the planner works out once for a program, and the templates that it has recorded. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "plan/plan.h"

/* A tensor's metadata: its dims and strides, and where it starts within its buffer. For a value on
 * the host, `tensor.data` has the elements too, row-major. An absent operand has no dtype. */
typedef struct sn_meta {
    sn_tensor tensor;
    size_t offset; /* in bytes */
    size_t bytes;  /* of its elements, without any gaps between them */
    int32_t id;    /* from 0 if a rule derived it (tape.h), and from -1 down for a constant */
} sn_meta;

#define SN_ABSENT_META (-1)

/* Nodes are twins if they differ in nothing but their names and the values that they connect. For
 * equal operands they have equal shapes, so a network's repeated blocks are worked out once. */
typedef struct sn_planned_node {
    uint32_t twin;        /* the id of the first of its twins */
    uint32_t kernel_twin; /* the same among those whose kernels are interchangeable too */
    int32_t position;     /* in its graph, from 1 */
    bool can_fault;
    const struct sn_shortcut *shortcut; /* may be NULL */
    const sn_meta **packed;             /* by input: how a constant lies in the weights, or NULL */
} sn_planned_node;

typedef struct sn_planned_value {
    int32_t last_use;      /* the position of the last node that reads it, or 0 */
    int32_t last_host_use; /* the same among those that need its elements on the host */
    bool is_capture;       /* a loop's body takes it from outside, in every iteration */
    const sn_meta *host;   /* for a constant whose elements the host has kept */
    const sn_meta *plain;  /* for a constant: how it lies where no kernel has packed it */
    const sn_value *whole; /* the concatenation in which it has a home (concat_slices.h), or NULL */
    int64_t first_channel; /* of that home */
} sn_planned_value;

/* The key is repeated here, so that a search touches no template but those that it finds. */
typedef struct sn_kept_template {
    sn_digest key;
    struct sn_template *template;
} sn_kept_template;

#define SN_MOST_TEMPLATES 256
#define SN_MOST_SPARE_ARENAS 8

struct sn_planner {
    const sn_program *program;
    sn_planned_node *nodes;               /* by id */
    sn_planned_value *values;             /* by id */
    SN_VECTOR(const sn_meta *) constants; /* by -1 - id; equal constants share one */
    bool reads_sizes;                     /* some node needs the symbolic dimensions' values */
    bool has_pictures;                    /* some node has a region rule */
    sn_arena arena;

    pthread_mutex_t lock;                          /* guards all but `traces`, from here on */
    sn_kept_template templates[SN_MOST_TEMPLATES]; /* the most recently used first */
    size_t template_count;
    sn_arena
        spare_arenas[SN_MOST_SPARE_ARENAS]; /* since fresh pages cost more than planning does */
    size_t spare_count;
    size_t spare_bytes;
    atomic_uint_fast64_t traces;
};

/* An empty arena for the making of one plan, to be given back afterwards. */
sn_arena sn_borrow_arena(sn_planner *planner);
void sn_return_arena(sn_planner *planner, sn_arena *arena);

static inline const sn_meta *sn_absent_meta(const sn_planner *planner) {
    return planner->constants.items[0];
}
