/* Element types, shapes and layouts. */
#pragma once

#include "ir/dim.h"
#include "ir/strided.h"

#define SN_UNKNOWN_RANK (-1)

typedef struct sn_type {
    snug_dtype dtype;
    int32_t rank; /* may be SN_UNKNOWN_RANK while compiling */
    sn_dim dims[SN_MAX_RANK];
} sn_type;

bool sn_dtype_is_real(snug_dtype dtype);
bool sn_dtype_is_half(snug_dtype dtype);    /* float16 or bfloat16 */
bool sn_dtype_fits_float(snug_dtype dtype); /* those two, or float32 */
bool sn_dtype_is_integer(snug_dtype dtype); /* bool is not */
bool sn_dtype_is_unsigned(snug_dtype dtype);

/* True if the rank and every dimension are numbers. */
bool sn_type_known(const sn_type *type);

/* True if the shapes are provably the same. */
bool sn_type_same_shape(const sn_type *a, const sn_type *b);

/* Checks a known type: no negative dimension, and at most SN_MAX_BYTES even with zero
 * dimensions taken as one. Only a checked type may be counted or laid out. */
SNUG_MUST_CHECK snug_status sn_type_bytes(const sn_type *type, size_t *bytes);
int64_t sn_type_count(const sn_type *type);

sn_type sn_type_from_shape(snug_dtype dtype, const snug_shape *shape);
snug_shape sn_type_shape(const sn_type *type);
sn_type sn_tensor_type(const sn_tensor *tensor);
/* The added axis has size 1, and the type must have room for it. */
void sn_type_add_axis(sn_type *type, int axis);
void sn_type_drop_axis(sn_type *type, int axis);

/* "1x3x224x224", with "?" for a symbol and "scalar" for rank 0: sn_shape_text(...).chars */
typedef struct sn_shape_string {
    char chars[SN_MAX_RANK * 21 + 1];
} sn_shape_string;

sn_shape_string sn_shape_text(int rank, const sn_dim *dims);
/* The shape of a type or a tensor, as an argument for "%s". */
#define SN_SHAPE_OF(type) (sn_shape_text((type)->rank, (type)->dims).chars)

/* Dense orders of a tensor's axes, outermost first. */
typedef enum sn_layout {
    SN_LAYOUT_ANY = 0,
    SN_LAYOUT_ROW_MAJOR,
    SN_LAYOUT_CHANNELS_LAST, /* 0, 2, 3, ..., 1 */
    SN_LAYOUT_HEADS_INNER,   /* [..., heads, rows, columns] lies as [..., rows, heads, columns] */
} sn_layout;

/* A dense tensor of a checked type. SN_LAYOUT_ANY gives row-major. */
sn_tensor sn_tensor_dense(const sn_type *type, sn_layout layout, void *data);

/* The same in place: sets the strides, given the dims. */
void sn_tensor_make_dense(sn_tensor *tensor, sn_layout layout);

/* A dense tensor whose axes lie in the same order as those of `model`, which has the same rank. */
sn_tensor sn_tensor_dense_like(const sn_type *type, const sn_tensor *model, void *data);

/* True if the tensor is dense in that layout. The stride of an axis of size 1 does not matter. */
bool sn_tensor_has_layout(const sn_tensor *tensor, sn_layout layout);

/* True if the tensor is dense in some order of its axes. */
bool sn_tensor_is_dense(const sn_tensor *tensor);

int64_t sn_tensor_count(const sn_tensor *tensor);

/* The axes from the largest stride to the smallest. */
void sn_tensor_axis_order(const sn_tensor *tensor, int order[SN_MAX_RANK]);

/* `tensor` stretched to the shape of `target` by NumPy's rule, with zero strides. */
sn_tensor sn_tensor_broadcast(const sn_tensor *tensor, const sn_tensor *target);

/* Views the same elements, in row-major order, under another shape. False if that needs a copy. */
bool sn_tensor_reshape(const sn_tensor *tensor, const sn_type *type, sn_tensor *view);

/* Rewrites `count` tensors of one shape for a joint walk in as few axes as possible: sorts the
 * axes by the first tensor's strides, drops those of size 1, and merges neighbours wherever every
 * tensor allows it. The rank ends at 1 or more, with the innermost axis last. */
void sn_tensors_collapse(sn_tensor *tensors, size_t count);
