/* The list of all reference kernels, from which each device builds its launchers. */
#pragma once

#include "ops/algebra/elements.h"
#include "ops/attention/elements.h"
#include "ops/conv/elements.h"
#include "ops/elementwise/elements.h"
#include "ops/fused/elements.h"
#include "ops/index/elements.h"
#include "ops/linalg/elements.h"
#include "ops/movement/elements.h"
#include "ops/norm/elements.h"
#include "ops/norm/plane_elements.h"
#include "ops/pool/elements.h"
#include "ops/quantize/elements.h"
#include "ops/recurrent/elements.h"
#include "ops/reduce/elements.h"
#include "ops/resize/elements.h"
#include "ops/sample/elements.h"
#include "ops/select/elements.h"
#include "ops/shape/elements.h"
#include "ops/signal/elements.h"
#include "ops/spatial/elements.h"

#define SN_ELEMENTS(X)                                                                             \
    X(copy)                                                                                        \
    X(literal)                                                                                     \
    SN_ALGEBRA_ELEMENTS(X)                                                                         \
    SN_ATTENTION_ELEMENTS(X)                                                                       \
    SN_CONV_ELEMENTS(X)                                                                            \
    SN_ELEMENTWISE_ELEMENTS(X)                                                                     \
    SN_FUSED_ELEMENTS(X)                                                                           \
    SN_INDEX_ELEMENTS(X)                                                                           \
    SN_LINALG_ELEMENTS(X)                                                                          \
    SN_MOVEMENT_ELEMENTS(X)                                                                        \
    SN_NORM_ELEMENTS(X)                                                                            \
    SN_PLANE_ELEMENTS(X)                                                                           \
    SN_POOL_ELEMENTS(X)                                                                            \
    SN_QUANTIZE_ELEMENTS(X)                                                                        \
    SN_RECURRENT_ELEMENTS(X)                                                                       \
    SN_REDUCE_ELEMENTS(X)                                                                          \
    SN_RESIZE_ELEMENTS(X)                                                                          \
    SN_SAMPLE_ELEMENTS(X)                                                                          \
    SN_SELECT_ELEMENTS(X)                                                                          \
    SN_SHAPE_ELEMENTS(X)                                                                           \
    SN_SIGNAL_ELEMENTS(X)                                                                          \
    SN_SPATIAL_ELEMENTS(X)

#define SN_ELEMENT_ID(name) SN_ELEMENT_##name,
enum {
    SN_ELEMENTS(SN_ELEMENT_ID) SN_ELEMENT_COUNT
};

/* return SN_LAUNCH(call, gather, &args, count); */
#define SN_LAUNCH(call, name, args, count)                                                         \
    (call)->launch((call), SN_ELEMENT_##name, (const sn_##name##_args *){(args)},                  \
                   sizeof(sn_##name##_args), (count))
