/* Copies between strided tensors, cut into two-dimensional tiles that fit the first cache. */
#include "backend/cpu/copy.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cursor.h"
#include "backend/cpu/threads.h"

#define CHUNK_ELEMENTS 2048
#define TRANSPOSED_COLUMNS 16

typedef sn_copy_chunk chunk;

typedef struct copy_job {
    sn_tensor to;
    sn_tensor from;
    int64_t size; /* of an element */
    int64_t chunk_rows, chunk_columns;
    int64_t chunks[SN_MAX_RANK]; /* along each axis */
} copy_job;

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));

static chunk flipped(chunk t) {
    return (chunk){t.to,        t.from,   t.columns,     t.rows,
                   t.to_column, t.to_row, t.from_column, t.from_row};
}

static inline __attribute__((always_inline)) void copy_sized(chunk t, int64_t size) {
    for (int64_t row = 0; row < t.rows; row++) {
        char *to = t.to + row * t.to_row * size;
        const char *from = t.from + row * t.from_row * size;
#pragma GCC unroll 4
        for (int64_t column = 0; column < t.columns; column++) {
            memcpy(to + column * t.to_column * size, from + column * t.from_column * size,
                   (size_t)size);
        }
    }
}

static void copy_elements(chunk t, int64_t size) {
    if (t.columns < 8 && t.rows > t.columns) {
        t = flipped(t);
    }
    if (size == 4) {
        copy_sized(t, 4);
    } else if (size == 8) {
        copy_sized(t, 8);
    } else if (size == 2) {
        copy_sized(t, 2);
    } else {
        copy_sized(t, 1);
    }
}

/* Four by four words at a time. The last square of a side may overlap the one before it. */
static void transpose_words(chunk t) {
    for (int64_t next_row = 0; next_row < t.rows; next_row += 4) {
        int64_t row = SN_MIN(next_row, t.rows - 4);
        for (int64_t next_column = 0; next_column < t.columns; next_column += 4) {
            int64_t column = SN_MIN(next_column, t.columns - 4);
            const uint32_t *from = (const uint32_t *)t.from + column * t.from_column + row;
            uint32_t *to = (uint32_t *)t.to + row * t.to_row + column;
            quad a = *(const quad *)from;
            quad b = *(const quad *)(from + t.from_column);
            quad c = *(const quad *)(from + 2 * t.from_column);
            quad d = *(const quad *)(from + 3 * t.from_column);
            quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
            quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
            quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
            quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
            *(quad *)to = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
            *(quad *)(to + t.to_row) = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
            *(quad *)(to + 2 * t.to_row) = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
            *(quad *)(to + 3 * t.to_row) = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
        }
    }
}

/* Each row is one word, repeated. */
static void fill_words(chunk t) {
    for (int64_t row = 0; row < t.rows; row++) {
        uint32_t word;
        memcpy(&word, t.from + row * t.from_row * 4, sizeof word);
        uint32_t *to = (uint32_t *)t.to + row * t.to_row;
        for (int64_t column = 0; column < t.columns; column += 4) {
            *(quad *)(to + SN_MIN(column, t.columns - 4)) = (quad){word, word, word, word};
        }
    }
}

void sn_cpu_copy_chunk(chunk part, int64_t size) {
    if (part.to_column != 1 && part.to_row == 1) {
        part = flipped(part);
    }
    if (part.to_column == 1 && part.from_column == 1 && part.columns >= 8) {
        for (int64_t row = 0; row < part.rows; row++) {
            memcpy(part.to + row * part.to_row * size, part.from + row * part.from_row * size,
                   (size_t)(part.columns * size));
        }
    } else if (size == 4 && part.to_column == 1 && part.from_row == 1 && part.rows >= 4 &&
               part.columns >= 4) {
        transpose_words(part);
    } else if (size == 4 && part.to_column == 1 && part.from_column == 0 && part.columns >= 4) {
        fill_words(part);
    } else {
        copy_elements(part, size);
    }
}

static void copy_chunks(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const copy_job *job = context;
    int rows = job->to.rank - 2;
    int columns = job->to.rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(job->chunks, job->to.rank, begin);
    for (int64_t index = begin; index < end; index++, sn_cpu_cursor_advance(&cursor)) {
        sn_cpu_cursor corner = cursor;
        corner.at[rows] *= job->chunk_rows;
        corner.at[columns] *= job->chunk_columns;
        chunk t = {
            .to = (char *)job->to.data + sn_cpu_cursor_offset(&corner, job->to.strides) * job->size,
            .from = (char *)job->from.data +
                    sn_cpu_cursor_offset(&corner, job->from.strides) * job->size,
            .rows = SN_MIN(job->chunk_rows, job->to.dims[rows] - corner.at[rows]),
            .columns = SN_MIN(job->chunk_columns, job->to.dims[columns] - corner.at[columns]),
            .to_row = job->to.strides[rows],
            .to_column = job->to.strides[columns],
            .from_row = job->from.strides[rows],
            .from_column = job->from.strides[columns],
        };
        sn_cpu_copy_chunk(t, job->size);
    }
}

/* The axis along which the source is read best: the last, unless another has a shorter stride. */
static int densest_axis(const sn_tensor *from) {
    int best = from->rank - 1;
    for (int axis = 0; axis < from->rank - 1; axis++) {
        if (from->strides[axis] != 0 && llabs(from->strides[axis]) < llabs(from->strides[best])) {
            best = axis;
        }
    }
    return best;
}

static void choose_chunks(copy_job *job) {
    int rows = job->to.rank - 2;
    int columns = job->to.rank - 1;
    int densest = densest_axis(&job->from);
    int64_t widest = CHUNK_ELEMENTS;
    if (densest != columns) {
        sn_tensor_move_axis(&job->to, densest, rows);
        sn_tensor_move_axis(&job->from, densest, rows);
        widest = SN_MAX(TRANSPOSED_COLUMNS, CHUNK_ELEMENTS / job->to.dims[rows] / 16 * 16);
    }
    job->chunk_columns = SN_MIN(job->to.dims[columns], widest);
    job->chunk_rows = SN_MIN(job->to.dims[rows], CHUNK_ELEMENTS / job->chunk_columns);
    memcpy(job->chunks, job->to.dims, sizeof job->chunks);
    job->chunks[rows] = sn_divide_up(job->to.dims[rows], job->chunk_rows);
    job->chunks[columns] = sn_divide_up(job->to.dims[columns], job->chunk_columns);
}

void sn_cpu_copy(const sn_device *device, const sn_tensor *to, const sn_tensor *from) {
    if (sn_tensor_count(to) == 0) {
        return;
    }
    sn_tensor pair[2] = {*to, *from};
    sn_tensors_collapse(pair, 2);
    copy_job job = {.to = pair[0], .from = pair[1], .size = (int64_t)snug_dtype_size(to->dtype)};
    sn_tensor_raise_rank(&job.to, 2);
    sn_tensor_raise_rank(&job.from, 2);
    choose_chunks(&job);
    sn_cpu_parallel(device, sn_dims_product(job.chunks, job.to.rank),
                    0.5 * (double)(job.chunk_rows * job.chunk_columns), copy_chunks, &job);
}
