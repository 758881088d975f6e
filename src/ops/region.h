/* Region rules: which rows of its input a band of an operator's output rows reads. The planner uses
 * them to run a large picture in bands. An operator that works on each row alone needs none, since
 * its row rule says as much. */
#pragma once

#include "ir/op.h"

#define SN_PICTURE_RANK 4
#define SN_ROW_AXIS 2

/* How the rows of output 0 follow from those of input 0. Output rows come in groups of
 * `output_step`, and group g reads the input rows from g * input_step - before up to
 * (g + 1) * input_step + after, as far as those exist.
 *
 * The rule also promises that cutting whole steps off either end of the input cuts as many groups
 * off the output, and changes only the groups that read past the cut. So the node can run on a band
 * as it is, with its own padding, if the rows that this padding spoils are thrown away. */
typedef struct sn_row_map {
    int64_t input_step;
    int64_t output_step;
    int64_t before; /* not negative */
    int64_t after;

    /* These may be 0 for none. All other inputs serve every band whole. */
    int aligned_input; /* has the output's rows, as a residual does */
    int size_input;    /* int64 on the host, whose element `size_index` is the output's height */
    int size_index;
} sn_row_map;

/* An operator has either `map_rows` or `find_rescalings`. */
struct sn_region_rule {
    /* For a picture of rank 4 that the shape rule has accepted. Only host inputs have data. False
     * if this node cannot run in bands. */
    bool (*map_rows)(const sn_node *node, const sn_tensor *inputs, sn_row_map *map);

    /* For an operator that rescales each plane by statistics of the whole picture, as a group norm
     * does. Input 0 of the call is the moments [N, C, 2] in place of the picture, and its output is
     * the rescalings [N, SN_RESCALING_ROWS, C]. ops/norm/plane_elements.h describes both. */
    snug_status (*find_rescalings)(const sn_call *call);
    size_t (*workspace)(const sn_call *call); /* of that call; may be NULL */
    bool activates;                           /* the node's activation follows the rescaling */
};
