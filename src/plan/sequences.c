/* Sequences, which are lists of slots. Whatever reads their elements' sizes stops the tape. */
#include <inttypes.h>

#include "ops/control/control.h"
#include "ops/element.h"
#include "ops/rules.h"
#include "plan/tracer.h"

/* Each element costs host memory, though the tensor that is split may take none. */
#define MOST_PARTS ((int64_t)1 << 20)

/* Every segment pays for each element that is alive, so parts are joined on reaching this many. */
#define MOST_LOOSE_PARTS 128

snug_status sn_make_sequence(sn_tracer *tracer, size_t length, size_t capacity, sn_slot *sequence) {
    sn_slot_list *list = sn_arena_alloc(tracer->arena, 1, sizeof *list);
    sn_slot **items = sn_arena_alloc(tracer->arena, capacity, sizeof(sn_slot *));
    if (list == NULL || items == NULL) {
        return sn_fail_host_memory();
    }
    *list = (sn_slot_list){items, length, capacity};
    *sequence = (sn_slot){.meta = sn_absent_meta(tracer->planner), .list = list, .length = length};
    return SNUG_OK;
}

static sn_slot *optional_input(const sn_node *node, sn_slot *const *inputs, int index) {
    return index < node->input_count ? inputs[index] : NULL;
}

/* Resolves a position among `places`; without one, gives the last. */
static snug_status find_position(sn_tracer *tracer, const sn_slot *given, size_t length,
                                 size_t places, size_t *at) {
    int64_t position = (int64_t)places - 1;
    SN_TRY(given != NULL ? sn_slot_number(tracer, given, "position", &position) : SNUG_OK);
    int64_t resolved = position < 0 ? position + (int64_t)length : position;
    if (resolved < 0 || resolved >= (int64_t)places) {
        return sn_reject("position %" PRId64 " is outside a sequence of %zu", position, length);
    }
    *at = (size_t)resolved;
    return SNUG_OK;
}

/* A sequence may outlive many iterations of a loop, so a view must not keep the rest of a larger
 * buffer alive with it. The copy usually moves into the joined result, and so costs no extra step.
 */
static snug_status detach(sn_tracer *tracer, sn_slot **element) {
    sn_slot *view = *element;
    if (view->buffer == NULL) {
        return SNUG_OK;
    }
    sn_tape_stop(tracer->recorder);
    const sn_buffer *root = sn_root_buffer(view->buffer);
    if (root->space == SN_SPACE_SCRATCH && root->extent->bytes > view->meta->bytes) {
        SN_TRY(sn_add_scratch_like(tracer, view, SN_LAYOUT_ROW_MAJOR, element));
        SN_TRY(sn_draft_copy(tracer, *element, view));
    }
    (*element)->buffer->in_sequence = true;
    return SNUG_OK;
}

static snug_status insert(sn_tracer *tracer, const sn_slot *from, sn_slot *element,
                          const sn_slot *position, sn_slot *result) {
    sn_slot_list *list = from->list;
    size_t at = 0;
    SN_TRY(find_position(tracer, position, from->length, from->length + 1, &at));
    SN_TRY(detach(tracer, &element));
    if (at == list->count && list->count < list->capacity) {
        list->items[list->count++] = element;
        *result = (sn_slot){.meta = from->meta, .list = list, .length = list->count};
        return SNUG_OK;
    }
    SN_TRY(sn_make_sequence(tracer, from->length + 1, 2 * from->length + 1, result));
    for (size_t i = 0; i < result->length; i++) {
        result->list->items[i] = i == at ? element : list->items[i - (i > at)];
    }
    return SNUG_OK;
}

static snug_status erase(sn_tracer *tracer, const sn_slot *from, const sn_slot *position,
                         sn_slot *result) {
    size_t at = 0;
    SN_TRY(find_position(tracer, position, from->length, from->length, &at));
    SN_TRY(sn_make_sequence(tracer, from->length - 1, from->length, result));
    for (size_t i = 0; i < result->length; i++) {
        result->list->items[i] = from->list->items[i + (i >= at)];
    }
    return SNUG_OK;
}

static snug_status count_parts(sn_tracer *tracer, const sn_slot *sizes, int64_t total,
                               int64_t *each, int64_t *count) {
    if (sizes != NULL && sizes->meta->tensor.rank > 0) {
        *count = sn_tensor_count(&sizes->meta->tensor);
    } else {
        SN_TRY(sizes != NULL ? sn_slot_number(tracer, sizes, "split", each) : SNUG_OK);
        if (*each < 1) {
            return sn_reject("its split is %" PRId64 ", expected at least 1", *each);
        }
        *count = total / *each + (total % *each != 0);
    }
    if (*count > MOST_PARTS) {
        return sn_fail(SNUG_UNSUPPORTED, "it makes %" PRId64 " parts; the limit is %" PRId64,
                       *count, MOST_PARTS);
    }
    return SNUG_OK;
}

static snug_status split(sn_tracer *tracer, const sn_node *node, sn_slot *whole,
                         const sn_slot *sizes, sn_slot *result) {
    sn_tape_stop(tracer->recorder);
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(node, "axis", 0), whole->meta->tensor.rank, &axis));
    SN_TRY(sn_need_on_device(tracer, whole));
    int64_t total = whole->meta->tensor.dims[axis];
    int64_t each = 1;
    int64_t count = 0;
    SN_TRY(count_parts(tracer, sizes, total, &each, &count));
    SN_TRY(sn_make_sequence(tracer, (size_t)count, (size_t)count, result));
    bool drops = sizes == NULL && sn_node_int(node, "keepdims", 1) == 0;
    int64_t start = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t size = SN_MIN(each, total - start);
        if (sizes != NULL && sizes->meta->tensor.rank > 0) {
            size = sn_load_int(&sizes->host->tensor, i);
        }
        if (size < 0 || size > total - start) {
            start = -1;
            break;
        }
        SN_TRY(sn_add_window(tracer, whole, axis, start, size, drops, &result->list->items[i]));
        start += size;
    }
    return start == total ? SNUG_OK
                          : sn_reject("the parts do not add up to the size %" PRId64 " of axis %d",
                                      total, axis);
}

/* With no elements, as after a loop that never ran, the sizes that only they could tell are 0. */
static sn_type type_of_nothing(const sn_tracer *tracer, const sn_value *value) {
    sn_type type = value->type;
    if (type.rank == SN_UNKNOWN_RANK) {
        return (sn_type){.dtype = type.dtype, .rank = 1};
    }
    for (int axis = 0; axis < type.rank; axis++) {
        bool computable = sn_dim_computable(tracer->planner->program->model->dims, type.dims[axis]);
        int64_t size =
            computable ? sn_dim_value(type.dims[axis], tracer->recorder->evaluation->sizes) : 0;
        type.dims[axis] = SN_MAX(size, 0);
    }
    return type;
}

static snug_status joined_type(const sn_node *node, const sn_slot *sequence, bool stacks, int *axis,
                               sn_type *type) {
    const sn_tensor *first = &sequence->list->items[0]->meta->tensor;
    if (first->rank + stacks > SN_MAX_RANK) {
        return sn_fail(SNUG_UNSUPPORTED, "its rank is above the limit of %d", SN_MAX_RANK);
    }
    SN_TRY(sn_resolve_axis(sn_node_int(node, "axis", 0), first->rank + stacks, axis));
    int64_t total = 0;
    for (size_t i = 0; i < sequence->length; i++) {
        const sn_tensor *part = &sequence->list->items[i]->meta->tensor;
        bool fits = part->rank == first->rank;
        for (int each = 0; fits && each < part->rank; each++) {
            fits = part->dims[each] == first->dims[each] || (!stacks && each == *axis);
        }
        if (!fits) {
            return sn_reject("cannot join %s to %s", SN_SHAPE_OF(part), SN_SHAPE_OF(first));
        }
        total = sn_dim_add(NULL, total, stacks ? 1 : part->dims[*axis]);
    }
    *type = sn_tensor_type(first);
    if (stacks) {
        sn_type_add_axis(type, *axis);
    }
    type->dims[*axis] = total;
    return SNUG_OK;
}

static snug_status join(sn_tracer *tracer, const sn_node *node, const sn_slot *sequence,
                        sn_slot **result) {
    sn_tape_stop(tracer->recorder);
    bool stacks = sn_node_int(node, "new_axis", 0) != 0;
    int axis = 0;
    sn_type type = type_of_nothing(tracer, node->outputs[0]);
    SN_TRY(sequence->length > 0 ? joined_type(node, sequence, stacks, &axis, &type) : SNUG_OK);
    size_t bytes = 0;
    SN_TRY(sn_type_bytes(&type, &bytes));
    const sn_tensor whole = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
    const sn_meta *meta = NULL;
    SN_TRY(sn_add_meta(tracer->recorder, &whole, 0, &meta));
    SN_TRY(sn_add_scratch(tracer, node->outputs[0]->name, meta, result));
    int64_t start = 0;
    for (size_t i = 0; i < sequence->length && bytes > 0; i++) {
        sn_slot *part = sequence->list->items[i];
        int64_t size = stacks ? 1 : part->meta->tensor.dims[axis];
        sn_slot *place = NULL;
        SN_TRY(sn_add_window(tracer, *result, axis, start, size, stacks, &place));
        SN_TRY(sn_need_on_device(tracer, part));
        if (size > 0 && !sn_move_into_place(tracer, part, place)) {
            SN_TRY(sn_draft_copy(tracer, place, part));
        }
        start += size;
    }
    return SNUG_OK;
}

/* Joins the latest half, and the earlier parts that are no larger than all after them. So a byte is
 * copied a logarithmic number of times. */
static snug_status shorten(sn_tracer *tracer, const sn_node *node, sn_slot *parts) {
    sn_slot **items = parts->list->items;
    size_t kept = parts->length;
    for (size_t bytes = 0; kept > 0; kept--) {
        size_t size = items[kept - 1]->meta->bytes;
        if (kept <= parts->length / 2 && size > bytes) {
            break;
        }
        bytes += size;
    }
    sn_slot_list list = {.items = items + kept};
    const sn_slot latest = {.list = &list, .length = parts->length - kept};
    SN_TRY(sn_make_sequence(tracer, kept + 1, MOST_LOOSE_PARTS, parts));
    for (size_t i = 0; i < kept; i++) {
        parts->list->items[i] = items[i];
    }
    return join(tracer, node, &latest, &parts->list->items[kept]);
}

static snug_status make_sequence(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                                 sn_slot *result) {
    if (node->op == &sn_add_part_op) {
        SN_TRY(insert(tracer, inputs[0], inputs[1], NULL, result));
        return result->length >= MOST_LOOSE_PARTS ? shorten(tracer, node, result) : SNUG_OK;
    }
    if (node->op == &sn_sequence_insert_op) {
        return insert(tracer, inputs[0], inputs[1], optional_input(node, inputs, 2), result);
    }
    if (node->op == &sn_sequence_erase_op) {
        return erase(tracer, inputs[0], optional_input(node, inputs, 1), result);
    }
    if (node->op == &sn_split_to_sequence_op) {
        return split(tracer, node, inputs[0], optional_input(node, inputs, 1), result);
    }
    size_t count = (size_t)node->input_count;
    SN_TRY(sn_make_sequence(tracer, count, count, result));
    for (size_t i = 0; i < count; i++) {
        result->list->items[i] = inputs[i];
    }
    return SNUG_OK;
}

snug_status sn_trace_sequence(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs) {
    const sn_value *output = node->outputs[0];
    if (node->op == &sn_sequence_length_op) {
        return sn_bind_number(tracer, output, (int64_t)inputs[0]->length);
    }
    sn_slot *result = NULL;
    if (node->op == &sn_concat_from_sequence_op) {
        SN_TRY(join(tracer, node, inputs[0], &result));
    } else if (node->op == &sn_sequence_at_op) {
        size_t at = 0;
        SN_TRY(find_position(tracer, inputs[1], inputs[0]->length, inputs[0]->length, &at));
        result = inputs[0]->list->items[at];
    } else {
        sn_slot sequence = {0};
        SN_TRY(make_sequence(tracer, node, inputs, &sequence));
        SN_TRY(sn_add_slot(tracer, &sequence, &result));
    }
    return sn_bind_value(tracer, output, result);
}
