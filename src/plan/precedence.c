/* Compares the bytes of every two steps. In doubt, they collide. */
#include "plan/precedence.h"

/* Within [start, end), the first `width` bytes of every `pitch`. With no pitch, all of them. */
typedef struct footprint {
    int32_t space;
    int64_t start;
    int64_t end;
    int64_t width;
    int64_t pitch;
} footprint;

static footprint footprint_of(const sn_operand *operand) {
    const sn_tensor *tensor = &operand->tensor;
    int64_t start = (int64_t)operand->offset;
    footprint print = {.space = operand->space, .start = start, .end = start};
    if (tensor->dtype == SNUG_DTYPE_NONE || operand->space < SN_SPACE_SCRATCH) {
        return print;
    }
    int64_t size = (int64_t)snug_dtype_size(tensor->dtype);
    print.end += size;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = SN_MAX(tensor->dims[axis] - 1, 0) * tensor->strides[axis] * size;
        print.start += SN_MIN(reach, 0);
        print.end += SN_MAX(reach, 0);
    }
    return print;
}

/* The parts of a concatenation take turns within each row. */
static void find_rows(footprint *print, const sn_operand *operand) {
    sn_tensor rows = operand->tensor;
    sn_tensors_collapse(&rows, 1);
    if (rows.rank == 2 && rows.strides[1] == 1 && rows.strides[0] > rows.dims[1]) {
        int64_t size = (int64_t)snug_dtype_size(rows.dtype);
        print->width = rows.dims[1] * size;
        print->pitch = rows.strides[0] * size;
    }
}

static bool interleave(const footprint *a, const footprint *b) {
    if (a->pitch == 0 || a->pitch != b->pitch) {
        return false;
    }
    int64_t shift = ((b->start - a->start) % a->pitch + a->pitch) % a->pitch;
    return shift >= a->width && shift + b->width <= a->pitch;
}

/* The caller's tensors may lie anywhere, even over each other. */
static bool collide(const sn_operand *a, const sn_operand *b) {
    footprint first = footprint_of(a);
    footprint second = footprint_of(b);
    if (first.start == first.end || second.start == second.end) {
        return false;
    }
    if (first.space != second.space) {
        return SN_MIN(first.space, second.space) >= SN_SPACE_FIRST_PORT;
    }
    if (first.end <= second.start || second.end <= first.start) {
        return false;
    }
    find_rows(&first, a);
    find_rows(&second, b);
    return !interleave(&first, &second);
}

static sn_operand workspace_of(const sn_step *step) {
    return (sn_operand){
        .tensor = {.dtype = step->workspace_size > 0 ? SNUG_UINT8 : SNUG_DTYPE_NONE,
                   .rank = 1,
                   .dims = {(int64_t)step->workspace_size},
                   .strides = {1}},
        .space = SN_SPACE_SCRATCH,
        .offset = step->workspace_offset,
    };
}

static bool touches(const sn_step *step, const sn_operand *written) {
    if (written->tensor.dtype == SNUG_DTYPE_NONE) {
        return false;
    }
    const sn_operand workspace = workspace_of(step);
    bool found = collide(&workspace, written);
    for (int i = 0; i < step->input_count && !found; i++) {
        found = collide(&step->inputs[i], written);
    }
    for (int i = 0; i < step->output_count && !found; i++) {
        found = collide(&step->outputs[i], written);
    }
    return found;
}

static bool disturbs(const sn_step *writer, const sn_step *other) {
    const sn_operand workspace = workspace_of(writer);
    bool found = touches(other, &workspace);
    for (int i = 0; i < writer->output_count && !found; i++) {
        found = touches(other, &writer->outputs[i]);
    }
    return found;
}

void sn_find_precedence(const sn_step *steps, size_t count, sn_precedence *precedence) {
    sn_step_set ancestors[SN_LONGEST_STRETCH] = {0};
    *precedence = (sn_precedence){0};
    for (size_t i = 0; i < count; i++) {
        for (size_t earlier = i; earlier-- > 0;) {
            sn_step_set bit = (sn_step_set)1 << earlier;
            if ((ancestors[i] & bit) == 0 &&
                (earlier == 0 || disturbs(&steps[earlier], &steps[i]) ||
                 disturbs(&steps[i], &steps[earlier]))) {
                precedence->after[i] |= bit;
                ancestors[i] |= bit | ancestors[earlier];
            }
        }
        precedence->last = (precedence->last & ~ancestors[i]) | (sn_step_set)1 << i;
    }
}
