/* Copies between strided tensors. */
#pragma once

#include "backend/backend.h"

/* A rectangle of elements in two places. Strides count elements. */
typedef struct sn_copy_chunk {
    char *to;
    const char *from;
    int64_t rows, columns;
    int64_t to_row, to_column;
    int64_t from_row, from_column;
} sn_copy_chunk;

/* The copy in the other direction. */
static inline sn_copy_chunk sn_copy_chunk_reversed(sn_copy_chunk chunk) {
    return (sn_copy_chunk){(char *)chunk.from, chunk.to,          chunk.rows,   chunk.columns,
                           chunk.from_row,     chunk.from_column, chunk.to_row, chunk.to_column};
}

/* On the calling thread. */
void sn_cpu_copy_chunk(sn_copy_chunk part, int64_t size);

/* As sn_backend.copy_tensor, but the tensors may be empty. */
void sn_cpu_copy(const sn_device *device, const sn_tensor *to, const sn_tensor *from);
