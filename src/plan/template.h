/* A template: all of a segment's plan that does not depend on its sizes.
 *
 * It has the steps, which buffer each operand lies in, and how long each buffer lives. For sizes it
 * has the ids of metas. Its tape gives those metas for any request that passes the guards, and
 * instantiating then plans the kernels and places the buffers. A traced plan is made in the same
 * way from the trace's own metas, so a plan is the same whether or not its template was at hand. */
#pragma once

#include "plan/tape.h"

#define SN_NO_INDEX (-1)

typedef struct sn_template_operand {
    int32_t meta;
    int32_t buffer; /* SN_NO_INDEX if it is absent or on the host */
    size_t base;    /* added to the meta's offset: where a constant lies in the weights */
} sn_template_operand;

typedef struct sn_template_step {
    const sn_kernel *kernel;
    const sn_node *node;
    const char *name; /* without a node: of the value that it copies */
    int32_t input_count;
    int32_t output_count;
    int32_t overwritable_input; /* or SN_NO_INDEX */
    int32_t twin;               /* an earlier step with an equal kernel and metas, or itself */
} sn_template_step;

typedef struct sn_template_buffer {
    int32_t parent; /* a later buffer that it lies inside, or SN_NO_INDEX */
    int32_t window; /* a meta with its offset in the parent */
    int32_t space;  /* these two are those of the outermost buffer around it */
    int32_t block;  /* SN_NO_INDEX if that takes no scratch */
    bool is_used;
    bool is_streamed;
} sn_template_buffer;

/* An outermost buffer in scratch. */
typedef struct sn_template_block {
    const char *name;
    int32_t extent; /* a meta with its size, and with its offset if it is carried */
    int32_t first_step;
    int32_t last_step;
    bool carried;
} sn_template_block;

/* A graph being walked. Every cursor but the first is inside a body of a node. */
typedef struct sn_graph_cursor {
    const sn_graph *graph;
    const sn_node *next;
    const sn_node *owner;
    int64_t iteration; /* of a loop, which has at most `trips` */
    int64_t trips;
} sn_graph_cursor;

/* A value that the next segment needs. The elements of a sequence follow it, with no value. These
 * two structs are hashed as bytes, so they have no padding. */
typedef struct sn_saved_slot {
    const sn_value *value;
    const char *name;
    size_t base;
    int64_t length; /* of a sequence; SN_NO_INDEX for a tensor */
    int32_t buffer; /* among the saved ones, or SN_NO_INDEX */
    int32_t read;   /* among the plan's reads, or SN_NO_INDEX */
    int32_t is_on_host;
    int32_t is_offloaded;
} sn_saved_slot;

typedef struct sn_saved_buffer {
    const char *name;
    int64_t space;
} sn_saved_buffer;

/* Where the next segment starts. Its sizes are apart, as an array of metas: for each slot how it
 * lies and its copy on the host, then for each buffer its size and offset. */
typedef struct sn_saved_state {
    sn_digest key; /* of the rest; the next segment's templates are found by it */
    const sn_graph_cursor *cursors;
    size_t cursor_count;
    const sn_saved_slot *slots;
    size_t slot_count;
    const sn_saved_buffer *buffers;
    size_t buffer_count;
    uint64_t iterations; /* of all loops so far in the request */
} sn_saved_state;

typedef struct sn_template {
    atomic_int references;
    sn_digest key;
    bool is_reusable; /* the tape is complete */
    sn_tape tape;
    sn_arena arena;

    /* What its latest plan took, so that the next one gets its memory in one piece. */
    atomic_size_t plan_bytes;

    const sn_template_step *steps;
    size_t step_count;
    const sn_template_operand *operands; /* step after step */
    size_t operand_count;
    const sn_template_buffer *buffers;
    size_t buffer_count;
    const sn_template_block *blocks;
    size_t block_count;
    uint64_t structure;
    bool can_fault;

    /* The plan's inputs, and then its outputs or its reads. */
    const sn_template_operand *tensors;
    size_t input_count;
    size_t tensor_count;
    bool is_first;
    bool is_capped;
    bool is_tiled;

    sn_saved_state saved;                   /* has no cursors in a last segment */
    const sn_template_operand *saved_metas; /* where each of its metas comes from */
} sn_template;

/* A plan, with what it owns and what the next segment starts from. */
typedef struct sn_segment {
    sn_plan plan;
    sn_arena arena;
    bool *owns_state; /* by step; twins share one state */
    sn_planner *planner;
    sn_blob *request;      /* what all of a request's segments share */
    sn_template *template; /* NULL in a last segment */
    const sn_meta *saved_metas;
} sn_segment;

/* Accepts NULL. */
void sn_template_release(sn_template *template);

/* template_cache.c */

/* A reference to a template with this key whose guards hold, and its metas in `evaluation`; or
 * NULL, with the evaluation empty. */
sn_template *sn_find_template(sn_planner *planner, sn_digest key, sn_evaluation *evaluation);

/* Adds a reference to the cache, and drops the least recently used templates to make room. */
void sn_keep_template(sn_planner *planner, sn_template *template);

/* instantiate.c: fills an empty segment, which must be released even on failure. */
SNUG_MUST_CHECK snug_status sn_instantiate(const sn_template *template, sn_evaluation *evaluation,
                                           sn_effort effort, sn_segment *segment);

/* cost.c: the estimated seconds that a planned step takes on the device. */
double sn_step_cost(const sn_step *step, const sn_device *device);

/* steps.c: the kernels that every device has. */
extern const sn_kernel sn_reference_kernel;
extern const sn_kernel sn_copy_kernel;
extern const sn_kernel sn_literal_kernel; /* its input is on the host */

/* Makes the call of a reference kernel for a step, and returns what `use` does with it. With no
 * frame, only host operands have data. */
SNUG_MUST_CHECK snug_status sn_call_step(const sn_step *step, const sn_frame *frame,
                                         snug_status (*use)(const sn_call *call, void *user),
                                         void *user);

/* Calls the kernel's `plan`, and falls back on the reference kernel if that declines. */
SNUG_MUST_CHECK snug_status sn_plan_kernel(const sn_program *program, sn_step *step,
                                           sn_arena *arena);
