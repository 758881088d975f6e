/* The index operators. */
#include "ops/registry.h"

extern const sn_op sn_count_grams_op;
extern const sn_op sn_gather_op;
extern const sn_op sn_gather_elements_op;
extern const sn_op sn_gather_nd_op;
extern const sn_op sn_one_hot_op;
extern const sn_op sn_scatter_elements_op;
extern const sn_op sn_scatter_nd_op;

const sn_op *const sn_index_ops[] = {
    &sn_count_grams_op, &sn_gather_op,           &sn_gather_elements_op, &sn_gather_nd_op,
    &sn_one_hot_op,     &sn_scatter_elements_op, &sn_scatter_nd_op,      NULL,
};
