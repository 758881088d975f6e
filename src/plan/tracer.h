/* The planner's working state while it makes one segment.
 *
 * A slot says where a value is: in a buffer on the device, in host memory, or both. Views share
 * a buffer. Steps are drafted against buffers, which get their addresses only at the end, so a
 * buffer can still move into the caller's output, or inside another buffer, after the step that
 * writes it has been drafted. */
#pragma once

#include "plan/plan.h"

typedef struct sn_buffer {
    const char *name;
    int32_t space;
    size_t size;
    size_t offset;            /* within its parent, or else its space */
    struct sn_buffer *parent; /* the buffer that it lies inside, or NULL */
    int32_t first_step;
    int32_t last_step; /* -1 until something uses it */
    int32_t writer;    /* the step that fills it, or -1 */
    int32_t references;
    bool exposed;            /* one of the plan's regions lies in it, so it stays in its space */
    bool carried;            /* an earlier segment placed it */
    struct sn_buffer *saved; /* its twin in the state handed to the next segment */
} sn_buffer;

typedef struct sn_slot sn_slot;

/* The elements of sequences. Each has a prefix, so appending to the longest copies nothing. */
typedef struct sn_slot_list {
    sn_slot **items;
    size_t count;
    size_t capacity;
} sn_slot_list;

struct sn_slot {
    sn_tensor tensor;
    sn_buffer *buffer; /* NULL if it is not on the device */
    size_t offset;     /* of its first element, in bytes */
    const void *host;  /* row-major elements, or NULL */
    const char *name;
    struct sn_slot *copy; /* the same value in another layout */
    bool to_read;
    size_t read_at;     /* where its bytes will be among the plan's reads */
    sn_slot_list *list; /* for a sequence, which has no tensor, and this many of these */
    size_t length;
};

typedef struct sn_draft {
    sn_step step;        /* its inputs and outputs are one array, inputs first */
    sn_buffer **buffers; /* one per operand; NULL if it is absent or on the host */
    sn_buffer *workspace;
} sn_draft;

/* A graph being walked. Every cursor but the first is inside a body of a node. */
typedef struct sn_graph_cursor {
    const sn_graph *graph;
    const sn_node *next;
    const sn_node *owner;
    int64_t iteration; /* of a loop, which has at most `trips` */
    int64_t trips;
} sn_graph_cursor;

/* A slot that is to appear as one of the plan's regions. */
typedef struct sn_exposure {
    sn_plan_tensor *region;
    const sn_slot *slot;
} sn_exposure;

typedef struct sn_saved_slot {
    uint32_t value;
    sn_slot slot;
} sn_saved_slot;

/* A plan, with what it owns and what the next segment starts from. */
typedef struct sn_segment {
    sn_plan plan;
    sn_arena arena;
    size_t planned_steps; /* those whose kernels may hold state */
    const sn_program *program;
    const int64_t *sizes; /* the symbolic dimensions' values */
    const bool *staged_outputs;
    const sn_graph_cursor *cursors;
    size_t cursor_count;
    const sn_saved_slot *saved;
    size_t saved_count;
    size_t saved_buffer_count;
    uint64_t iterations; /* of all loops so far in the request */
} sn_segment;

typedef struct sn_tracer {
    const sn_program *program;
    sn_segment *segment;
    sn_arena arena;  /* gone when the plan is made */
    sn_slot **slots; /* by value id */
    sn_buffer *weights;
    SN_VECTOR(sn_buffer *) buffers;
    SN_VECTOR(sn_draft) drafts;
    SN_VECTOR(sn_graph_cursor) cursors;
    SN_VECTOR(sn_exposure) exposures;
    SN_VECTOR(uint32_t) survivors; /* ids of the values that the next segment needs */
    size_t restored_bytes;         /* of the arena, before the walk */
} sn_tracer;

/* slots.c: making slots, and drafting the steps that move them. */

SNUG_MUST_CHECK snug_status sn_add_buffer(sn_tracer *tracer, const sn_buffer *model,
                                          sn_buffer **buffer);

/* A copy of `model` that belongs to the tracer. */
SNUG_MUST_CHECK snug_status sn_add_slot(sn_tracer *tracer, const sn_slot *model, sn_slot **slot);

/* A slot with a new scratch buffer for a dense tensor. */
SNUG_MUST_CHECK snug_status sn_add_scratch(sn_tracer *tracer, const char *name,
                                           const sn_tensor *tensor, sn_slot **slot);

/* The slot of a value, made on demand for a constant. `packed` may say where that lies. */
SNUG_MUST_CHECK snug_status sn_find_slot(sn_tracer *tracer, const sn_value *value,
                                         const sn_operand *packed, sn_slot **slot);

/* The outermost buffer around `buffer`, adding to *offset the distance from its start. */
sn_buffer *sn_root_buffer(sn_buffer *buffer, size_t *offset);

size_t sn_slot_bytes(const sn_slot *slot);

/* True if the slot is dense and is all of a buffer of this segment's own. */
bool sn_slot_owns_buffer(const sn_slot *slot);

sn_operand sn_slot_operand(const sn_slot *slot);

/* Appends a step. The slots are its inputs, then its outputs; NULL is an absent one. */
SNUG_MUST_CHECK snug_status sn_draft_step(sn_tracer *tracer, const sn_step *step,
                                          sn_slot *const *slots);
SNUG_MUST_CHECK snug_status sn_draft_copy(sn_tracer *tracer, sn_slot *to, sn_slot *from);

/* Uploads the slot if it is only on the host. */
SNUG_MUST_CHECK snug_status sn_need_on_device(sn_tracer *tracer, sn_slot *slot);

/* The same, then replaces *slot by a copy unless it has the layout and is aligned. */
SNUG_MUST_CHECK snug_status sn_need_layout(sn_tracer *tracer, sn_layout layout, sn_slot **slot);

/* Has the region follow the slot's place. */
SNUG_MUST_CHECK snug_status sn_expose(sn_tracer *tracer, sn_slot *slot, sn_plan_tensor *region);

/* Keeps a buffer until after the steps drafted so far. */
void sn_keep_alive(sn_tracer *tracer, sn_buffer *buffer);

/* trace.c: walks on until the model ends, with no cursor left, or the device must be read. */
SNUG_MUST_CHECK snug_status sn_trace(sn_tracer *tracer);

/* A dense slot whose elements the caller writes on the host. */
SNUG_MUST_CHECK snug_status sn_add_host_slot(sn_tracer *tracer, const char *name,
                                             const sn_type *type, sn_slot **slot);

/* The one integer or truth value that a slot holds on the host. `role` names it in a refusal. */
SNUG_MUST_CHECK snug_status sn_slot_number(const sn_slot *slot, const char *role, int64_t *number);

/* flow.c: going into the body of an If or a Loop, and on from the end of the innermost graph.
 * The latter sets *cuts, and does nothing, if the segment has to end first. */
SNUG_MUST_CHECK snug_status sn_enter_body(sn_tracer *tracer, const sn_node *node,
                                          sn_slot *const *inputs);
SNUG_MUST_CHECK snug_status sn_end_body(sn_tracer *tracer, bool *cuts);

/* sequences.c */
SNUG_MUST_CHECK snug_status sn_trace_sequence(sn_tracer *tracer, const sn_node *node,
                                              sn_slot *const *inputs);

/* A sequence of `length` elements that the caller sets, with room for `capacity`. */
SNUG_MUST_CHECK snug_status sn_make_sequence(sn_arena *arena, size_t length, size_t capacity,
                                             sn_slot *sequence);

/* lower.c: a node that computes on the device, given its inputs' slots and outputs' types. */
SNUG_MUST_CHECK snug_status sn_lower_node(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                                          const sn_type *types);

/* in_place.c */

/* Moves a Concat's inputs inside its output and returns true, if all of them can be. */
bool sn_concatenate_in_place(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                             const sn_slot *output);

/* Has `part` lie in `place`, a window of a new buffer, if that needs no copy. */
bool sn_move_into_place(sn_slot *part, const sn_slot *place);

/* The input whose buffer a step's output may take over, or -1. */
int sn_overwritable_input(const sn_draft *draft, int32_t step);
void sn_merge_buffers(sn_buffer *inner, sn_buffer *outer, size_t offset);

/* cut.c: ending a segment early, and going on from there. */
SNUG_MUST_CHECK snug_status sn_request_reads(sn_tracer *tracer);
SNUG_MUST_CHECK snug_status sn_save_state(sn_tracer *tracer);
SNUG_MUST_CHECK snug_status sn_restore_state(sn_tracer *tracer, const sn_segment *previous,
                                             const void *reads);

/* finish.c: plans the kernels, places the buffers, and turns the drafts into the plan's steps. */
SNUG_MUST_CHECK snug_status sn_finish_steps(sn_tracer *tracer, sn_effort effort);

/* cost.c: the estimated seconds that a planned step takes on the device. */
double sn_step_cost(const sn_step *step, const sn_device *device);

/* steps.c: the kernels that every device has. */
extern const sn_kernel sn_reference_kernel;
extern const sn_kernel sn_copy_kernel;
extern const sn_kernel sn_literal_kernel; /* its input is on the host */
