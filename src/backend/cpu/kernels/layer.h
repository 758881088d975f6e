/* What our own kernels for Conv and Linear have in common. */
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/image.h"

enum {
    SN_LAYER_SOURCE,
    SN_LAYER_WEIGHTS,
    SN_LAYER_BIAS,
    SN_LAYER_RESIDUAL,
};

/* True for float32 with constant, non-empty weights and bias, on an instruction set where our
 * kernels are faster than oneDNN's. */
bool sn_layer_suits(const sn_device *device, const sn_node *node);

/* Declares the weights and the bias private, and allows an output in place or with gaps. */
void sn_layer_declare(sn_kernel *kernel);

/* Adds count x length zero floats to the weights. */
SNUG_MUST_CHECK snug_status sn_layer_add_floats(sn_weights *image, int64_t count, int64_t length,
                                                size_t *offset, float **floats);

/* The elements of a constant input, or NULL if it is omitted. */
const float *sn_layer_constant(const sn_node *node, int index);

/* Takes any strides with contiguous channels, and asks for a dense copy of the rest. */
void sn_layer_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs);

/* A convolution or a pool in one or two dimensions. Without a residual, that view is zero. */
typedef struct sn_layer_images {
    sn_image_view source, residual, output;
    sn_window_axis y, x;
} sn_layer_images;

sn_layer_images sn_layer_view(const sn_step *step);

/* The positions [first, end). */
typedef struct sn_index_range {
    int64_t first;
    int64_t end;
} sn_index_range;

/* Rows and columns of work, cut into a task for each thread. */
typedef struct sn_grid {
    int64_t rows, columns;
    int64_t row_parts, column_parts;
    double task_cycles;
} sn_grid;

/* The grid whose largest task takes the fewest cycles. */
sn_grid sn_layer_choose_grid(const sn_step *step, int64_t rows, int64_t columns,
                             double (*cycles)(const sn_step *step, int64_t rows, int64_t columns));

/* Shares out so many pieces for each task, with an sn_cpu_job as the taker's context. */
void sn_grid_run(const sn_grid *grid, int64_t pieces, sn_cpu_taker taker, const sn_step *step,
                 const sn_frame *frame);

static inline int sn_grid_tasks(const sn_grid *grid) {
    return (int)(grid->row_parts * grid->column_parts);
}

/* One of `parts` nearly equal parts. */
static inline sn_index_range sn_index_range_part(sn_index_range span, int64_t parts,
                                                 int64_t index) {
    int64_t count = span.end - span.first;
    return (sn_index_range){span.first + sn_share_start(count, parts, index),
                            span.first + sn_share_start(count, parts, index + 1)};
}

static inline sn_index_range sn_grid_rows(const sn_grid *grid, int64_t task) {
    return sn_index_range_part((sn_index_range){0, grid->rows}, grid->row_parts,
                               task / grid->column_parts);
}

static inline sn_index_range sn_grid_columns(const sn_grid *grid, int64_t task) {
    return sn_index_range_part((sn_index_range){0, grid->columns}, grid->column_parts,
                               task % grid->column_parts);
}

static inline const float *sn_layer_weights(const sn_frame *frame, size_t offset) {
    return (const float *)(frame->bases[SN_SPACE_WEIGHTS] + offset);
}
