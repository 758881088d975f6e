/* The region rule of convolutions and pools. */
#include "ops/region.h"

#include "ops/conv/epilogue.h"
#include "ops/conv/geometry.h"

static bool map_window(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    const sn_window window =
        sn_node_window(node, &inputs[0], node->input_count > 1 ? &inputs[1] : NULL);
    int64_t stride = window.strides[0];
    int64_t pad = window.pads_begin[0];
    int64_t extent = (window.kernel[0] - 1) * window.dilations[0] + 1;
    if (sn_node_is(node, "ConvTranspose")) {
        *map = (sn_row_map){.input_step = 1,
                            .output_step = stride,
                            .before = SN_MAX(extent - 1 - pad, 0) / stride,
                            .after = (SN_MAX(pad, 0) + stride - 1) / stride};
        return sn_node_attribute(node, "output_shape") == NULL;
    }
    *map = (sn_row_map){
        .input_step = stride, .output_step = 1, .before = pad, .after = extent - pad - stride};
    /* MaxPool's indices count from the start of the whole. */
    return node->output_count == 1 || !sn_value_used(node->outputs[1]);
}

static bool map_convolution(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    bool maps = map_window(node, inputs, map);
    map->aligned_input = SN_RESIDUAL_INPUT;
    return maps;
}

const sn_region_rule sn_window_region = {.map_rows = map_window};
const sn_region_rule sn_convolution_region = {.map_rows = map_convolution};
