/* Packing a strided matrix into panels, and multiplying by them. */
#include "backend/cpu/kernels/panels.h"

#include <string.h>

void sn_pack_panels(const sn_panels *panels, float *packed, const float *matrix, int64_t depth,
                    int64_t depth_stride, int64_t column_stride) {
    for (int64_t panel = 0; panel < panels->count; panel++) {
        sn_copy_chunk tile = {
            .to = (char *)(packed + panel * panels->width * depth),
            .from = (const char *)(matrix + panel * panels->width * column_stride),
            .rows = depth,
            .columns = sn_panel_columns(panels, panel),
            .to_row = sn_panel_width(panels, panel),
            .to_column = 1,
            .from_row = depth_stride,
            .from_column = column_stride,
        };
        if (tile.columns < tile.to_row) {
            memset(tile.to, 0, (size_t)(depth * tile.to_row) * sizeof(float));
        }
        sn_cpu_copy_chunk(tile, sizeof(float));
    }
}

void sn_multiply_panels(const sn_routines *routines, const sn_panels *panels, const float *packed,
                        sn_row_product product) {
    for (int64_t panel = 0; panel < panels->count; panel++) {
        routines->multiply(&(sn_gemm_block){
            .sources = product.sources,
            .taps = 1,
            .depth = product.depth,
            .weights = packed + panel * panels->width * product.depth,
            .addends = product.addends,
            .outputs = product.outputs,
            .column = product.column + panel * panels->width,
            .rows = product.rows,
            .columns = sn_panel_columns(panels, panel),
        });
    }
}
