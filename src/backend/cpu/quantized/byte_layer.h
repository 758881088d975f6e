/* What the CPU's kernels for QuantizedConv and QuantizedLinear have in common. */
#pragma once

#include "backend/cpu/quantized/loops/routines.h"

/* NULL if the processor, or ONEDNN_MAX_CPU_ISA, allows none of the instruction sets. */
const sn_byte_routines *sn_choose_byte_routines(void);

bool sn_byte_layer_suits(const sn_device *device, const sn_node *node);

/* Where the parameters of the columns lie in the weights. Each group's are padded to `pitch`. */
typedef struct sn_byte_columns {
    int64_t groups;
    int64_t count; /* in one group */
    int64_t pitch;
    size_t scales, bias;
} sn_byte_columns;

/* Declares the weights private, and packs the scales and the bias. */
SNUG_MUST_CHECK snug_status sn_byte_layer_prepare(sn_kernel *kernel, sn_weights *image,
                                                  int64_t groups, int64_t multiple,
                                                  sn_byte_columns *columns);

/* Where a column, counted through all groups, lies among the padded ones. */
static inline int64_t sn_padded_column(const sn_byte_columns *columns, int64_t column) {
    return column / columns->count * columns->pitch + column % columns->count;
}

/* Packs one number for each column. */
SNUG_MUST_CHECK snug_status sn_pack_column_numbers(const sn_kernel *kernel, sn_weights *image,
                                                   const sn_byte_columns *columns,
                                                   int32_t (*number_of)(sn_weight_column),
                                                   size_t *offset);

void sn_byte_layer_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs);

/* A Linear is a 1 x 1 convolution of a single row of pixels. */
sn_layer_images sn_byte_layer_view(const sn_step *step);

/* One request's addresses and scalars. */
typedef struct sn_byte_launch {
    const sn_step *step;
    const sn_frame *frame;
    const sn_byte_routines *routines;
    const sn_byte_columns *columns;
    sn_byte_windows windows; /* of all channels */
    sn_byte_epilogue epilogue;
} sn_byte_launch;

sn_byte_launch sn_byte_layer_bind(const sn_step *step, const sn_frame *frame,
                                  const sn_byte_columns *columns, const sn_layer_images *images,
                                  const sn_quantized_epilogue *stages);

/* Where a pixel's column will be written, or NULL if the output does not hold floats. Sets the
 * bytes from one pixel to the next. */
const char *sn_byte_layer_floats(const sn_byte_launch *launch, int64_t pixel, int64_t group,
                                 int64_t column, int64_t *step);

/* Finishes the sums of the output's pixels from `first` on. Of `block`, the caller sets what
 * concerns the sums; `column` counts within the group. */
void sn_byte_layer_finish(const sn_byte_launch *launch, int64_t first, int64_t group,
                          int64_t column, sn_sums block);
