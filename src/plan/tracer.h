/* The tracer walks the graph at one request's sizes, and drafts a template of one segment.
 *
 * A slot says where a value is: in a buffer on the device, in host memory, or both. Views share
 * a buffer. Steps are drafted against buffers, which have no addresses yet, so a buffer can still
 * move into the caller's output, or inside another buffer, after the step that writes it has been
 * drafted. Sizes are metas, about which the tracer may only ask through the tape (tape.h). */
#pragma once

#include "plan/template.h"

typedef struct sn_buffer {
    const char *name;
    int32_t index; /* among the tracer's buffers */
    int32_t space;
    const sn_meta *extent;    /* has its size, and its offset if it is carried */
    struct sn_buffer *parent; /* the buffer that it lies inside, or NULL */
    const sn_meta *window;    /* has its offset in the parent */
    int32_t first_step;
    int32_t last_step; /* -1 until something uses it */
    int32_t writer;    /* the step that fills it, or -1 */
    int32_t references;
    int32_t saved;    /* its index among the buffers of the next segment, or SN_NO_INDEX */
    bool exposed;     /* it holds one of the plan's tensors, so it stays in its space */
    bool carried;     /* an earlier segment placed it */
    bool in_sequence; /* a sequence keeps it, and would keep any parent too */
    bool is_streamed; /* a port that only streaming.c may touch */
} sn_buffer;

typedef struct sn_slot sn_slot;

/* The elements of sequences. Each has a prefix, so appending to the longest copies nothing. */
typedef struct sn_slot_list {
    sn_slot **items;
    size_t count;
    size_t capacity;
} sn_slot_list;

struct sn_slot {
    const sn_meta *meta;
    const sn_meta *host; /* NULL unless its elements are on the host */
    sn_buffer *buffer;   /* NULL unless they are on the device */
    size_t base;         /* added to the meta's offset: where a constant lies in the weights */
    const char *name;
    struct sn_slot *copy; /* the same value in another layout */
    size_t read_number;   /* its place among the plan's reads, from 1; or 0 */
    sn_slot_list *list;   /* for a sequence, which has no tensor, and `length` of these */
    size_t length;
    struct sn_banded_value *banded; /* while its node is deferred (tiling.h) */
    bool is_offloaded;              /* shapes alone decide it, but it is too large for the host */
};

/* A value and its slot. Those of one segment form a list, in the order in which it met them. */
typedef struct sn_bound_value {
    const sn_value *value;
    sn_slot *slot;
    struct sn_bound_value *next;
} sn_bound_value;

typedef struct sn_draft {
    sn_template_step step;
    size_t first_operand;
} sn_draft;

typedef struct sn_tracer {
    const sn_planner *planner;
    sn_recorder *recorder;
    sn_arena *arena; /* the evaluation's */
    bool is_resumed;
    sn_table bound; /* by value id */
    sn_bound_value *first_bound;
    sn_bound_value *last_bound;
    sn_buffer *weights;
    SN_VECTOR(sn_buffer *) buffers;
    SN_VECTOR(sn_draft) drafts;
    SN_VECTOR(sn_template_operand) operands; /* of the drafts */
    SN_VECTOR(sn_template_operand) tensors;  /* the plan's inputs, then its outputs or reads */
    SN_VECTOR(sn_graph_cursor) cursors;
    SN_VECTOR(const sn_meta *) arguments; /* of the rule that is about to be called */
    uint64_t iterations;                  /* of all loops so far in the request */
    size_t restored_bytes;                /* of the arena, before the walk or by sweeps */

    sn_tiling tiling;
    const bool *staged; /* by port */
    SN_VECTOR(struct sn_deferred_node *) deferred;
    size_t banded_nodes; /* drafted so far, over all bands */
    size_t swept_steps;  /* which do not count against the bound on a loop's steps */
    bool is_tiled;       /* some stretch has run in bands */
    bool is_capped;      /* as in sn_plan */
} sn_tracer;

static inline bool sn_slot_is_empty(const sn_slot *slot) {
    return slot->meta->bytes == 0;
}

/* False for an output that is still being computed, whose readers get its bands. */
static inline bool sn_slot_is_streamed(const sn_slot *slot) {
    return slot != NULL && slot->banded == NULL && slot->buffer != NULL &&
           slot->buffer->is_streamed;
}

/* slots.c: making slots, and drafting the steps that move them. */

SNUG_MUST_CHECK snug_status sn_add_buffer(sn_tracer *tracer, const char *name, int32_t space,
                                          const sn_meta *extent, sn_buffer **buffer);

/* A copy of `model` that belongs to the tracer. */
SNUG_MUST_CHECK snug_status sn_add_slot(sn_tracer *tracer, const sn_slot *model, sn_slot **slot);

/* A slot with a new scratch buffer for a dense tensor. */
SNUG_MUST_CHECK snug_status sn_add_scratch(sn_tracer *tracer, const char *name, const sn_meta *meta,
                                           sn_slot **slot);

/* The same for the shape of `source` in a layout. */
SNUG_MUST_CHECK snug_status sn_add_scratch_like(sn_tracer *tracer, const sn_slot *source,
                                                sn_layout layout, sn_slot **slot);

/* With NULL, forgets the value. */
SNUG_MUST_CHECK snug_status sn_bind_value(sn_tracer *tracer, const sn_value *value, sn_slot *slot);

/* The slot of a value, made on demand for a constant. */
SNUG_MUST_CHECK snug_status sn_find_slot(sn_tracer *tracer, const sn_value *value, sn_slot **slot);

/* The same for a node's input, which its kernel may have packed. NULL if it is omitted. */
SNUG_MUST_CHECK snug_status sn_find_input_slot(sn_tracer *tracer, const sn_node *node, int input,
                                               sn_slot **slot);

/* The outermost buffer around `buffer`. */
sn_buffer *sn_root_buffer(sn_buffer *buffer);

/* True if the slot is dense and is all of a buffer of this segment's own. */
bool sn_slot_owns_buffer(sn_tracer *tracer, const sn_slot *slot);

bool sn_slot_has_layout(sn_tracer *tracer, const sn_slot *slot, sn_layout layout);

/* Appends a step. The slots are its inputs, then its outputs; NULL is an absent one. */
SNUG_MUST_CHECK snug_status sn_draft_step(sn_tracer *tracer, const sn_template_step *step,
                                          sn_slot *const *slots);
SNUG_MUST_CHECK snug_status sn_draft_copy(sn_tracer *tracer, sn_slot *to, sn_slot *from);

/* Uploads the slot if it is only on the host. */
SNUG_MUST_CHECK snug_status sn_need_on_device(sn_tracer *tracer, sn_slot *slot);

/* The same, then replaces *slot by a copy unless it has the layout and is aligned. */
SNUG_MUST_CHECK snug_status sn_need_layout(sn_tracer *tracer, sn_layout layout, sn_slot **slot);

/* Makes the slot the next of the plan's tensors. */
SNUG_MUST_CHECK snug_status sn_expose(sn_tracer *tracer, sn_slot *slot);

/* Keeps a buffer until after the steps drafted so far. */
void sn_keep_alive(sn_tracer *tracer, sn_buffer *buffer);

/* trace.c: walks on until the model ends, with no cursor left, or the device must be read. */
SNUG_MUST_CHECK snug_status sn_trace(sn_tracer *tracer);

/* True if the node cannot be traced without this input's elements on the host. */
bool sn_awaits_elements(const sn_node *node, int input, const sn_slot *slot);

/* host_values.c: shapes, and the values that the planner computes itself. */

/* A node with no more results is evaluated by the planner if its inputs happen to be on the host.
 */
#define SN_MOST_RESULTS_ON_HOST 64

/* In bytes. Host memory is outside the budget, so a larger value is computed on the device. */
#define SN_LARGEST_HOST_VALUE ((size_t)1 << 20)

/* Sets *shapes to a row-major meta for each of the node's outputs. */
SNUG_MUST_CHECK snug_status sn_infer_shapes(sn_tracer *tracer, const sn_node *node,
                                            sn_slot *const *inputs, const sn_meta **shapes);

/* True if the inputs are on the host, and the node is so small that it should be evaluated there.
 */
bool sn_suits_host(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                   const sn_meta *shapes);

/* Infers, evaluates and binds the node's outputs. Clears *is_done instead if they are too large. */
SNUG_MUST_CHECK snug_status sn_evaluate_on_host(sn_tracer *tracer, const sn_node *node,
                                                sn_slot *const *inputs, bool *is_done);

/* Binds an int64 scalar on the host. This stops the tape. */
SNUG_MUST_CHECK snug_status sn_bind_number(sn_tracer *tracer, const sn_value *value,
                                           int64_t number);

/* The one integer or truth value that a slot holds on the host. `role` names it in a refusal. */
SNUG_MUST_CHECK snug_status sn_slot_number(sn_tracer *tracer, const sn_slot *slot, const char *role,
                                           int64_t *number);

/* flow.c: going into the body of an If or a Loop, and on from the end of the innermost graph.
 * The latter sets *cuts, and does nothing, if the segment has to end first. */
SNUG_MUST_CHECK snug_status sn_enter_body(sn_tracer *tracer, const sn_node *node,
                                          sn_slot *const *inputs);
SNUG_MUST_CHECK snug_status sn_end_body(sn_tracer *tracer, bool *cuts);

/* True if the segment should end before this node, though it has nothing to wait for. */
bool sn_cuts_before(const sn_tracer *tracer, const sn_node *node);

/* sequences.c */
SNUG_MUST_CHECK snug_status sn_trace_sequence(sn_tracer *tracer, const sn_node *node,
                                              sn_slot *const *inputs);

/* A sequence of `length` elements that the caller sets, with room for `capacity`. */
SNUG_MUST_CHECK snug_status sn_make_sequence(sn_tracer *tracer, size_t length, size_t capacity,
                                             sn_slot *sequence);

/* lower.c: a node that computes on the device. `slots` has its inputs, and room for its outputs. */
SNUG_MUST_CHECK snug_status sn_lower_node(sn_tracer *tracer, const sn_node *node, sn_slot **slots,
                                          const sn_meta *shapes);

/* Sets the tracer's `arguments` to the metas of the node's inputs, and then `shapes`. */
SNUG_MUST_CHECK snug_status sn_list_operands(sn_tracer *tracer, const sn_node *node,
                                             sn_slot *const *inputs, const sn_meta *shapes);

/* views.c: sets *is_done unless the node needs a step of its own. A reshape may draft a copy. */
SNUG_MUST_CHECK snug_status sn_try_gather_view(sn_tracer *tracer, const sn_node *node,
                                               sn_slot *const *inputs, const sn_meta *shapes,
                                               bool *is_done);
SNUG_MUST_CHECK snug_status sn_lower_reshape(sn_tracer *tracer, const sn_node *node,
                                             sn_slot *source, const sn_meta *shape);
SNUG_MUST_CHECK snug_status sn_lower_views(sn_tracer *tracer, const sn_node *node,
                                           sn_slot *const *inputs, const sn_meta *shapes);

/* A view of `size` positions of an axis from `start` on; if `drops`, of just one, without the axis.
 * This stops the tape. */
SNUG_MUST_CHECK snug_status sn_add_window(sn_tracer *tracer, const sn_slot *whole, int axis,
                                          int64_t start, int64_t size, bool drops,
                                          sn_slot **window);

/* in_place.c */

/* True if they have one dtype and shape, and each element lies where the other's would. */
bool sn_tensors_lie_alike(const sn_tensor *a, const sn_tensor *b);

/* Moves a Concat's inputs inside its output and sets *is_done, if all of them can be. */
SNUG_MUST_CHECK snug_status sn_concatenate_in_place(sn_tracer *tracer, const sn_node *node,
                                                    sn_slot *const *inputs, const sn_slot *output,
                                                    bool *is_done);

/* Has `part` lie in `place`, a window of a new buffer, if that needs no copy. */
bool sn_move_into_place(sn_tracer *tracer, sn_slot *part, const sn_slot *place);

/* Once all steps are drafted: finds the inputs whose buffers their outputs may take over. */
SNUG_MUST_CHECK snug_status sn_find_overwritable_inputs(sn_tracer *tracer);

/* cut.c: ending a segment early, and going on from there. */
SNUG_MUST_CHECK snug_status sn_cut(sn_tracer *tracer, sn_digest staging, sn_template *template);
SNUG_MUST_CHECK snug_status sn_resume(sn_tracer *tracer, const sn_saved_state *saved);

/* template.c: moves the drafts, the buffers and the tape into the template. */
SNUG_MUST_CHECK snug_status sn_finish_template(sn_tracer *tracer, sn_template *template);

/* segment.c: traces a first segment, or with `saved` a later one. `staged` has a flag for each
 * input and then each output, and `staging` is their digest. */
SNUG_MUST_CHECK snug_status sn_trace_segment(sn_evaluation *evaluation, const bool *staged,
                                             sn_digest staging, const sn_saved_state *saved,
                                             sn_template *template);
