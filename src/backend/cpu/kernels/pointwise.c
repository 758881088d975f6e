/* Elementwise nodes, a tile at a time: the whole chain runs while the tile is in the first cache.
 *
 * A tile is a rectangle on the last two axes. A tensor whose tile is contiguous is used where it
 * lies; any other is copied to its slot, and a broadcast one only when its part changes. */
#include "backend/cpu/kernels/pointwise.h"

#include <stdlib.h>
#include <string.h>

#define SLOT_BYTES 24576 /* for all slots together */
#define MOST_CHUNK_ELEMENTS 1024
#define LONG_ROW 128 /* from here on, a call for each row costs less than a copy */
#define TRANSPOSED_COLUMNS 16
#define MAX_TENSORS (1 + SN_FORMULA_MAX_INPUTS)

_Static_assert(SLOT_BYTES / SN_MAX_SLOTS / sizeof(int64_t) >= SN_MAX_LANES, "a tile is not empty");

typedef struct pointwise_step {
    int64_t capacity; /* of a slot, in elements */
    int64_t chunk_rows, chunk_columns;
    int64_t chunks[SN_MAX_RANK]; /* along each axis */
    sn_tensor tensors[];         /* by slot, with joint axes */
} pointwise_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    sn_pointwise_program program;
    return node->op->emit != NULL &&
           sn_pointwise_translate(sn_cpu(device)->routines, node, &program);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    kernel->state = sn_alloc(1, sizeof(sn_pointwise_program));
    if (kernel->state == NULL) {
        return sn_fail_host_memory();
    }
    sn_pointwise_translate(sn_cpu(kernel->device)->routines, kernel->node, kernel->state);
    kernel->overwritable = SN_INPUT(SN_FORMULA_MAX_INPUTS) - 1;
    kernel->strided_output = true;
    return SNUG_OK;
}

/* An axis along which some input is contiguous although it is not along the last, or -1. */
static int transposed_axis(const sn_tensor *tensors, int count) {
    int last = tensors[0].rank - 1;
    for (int index = 1; index < count; index++) {
        for (int axis = 0; axis < last && llabs(tensors[index].strides[last]) > 1; axis++) {
            if (tensors[index].strides[axis] == 1 && tensors[index].dims[axis] > 1) {
                return axis;
            }
        }
    }
    return -1;
}

static bool has_gaps_between_rows(const sn_tensor *tensors, int count) {
    int last = tensors[0].rank - 1;
    for (int index = 0; index < count; index++) {
        int64_t stride = tensors[index].strides[last - 1];
        if (tensors[index].strides[last] == 1 && stride != 0 && stride != tensors[0].dims[last]) {
            return true;
        }
    }
    return false;
}

static void choose_chunks(pointwise_step *state, int count) {
    const int64_t *dims = state->tensors[0].dims;
    int last = state->tensors[0].rank - 1;
    int64_t widest = state->capacity;
    int64_t tallest = state->capacity;
    int transposed = transposed_axis(state->tensors, count);
    if (transposed >= 0) {
        for (int index = 0; index < count; index++) {
            sn_tensor_move_axis(&state->tensors[index], transposed, last - 1);
        }
        widest = SN_MAX(TRANSPOSED_COLUMNS, state->capacity / dims[last - 1]);
    } else if (dims[last] >= LONG_ROW && has_gaps_between_rows(state->tensors, count)) {
        tallest = 1;
    }
    state->chunk_columns = SN_MIN(dims[last], widest);
    state->chunk_rows =
        SN_MIN(SN_MIN(dims[last - 1], tallest), state->capacity / state->chunk_columns);
    memcpy(state->chunks, dims, sizeof state->chunks);
    state->chunks[last - 1] = sn_divide_up(dims[last - 1], state->chunk_rows);
    state->chunks[last] = sn_divide_up(dims[last], state->chunk_columns);
}

static snug_status plan(sn_step *step) {
    const sn_pointwise_program *program = step->kernel->state;
    int count = 1 + program->input_count;
    pointwise_step *state =
        sn_cpu_step_state(step, sizeof *state + (size_t)count * sizeof(sn_tensor));
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->tensors[0] = step->outputs[0].tensor;
    for (int index = 1; index < count; index++) {
        const sn_tensor *input = &step->inputs[program->inputs[index - 1]].tensor;
        state->tensors[index] = sn_tensor_broadcast(input, &state->tensors[0]);
    }
    sn_tensors_collapse(state->tensors, (size_t)count);
    for (int index = 0; index < count; index++) {
        sn_tensor_raise_rank(&state->tensors[index], 2);
    }
    int64_t fitting = SLOT_BYTES / program->slot_count / program->widest;
    state->capacity = SN_MIN(MOST_CHUNK_ELEMENTS, fitting / SN_MAX_LANES * SN_MAX_LANES);
    choose_chunks(state, count);
    return SNUG_OK;
}

typedef struct workbench {
    const sn_pointwise_program *program;
    const pointwise_step *plan;
    int32_t *fault;
    char *bases[MAX_TENSORS];
    int64_t sizes[MAX_TENSORS];
    sn_copy_chunk staged[MAX_TENSORS]; /* what each tensor's own room holds */
    char *rooms[SN_MAX_SLOTS];
    char *slots[SN_MAX_SLOTS]; /* a room, or a place in the tensor */
} workbench;

static void fill_constant(const sn_slot_constant *constant, void *room, int64_t count) {
    const sn_slot_constant number = *constant;
    if (number.is_real) {
#pragma omp simd
        for (int64_t index = 0; index < count; index++) {
            ((float *)room)[index] = number.real;
        }
        return;
    }
    for (int64_t index = 0; index < count; index++) {
        ((int64_t *)room)[index] = number.integer;
    }
}

static void set_up(workbench *bench, const sn_cpu_job *job, char *memory) {
    const sn_pointwise_program *program = bench->program = job->step->kernel->state;
    const pointwise_step *state = bench->plan = job->step->state;
    bench->fault = job->frame->fault;
    for (int slot = 0; slot < program->slot_count; slot++) {
        bench->slots[slot] = bench->rooms[slot] = memory + slot * state->capacity * program->widest;
    }
    for (int slot = 0; slot <= program->input_count; slot++) {
        const sn_operand *operand =
            slot == 0 ? &job->step->outputs[0] : &job->step->inputs[program->inputs[slot - 1]];
        bench->bases[slot] = sn_address(job->frame, operand);
        bench->sizes[slot] = (int64_t)snug_dtype_size(operand->tensor.dtype);
    }
    for (int index = 0; index < program->constant_count; index++) {
        const sn_slot_constant *constant = &program->constants[index];
        fill_constant(constant, bench->rooms[constant->slot],
                      state->chunk_rows * state->chunk_columns);
    }
}

/* Points a tensor's slot at its tile. Returns the tile as a copy to the slot's room. */
static inline sn_copy_chunk locate(workbench *bench, int slot, const sn_cpu_cursor *corner,
                                   int64_t rows, int64_t columns) {
    const int64_t *strides = bench->plan->tensors[slot].strides;
    char *start = bench->bases[slot] + sn_cpu_cursor_offset(corner, strides) * bench->sizes[slot];
    sn_copy_chunk chunk = {
        .to = bench->rooms[slot],
        .from = start,
        .rows = rows,
        .columns = columns,
        .to_row = columns,
        .to_column = 1,
        .from_row = strides[corner->rank - 2],
        .from_column = strides[corner->rank - 1],
    };
    bool contiguous = chunk.from_column == 1 && (rows == 1 || chunk.from_row == columns);
    bench->slots[slot] = contiguous ? start : chunk.to;
    return chunk;
}

static bool has_zero(const int64_t *integers, int64_t count) {
    bool found = false;
    for (int64_t index = 0; index < count; index++) {
        found |= integers[index] == 0;
    }
    return found;
}

static void run_chunk(workbench *bench, const sn_cpu_cursor *corner, int64_t rows,
                      int64_t columns) {
    const sn_pointwise_program *program = bench->program;
    char **slots = bench->slots;
    for (int slot = 1; slot <= program->input_count; slot++) {
        sn_copy_chunk chunk = locate(bench, slot, corner, rows, columns);
        sn_copy_chunk *held = &bench->staged[slot];
        if (slots[slot] == chunk.to &&
            (held->from != chunk.from || held->rows < rows || held->columns != columns)) {
            sn_cpu_copy_chunk(chunk, bench->sizes[slot]);
            *held = chunk;
        }
    }
    sn_copy_chunk output = locate(bench, 0, corner, rows, columns);
    for (const sn_loop_call *call = program->calls; call < program->calls + program->call_count;
         call++) {
        if (call->divides && has_zero((int64_t *)slots[call->operands[1]], rows * columns)) {
            *bench->fault = SN_FAULT_DIVISION;
        }
        call->loop(slots[call->result], slots[call->operands[0]], slots[call->operands[1]],
                   slots[call->operands[2]], rows * columns);
    }
    if (slots[0] == output.to) {
        sn_cpu_copy_chunk(sn_copy_chunk_reversed(output), bench->sizes[0]);
    }
}

static void run_chunks(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    _Alignas(64) char memory[SLOT_BYTES];
    workbench bench = {0};
    set_up(&bench, context, memory);
    const pointwise_step *state = bench.plan;
    const int64_t *dims = state->tensors[0].dims;
    int last = state->tensors[0].rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(state->chunks, last + 1, begin);
    for (int64_t index = begin; index < end; index++, sn_cpu_cursor_advance(&cursor)) {
        int64_t row = cursor.at[last - 1];
        int64_t column = cursor.at[last];
        int64_t top = cursor.at[last - 1] = row * state->chunk_rows;
        int64_t left = cursor.at[last] = column * state->chunk_columns;
        run_chunk(&bench, &cursor, SN_MIN(state->chunk_rows, dims[last - 1] - top),
                  SN_MIN(state->chunk_columns, dims[last] - left));
        cursor.at[last - 1] = row;
        cursor.at[last] = column;
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_pointwise_program *program = step->kernel->state;
    const pointwise_step *state = step->state;
    double cost =
        (double)(state->chunk_rows * state->chunk_columns * (1 + program->call_count)) / 6;
    sn_cpu_parallel(frame->device, sn_dims_product(state->chunks, state->tensors[0].rank), cost,
                    run_chunks, &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_pointwise = {
    .name = "pointwise",
    .accepts = accepts,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
