/* How the columns of a matrix are cut into the panels that sn_routines.multiply reads. */
#pragma once

#include "backend/cpu/kernels.h"

/* Panels lie end to end, each [depth][width]. All but the last have the full width, and the last
 * is padded to whole vectors. */
typedef struct sn_panels {
    int64_t columns;
    int64_t padded_columns;
    int64_t width;
    int64_t count;
} sn_panels;

static inline sn_panels sn_cut_panels(const sn_routines *routines, int64_t columns) {
    int64_t vectors = sn_divide_up(columns, routines->lanes);
    int64_t count = sn_divide_up(columns, routines->panel_columns);
    int64_t width = sn_divide_up(vectors, count) * routines->lanes;
    return (sn_panels){columns, vectors * routines->lanes, width, sn_divide_up(columns, width)};
}

static inline int64_t sn_panel_columns(const sn_panels *panels, int64_t panel) {
    return SN_MIN(panels->width, panels->columns - panel * panels->width);
}

static inline int64_t sn_panel_width(const sn_panels *panels, int64_t panel) {
    return SN_MIN(panels->width, panels->padded_columns - panel * panels->width);
}

/* outputs[row][column + j] = addends[row][column + j] + sources[row] times column j of the packed
 * matrix. `addends` may be NULL. */
typedef struct sn_row_product {
    const float *const *sources;
    const float *const *addends;
    float *const *outputs;
    int64_t rows;
    int64_t depth;
    int64_t column;
} sn_row_product;

void sn_multiply_panels(const sn_routines *routines, const sn_panels *panels, const float *packed,
                        sn_row_product product);

/* Packs a [depth][columns] matrix with these strides into depth x padded_columns floats. */
void sn_pack_panels(const sn_panels *panels, float *packed, const float *matrix, int64_t depth,
                    int64_t depth_stride, int64_t column_stride);
