/* ScaledAttention: two products and a softmax for a block of queries, so that only the scores of
 * one block exist at a time. A thread packs the keys and values of each head that it meets. */
#include <string.h>

#include "backend/cpu/kernels/panels.h"
#include "ops/linalg/elements.h"

#define BLOCK_QUERIES 48

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    COLUMN_MASK,
    OUTPUT,
    TENSOR_COUNT,
};

typedef struct attention_step {
    sn_tensor tensors[TENSOR_COUNT]; /* with the output's leading axes */
    int64_t depth;
    sn_panels keys, values;
    int64_t blocks; /* of a head */
    int64_t tasks;
    double task_cost;
    float scale;
    bool zero_if_hidden;
    bool mask_replaces;
    sn_share packed_keys, packed_values, scores, summed_mask;
} attention_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ScaledAttention") && sn_cpu_all_float32(node);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int index = QUERIES; index <= MASK; index += MASK) {
        if (sn_step_has_input(step, index) && step->inputs[index].tensor.rank > 0 &&
            !sn_axis_is_contiguous(&step->inputs[index].tensor,
                                   step->inputs[index].tensor.rank - 1)) {
            inputs[index] = SN_LAYOUT_ROW_MAJOR;
        }
    }
    bool heads_inner = step->node->outputs[0]->layout == SN_LAYOUT_HEADS_INNER;
    outputs[0] = heads_inner ? SN_LAYOUT_HEADS_INNER : SN_LAYOUT_ROW_MAJOR;
}

static sn_tensor stretch(const sn_tensor *tensor, sn_tensor target, int64_t rows, int64_t columns) {
    target.dims[target.rank - 2] = rows;
    target.dims[target.rank - 1] = columns;
    return sn_tensor_broadcast(tensor, &target);
}

static snug_status plan(sn_step *step) {
    attention_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_tensor *output = &step->outputs[0].tensor;
    int last = output->rank - 1;
    for (int index = QUERIES; index <= VALUES; index++) {
        const sn_tensor *input = &step->inputs[index].tensor;
        state->tensors[index] =
            stretch(input, *output, input->dims[input->rank - 2], input->dims[input->rank - 1]);
    }
    state->tensors[OUTPUT] = *output;
    int64_t queries = output->dims[last - 1];
    int64_t keys = state->tensors[KEYS].dims[last - 1];
    bool has_terms = sn_step_has_input(step, COLUMN_MASK);
    for (int index = MASK; has_terms && index <= COLUMN_MASK; index++) {
        const sn_tensor *term = &step->inputs[index].tensor;
        state->tensors[index] = stretch(term, *output, queries, term->dims[term->rank - 1]);
    }
    if (!has_terms && sn_step_has_input(step, MASK)) {
        state->tensors[MASK] = stretch(&step->inputs[MASK].tensor, *output, queries, keys);
        if (!sn_axis_is_contiguous(&state->tensors[MASK], last)) {
            return sn_cpu_decline("a mask that stretches along the keys");
        }
    }
    state->depth = state->tensors[KEYS].dims[last];
    state->keys = sn_cut_panels(sn_cpu_routines(step), keys);
    state->values = sn_cut_panels(sn_cpu_routines(step), output->dims[last]);
    state->scale = sn_node_float(step->node, "scale", 1);
    state->zero_if_hidden = sn_node_int(step->node, "zero_if_hidden", 0) != 0;
    state->mask_replaces = sn_node_int(step->node, "mask_replaces", 0) != 0;
    state->blocks = sn_divide_up(queries, BLOCK_QUERIES);
    state->tasks = sn_dims_product(output->dims, last - 1) * state->blocks;
    int64_t rows = sn_divide_up(queries, state->blocks);
    state->task_cost =
        (double)(rows * keys) * (2 + (double)(state->depth + output->dims[last]) / 16);
    int workers = sn_cpu_workers(step->kernel->device, state->tasks, state->task_cost);
    size_t key_row = (size_t)state->keys.padded_columns * sizeof(float);
    SN_TRY(sn_cpu_add_workspace(step, workers, state->depth, key_row, &state->packed_keys));
    SN_TRY(sn_cpu_add_workspace(step, workers, rows, key_row, &state->scores));
    SN_TRY(sn_cpu_add_workspace(step, workers, has_terms, key_row, &state->summed_mask));
    return sn_cpu_add_workspace(step, workers, keys,
                                (size_t)state->values.padded_columns * sizeof(float),
                                &state->packed_values);
}

static void multiply(const sn_routines *routines, float *const *outputs, float *const *sources,
                     int64_t rows, int64_t depth, const sn_panels *panels, const float *packed) {
    const sn_row_product product = {
        .sources = (const float *const *)sources, .outputs = outputs, .rows = rows, .depth = depth};
    sn_multiply_panels(routines, panels, packed, product);
}

typedef struct head {
    float *matrices[TENSOR_COUNT];
    float *packed_keys, *packed_values, *scores, *summed_mask;
} head;

static void enter_head(const sn_cpu_job *job, int64_t index, head *current) {
    const attention_step *state = job->step->state;
    int last = state->tensors[OUTPUT].rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(state->tensors[OUTPUT].dims, last - 1, index);
    for (int tensor = 0; tensor < TENSOR_COUNT; tensor++) {
        float *base = tensor == OUTPUT ? sn_address(job->frame, &job->step->outputs[0])
                                       : sn_input_address(job->frame, job->step, tensor);
        int64_t offset = sn_cpu_cursor_offset(&cursor, state->tensors[tensor].strides);
        current->matrices[tensor] = base != NULL ? base + offset : NULL;
    }
    const int64_t *keys = state->tensors[KEYS].strides;
    const int64_t *values = state->tensors[VALUES].strides;
    sn_pack_panels(&state->keys, current->packed_keys, current->matrices[KEYS], state->depth,
                   keys[last], keys[last - 1]);
    sn_pack_panels(&state->values, current->packed_values, current->matrices[VALUES],
                   state->keys.columns, values[last - 1], values[last]);
}

static float *row_of(const attention_step *state, const head *current, int tensor, int64_t row) {
    const sn_tensor *shape = &state->tensors[tensor];
    float *matrix = current->matrices[tensor];
    return matrix != NULL ? matrix + row * shape->strides[shape->rank - 2] : NULL;
}

/* A query's mask, which is summed here if it comes in two terms. */
static const float *mask_of(const attention_step *state, const head *current, int64_t query) {
    const float *mask = row_of(state, current, MASK, query);
    const float *columns = row_of(state, current, COLUMN_MASK, query);
    if (columns == NULL) {
        return mask;
    }
    int last = state->tensors[OUTPUT].rank - 1;
    const sn_tensor *across = &state->tensors[COLUMN_MASK];
    float *sum = current->summed_mask;
    for (int64_t row = 0; row < state->tensors[MASK].dims[last]; row++) {
        for (int64_t column = 0; column < across->dims[last]; column++) {
            *sum++ = mask[row] + columns[column * across->strides[last]];
        }
    }
    return current->summed_mask;
}

static void attend_block(const sn_step *step, const head *current, int64_t block) {
    const attention_step *state = step->state;
    const sn_routines *routines = sn_cpu_routines(step);
    int64_t count = state->tensors[OUTPUT].dims[state->tensors[OUTPUT].rank - 2];
    int64_t first = sn_share_start(count, state->blocks, block);
    int64_t rows = sn_share_start(count, state->blocks, block + 1) - first;
    float *queries[BLOCK_QUERIES] = {NULL};
    float *scores[BLOCK_QUERIES] = {NULL};
    float *outputs[BLOCK_QUERIES] = {NULL};
    for (int64_t row = 0; row < rows; row++) {
        queries[row] = row_of(state, current, QUERIES, first + row);
        scores[row] = current->scores + row * state->keys.padded_columns;
        outputs[row] = row_of(state, current, OUTPUT, first + row);
    }
    multiply(routines, scores, queries, rows, state->depth, &state->keys, current->packed_keys);
    for (int64_t row = 0; row < rows; row++) {
        const float *mask = mask_of(state, current, first + row);
        for (int64_t key = 0; state->mask_replaces && key < state->keys.columns; key++) {
            scores[row][key] = mask[key] <= SN_REPLACING_MASK ? 0 : scores[row][key];
        }
        routines->softmax(scores[row], scores[row], state->keys.columns, state->scale, mask);
        if (state->zero_if_hidden && isnan(scores[row][0])) {
            memset(scores[row], 0, (size_t)state->keys.columns * sizeof(float));
        }
    }
    multiply(routines, outputs, scores, rows, state->keys.columns, &state->values,
             current->packed_values);
}

static void run_tasks(const void *context, int64_t begin, int64_t end, int worker) {
    const sn_cpu_job *job = context;
    const attention_step *state = job->step->state;
    head current = {
        .packed_keys = sn_cpu_share(job->frame, job->step, state->packed_keys, worker),
        .packed_values = sn_cpu_share(job->frame, job->step, state->packed_values, worker),
        .scores = sn_cpu_share(job->frame, job->step, state->scores, worker),
        .summed_mask = sn_cpu_share(job->frame, job->step, state->summed_mask, worker),
    };
    for (int64_t task = begin; task < end; task++) {
        if (task == begin || task % state->blocks == 0) {
            enter_head(job, task / state->blocks, &current);
        }
        attend_block(job->step, &current, task % state->blocks);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const attention_step *state = step->state;
    sn_cpu_parallel(frame->device, state->tasks, state->task_cost, run_tasks,
                    &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_attention = {
    .name = "attention",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
