/* Copies between strided tensors. */
#pragma once

#include "backend/backend.h"

/* A rectangle of elements in two places. Strides count elements. */
typedef struct sn_copy_tile {
    char *to;
    const char *from;
    int64_t rows, columns;
    int64_t to_row, to_column;
    int64_t from_row, from_column;
} sn_copy_tile;

/* The copy in the other direction. */
static inline sn_copy_tile sn_copy_tile_reversed(sn_copy_tile tile) {
    return (sn_copy_tile){(char *)tile.from, tile.to,          tile.rows,   tile.columns,
                          tile.from_row,     tile.from_column, tile.to_row, tile.to_column};
}

/* On the calling thread. */
void sn_cpu_copy_tile(sn_copy_tile tile, int64_t element_size);

/* As sn_backend.copy_tensor, but the tensors may be empty. */
void sn_cpu_copy(const sn_device *device, const sn_tensor *to, const sn_tensor *from);
