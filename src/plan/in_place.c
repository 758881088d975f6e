/* Working in place: a step's output over a dying input, and the parts of a concatenation
 * written straight into the whole. */
#include "ops/rules.h"
#include "plan/tracer.h"

void sn_merge_buffers(sn_buffer *inner, sn_buffer *outer, size_t offset) {
    inner->parent = outer;
    inner->offset = offset;
    outer->first_step = SN_MIN(outer->first_step, inner->first_step);
    outer->last_step = SN_MAX(outer->last_step, inner->last_step);
}

/* True if each element of `a` lies where the same coordinates of `b` would. */
static bool same_strides(const sn_tensor *a, const sn_tensor *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

static bool lie_alike(const sn_tensor *a, const sn_tensor *b) {
    const sn_type a_type = sn_tensor_type(a);
    const sn_type b_type = sn_tensor_type(b);
    return a->dtype == b->dtype && sn_type_same_shape(&a_type, &b_type) && same_strides(a, b);
}

/* True if every input that lies in `root` is all of it, laid out as the output is. */
static bool only_read_alike(const sn_draft *draft, const sn_buffer *root) {
    for (int i = 0; i < draft->step.input_count; i++) {
        size_t offset = draft->step.inputs[i].offset;
        if (draft->buffers[i] == NULL || sn_root_buffer(draft->buffers[i], &offset) != root) {
            continue;
        }
        bool allowed = i < 32 && (draft->step.kernel->overwritable & SN_INPUT(i));
        if (!allowed || offset != 0 ||
            !lie_alike(&draft->step.inputs[i].tensor, &draft->step.outputs[0].tensor)) {
            return false;
        }
    }
    return true;
}

int sn_overwritable_input(const sn_draft *draft, int32_t step) {
    const sn_buffer *output = draft->buffers[draft->step.input_count];
    if (draft->step.kernel->overwritable == 0 || output->parent != NULL ||
        output->space != SN_SPACE_SCRATCH) {
        return -1;
    }
    for (int i = 0; i < draft->step.input_count; i++) {
        size_t offset = 0;
        const sn_buffer *root =
            draft->buffers[i] ? sn_root_buffer(draft->buffers[i], &offset) : NULL;
        if (root != NULL && root->space == SN_SPACE_SCRATCH && root->last_step == step &&
            root->size == output->size && only_read_alike(draft, root)) {
            return i;
        }
    }
    return -1;
}

bool sn_move_into_place(sn_slot *part, const sn_slot *place) {
    if (!sn_slot_owns_buffer(part) || part->buffer->exposed ||
        place->offset % SN_PORT_ALIGNMENT != 0 || !lie_alike(&part->tensor, &place->tensor)) {
        return false;
    }
    sn_merge_buffers(part->buffer, place->buffer, place->offset);
    return true;
}

/* The operand through which a part's writer could be told to leave gaps, or NULL. */
static sn_operand *restridable_output(sn_tracer *tracer, const sn_value *value, const sn_slot *part,
                                      const sn_tensor *whole) {
    const sn_buffer *buffer = part->buffer;
    if (buffer->writer < 0 || buffer->references != 1 || sn_value_sole_user(value) == NULL) {
        return NULL;
    }
    sn_step *writer = &tracer->drafts.items[buffer->writer].step;
    const sn_type type = sn_tensor_type(&part->tensor);
    const sn_tensor in_same_order = sn_tensor_dense_like(&type, whole, NULL);
    bool able = writer->node != NULL && writer->node->outputs[0] == value &&
                writer->kernel->strided_output && same_strides(&part->tensor, &in_same_order);
    return able ? &writer->outputs[0] : NULL;
}

static bool parts_are_distinct(sn_slot *const *parts, int count) {
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++) {
            if (parts[i]->buffer == parts[j]->buffer) {
                return false;
            }
        }
    }
    return true;
}

bool sn_concatenate_in_place(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                             const sn_slot *output) {
    if (!sn_node_is(node, "Concat")) {
        return false;
    }
    const sn_tensor *whole = &output->tensor;
    int axis = sn_node_axis(node, 0, whole->rank);
    size_t stride = (size_t)whole->strides[axis] * snug_dtype_size(whole->dtype);
    size_t offset = 0;
    for (int i = 0; i < node->input_count; i++) {
        const sn_slot *part = inputs[i];
        if (!sn_slot_owns_buffer(part) || part->buffer->exposed ||
            part->tensor.dtype != whole->dtype || offset % SN_PORT_ALIGNMENT != 0 ||
            !(same_strides(&part->tensor, whole) ||
              restridable_output(tracer, node->inputs[i], part, whole) != NULL)) {
            return false;
        }
        offset += (size_t)part->tensor.dims[axis] * stride;
    }
    if (!parts_are_distinct(inputs, node->input_count)) {
        return false;
    }
    offset = 0;
    for (int i = 0; i < node->input_count; i++) {
        sn_slot *part = inputs[i];
        if (!same_strides(&part->tensor, whole)) {
            sn_operand *written = restridable_output(tracer, node->inputs[i], part, whole);
            for (int each = 0; each < whole->rank; each++) {
                written->tensor.strides[each] = whole->strides[each];
            }
        }
        sn_merge_buffers(part->buffer, output->buffer, offset);
        offset += (size_t)part->tensor.dims[axis] * stride;
    }
    return true;
}
