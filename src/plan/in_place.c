/* Working in place: a step's output over a dying input, and the parts of a concatenation
 * written straight into the whole. */
#include "ops/rules.h"
#include "plan/tracer.h"

/* True if each element of `a` lies where the same coordinates of `b` would. */
static bool same_strides(const sn_tensor *a, const sn_tensor *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

bool sn_tensors_lie_alike(const sn_tensor *a, const sn_tensor *b) {
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0 && same_strides(a, b);
}

/* ---- An output over an input ---- */

/* Decides whether both start their buffers, and lie alike. */
static snug_status alike_rule(sn_rule_call *call) {
    const sn_meta *a = call->inputs[0];
    const sn_meta *b = call->inputs[1];
    call->decision =
        a->offset == 0 && b->offset == 0 && sn_tensors_lie_alike(&a->tensor, &b->tensor);
    return SNUG_OK;
}

static snug_status same_size_rule(sn_rule_call *call) {
    call->decision = call->inputs[0]->bytes == call->inputs[1]->bytes;
    return SNUG_OK;
}

static snug_status at_start_rule(sn_rule_call *call) {
    call->decision = call->inputs[0]->offset == 0;
    return SNUG_OK;
}

static bool starts_root(sn_tracer *tracer, const sn_buffer *buffer) {
    while (buffer->parent != NULL &&
           sn_decide(tracer->recorder, at_start_rule, 0, buffer->window, NULL)) {
        buffer = buffer->parent;
    }
    return buffer->parent == NULL;
}

/* True if every input that lies in `root` starts it, laid out as the output is. */
static bool only_read_alike(sn_tracer *tracer, const sn_draft *draft, sn_buffer *const *roots,
                            const sn_buffer *root) {
    const sn_evaluation *evaluation = tracer->recorder->evaluation;
    const sn_template_operand *operands = &tracer->operands.items[draft->first_operand];
    const sn_meta *output = sn_meta_at(evaluation, operands[draft->step.input_count].meta);
    for (int i = 0; i < draft->step.input_count; i++) {
        if (operands[i].buffer == SN_NO_INDEX || roots[operands[i].buffer] != root) {
            continue;
        }
        const sn_meta *input = sn_meta_at(evaluation, operands[i].meta);
        if (!sn_inputs_include(draft->step.kernel->overwritable, i) ||
            !sn_decide(tracer->recorder, alike_rule, 0, input, output) ||
            !starts_root(tracer, tracer->buffers.items[operands[i].buffer])) {
            return false;
        }
    }
    return true;
}

static int32_t overwritable_input(sn_tracer *tracer, int32_t step, sn_buffer *const *roots) {
    const sn_draft *draft = &tracer->drafts.items[step];
    const sn_template_operand *operands = &tracer->operands.items[draft->first_operand];
    const sn_buffer *output = tracer->buffers.items[operands[draft->step.input_count].buffer];
    /* The buffer of a concatenation may hold earlier slices. */
    bool is_new = output->first_step == step && !output->carried;
    if (output->parent != NULL || output->space != SN_SPACE_SCRATCH || !is_new) {
        return SN_NO_INDEX;
    }
    for (int i = 0; i < draft->step.input_count; i++) {
        if (!sn_inputs_include(draft->step.kernel->overwritable, i) ||
            operands[i].buffer == SN_NO_INDEX) {
            continue;
        }
        const sn_buffer *root = roots[operands[i].buffer];
        if (root->space == SN_SPACE_SCRATCH && root->last_step == step &&
            (root->extent == output->extent ||
             sn_decide(tracer->recorder, same_size_rule, 0, root->extent, output->extent)) &&
            only_read_alike(tracer, draft, roots, root)) {
            return i;
        }
    }
    return SN_NO_INDEX;
}

snug_status sn_find_overwritable_inputs(sn_tracer *tracer) {
    sn_buffer **roots = sn_arena_alloc(tracer->arena, tracer->buffers.count, sizeof(sn_buffer *));
    if (roots == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = tracer->buffers.count; i-- > 0;) {
        sn_buffer *buffer = tracer->buffers.items[i];
        roots[i] = buffer->parent != NULL ? roots[buffer->parent->index] : buffer;
    }
    for (size_t i = 0; i < tracer->drafts.count; i++) {
        tracer->drafts.items[i].step.overwritable_input =
            overwritable_input(tracer, (int32_t)i, roots);
    }
    return SNUG_OK;
}

/* ---- Parts inside a whole ---- */

static void move_inside(sn_buffer *inner, sn_buffer *outer, const sn_meta *window) {
    inner->parent = outer;
    inner->window = window;
    outer->first_step = SN_MIN(outer->first_step, inner->first_step);
    outer->last_step = SN_MAX(outer->last_step, inner->last_step);
}

bool sn_move_into_place(sn_tracer *tracer, sn_slot *part, const sn_slot *place) {
    sn_tape_stop(tracer->recorder);
    if (!sn_slot_owns_buffer(tracer, part) || part->buffer->exposed ||
        place->meta->offset % SN_PORT_ALIGNMENT != 0 ||
        !sn_tensors_lie_alike(&part->meta->tensor, &place->meta->tensor)) {
        return false;
    }
    move_inside(part->buffer, place->buffer, place->meta);
    return true;
}

typedef enum part_fit {
    PART_NEEDS_COPY,
    PART_FITS,
    PART_FITS_WITH_GAPS, /* its axes are in the whole's order, but other parts lie between them */
} part_fit;

/* A writer that was promised contiguous channels, or aligned pixels, keeps them. */
static bool keeps_vectors(const sn_tensor *part, const sn_tensor *whole) {
    int64_t vector = SN_PORT_ALIGNMENT / (int64_t)snug_dtype_size(whole->dtype);
    for (int axis = 0; axis < part->rank; axis++) {
        bool scatters = part->strides[axis] == 1 && whole->strides[axis] != 1;
        bool misaligns = part->strides[axis] % vector == 0 && whole->strides[axis] % vector != 0;
        if (part->dims[axis] > 1 && (scatters || misaligns)) {
            return false;
        }
    }
    return true;
}

/* Inputs: the whole, a part, and the previous part's window, if any. Gives the part's window in the
 * whole and the same at offset 0, and decides its part_fit. `argument` is the axis. */
static snug_status part_rule(sn_rule_call *call) {
    const sn_tensor *whole = &call->inputs[0]->tensor;
    const sn_tensor *part = &call->inputs[1]->tensor;
    sn_meta *window = &call->outputs[0];
    window->tensor = *whole;
    window->tensor.dims[call->argument] = part->dims[call->argument];
    call->outputs[1].tensor = window->tensor;
    if (call->input_count > 2) {
        const sn_meta *previous = call->inputs[2];
        int64_t elements = previous->tensor.dims[call->argument] * whole->strides[call->argument];
        window->offset = previous->offset + (size_t)elements * snug_dtype_size(whole->dtype);
    }
    if (window->offset % SN_PORT_ALIGNMENT != 0) {
        call->decision = PART_NEEDS_COPY;
    } else if (same_strides(part, whole)) {
        call->decision = PART_FITS;
    } else {
        const sn_type type = sn_tensor_type(part);
        const sn_tensor in_same_order = sn_tensor_dense_like(&type, whole, NULL);
        bool fits = same_strides(part, &in_same_order) && keeps_vectors(part, whole);
        call->decision = fits ? PART_FITS_WITH_GAPS : PART_NEEDS_COPY;
    }
    return SNUG_OK;
}

/* The operand through which a part's writer could be told to leave gaps, or NULL. */
static sn_template_operand *restridable_output(sn_tracer *tracer, const sn_value *value,
                                               const sn_buffer *buffer) {
    if (buffer->writer < 0 || buffer->references != 1 || sn_value_sole_user(value) == NULL) {
        return NULL;
    }
    const sn_draft *writer = &tracer->drafts.items[buffer->writer];
    const sn_template_step *step = &writer->step;
    bool able =
        step->node != NULL && step->node->outputs[0] == value && step->kernel->strided_output;
    return able ? &tracer->operands.items[writer->first_operand + (size_t)step->input_count] : NULL;
}

/* Whether each part has a movable buffer to itself. A part's parent marks it as seen meanwhile. */
static bool parts_can_move(sn_tracer *tracer, sn_slot *const *parts, int count,
                           const sn_slot *whole) {
    int seen = 0;
    for (; seen < count; seen++) {
        const sn_slot *part = parts[seen];
        if (!sn_slot_owns_buffer(tracer, part) || part->buffer->exposed ||
            part->buffer->in_sequence || part->meta->tensor.dtype != whole->meta->tensor.dtype) {
            break;
        }
        part->buffer->parent = whole->buffer;
    }
    for (int i = 0; i < seen; i++) {
        parts[i]->buffer->parent = NULL;
    }
    return seen == count;
}

static snug_status odd_stride_rule(sn_rule_call *call) {
    const sn_tensor *whole = &call->inputs[0]->tensor;
    size_t stride = (size_t)whole->strides[call->argument] * snug_dtype_size(whole->dtype);
    call->decision = stride % SN_PORT_ALIGNMENT != 0;
    return SNUG_OK;
}

/* Parts whose lengths are counts start aligned only now and then. Using that would save a launch
 * rarely, and would take a template for each combination of remainders. */
static bool is_aligned_only_by_chance(sn_tracer *tracer, const sn_node *node, const sn_slot *whole,
                                      int axis) {
    const sn_type *type = &node->outputs[0]->type;
    return tracer->is_resumed && node->input_count > 1 && axis < type->rank &&
           !sn_dim_computable(tracer->planner->program->model->dims, type->dims[axis]) &&
           sn_decide(tracer->recorder, odd_stride_rule, axis, whole->meta, NULL);
}

typedef struct placed_part {
    const sn_meta *windows;       /* the two outputs of part_rule */
    sn_template_operand *written; /* NULL unless it needs gaps */
} placed_part;

snug_status sn_concatenate_in_place(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                                    const sn_slot *output, bool *is_done) {
    int axis = sn_node_axis(node, 0, output->meta->tensor.rank);
    if (is_aligned_only_by_chance(tracer, node, output, axis) ||
        !parts_can_move(tracer, inputs, node->input_count, output)) {
        return SNUG_OK;
    }
    placed_part *parts = sn_arena_alloc(tracer->arena, (size_t)node->input_count, sizeof *parts);
    if (parts == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        const sn_meta *previous = i > 0 ? parts[i - 1].windows : NULL;
        sn_rule_call call = {.rule = part_rule,
                             .argument = axis,
                             .inputs = (const sn_meta *[]){output->meta, inputs[i]->meta, previous},
                             .input_count = i > 0 ? 3 : 2,
                             .output_count = 2};
        SN_TRY(sn_derive(tracer->recorder, &call));
        parts[i].windows = call.outputs;
        if (call.decision == PART_FITS_WITH_GAPS) {
            parts[i].written = restridable_output(tracer, node->inputs[i], inputs[i]->buffer);
        }
        if (call.decision != PART_FITS && parts[i].written == NULL) {
            return SNUG_OK;
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        if (parts[i].written != NULL) {
            parts[i].written->meta = parts[i].windows[1].id;
        }
        move_inside(inputs[i]->buffer, output->buffer, parts[i].windows);
    }
    *is_done = true;
    return SNUG_OK;
}
