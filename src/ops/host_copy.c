/* Copies between host tensors with any strides, a row at a time. */
#include "ops/element.h"
#include "ops/evaluate.h"

/* Rows whose source is scattered are copied in blocks, so that each cache line is read once. */
#define BLOCK 32

/* Elements may be unaligned, so they move through memcpy, which compiles to plain moves. */
#define CONVERT_ROW(To, From, convert)                                                             \
    for (int64_t i = 0; i < count; i++) {                                                          \
        From item;                                                                                 \
        memcpy(&item, from + i * from_stride * (int64_t)sizeof(From), sizeof item);                \
        To converted = convert(item);                                                              \
        memcpy(to + i * to_stride * (int64_t)sizeof(To), &converted, sizeof converted);            \
    }

typedef struct row_shape {
    snug_dtype to_dtype;
    snug_dtype from_dtype;
    int64_t to_stride;
    int64_t from_stride;
} row_shape;

static void move_row(const row_shape *row, char *to, const char *from, int64_t count) {
    int64_t to_stride = row->to_stride;
    int64_t from_stride = row->from_stride;
    int size = sn_element_size(row->to_dtype);
    if (to_stride == 1 && from_stride == 1) {
        memcpy(to, from, (size_t)(count * size));
    } else if (size == 1) {
        CONVERT_ROW(uint8_t, uint8_t, )
    } else if (size == 2) {
        CONVERT_ROW(uint16_t, uint16_t, )
    } else if (size == 4) {
        CONVERT_ROW(uint32_t, uint32_t, )
    } else {
        CONVERT_ROW(uint64_t, uint64_t, )
    }
}

static void convert_row(const row_shape *row, char *to, const char *from, int64_t count) {
    int64_t to_stride = row->to_stride;
    int64_t from_stride = row->from_stride;
    if (row->to_dtype == row->from_dtype) {
        move_row(row, to, from, count);
    } else if (row->to_dtype == SNUG_FLOAT16 && row->from_dtype == SNUG_FLOAT32) {
        CONVERT_ROW(uint16_t, float, sn_half_from_float)
    } else if (row->to_dtype == SNUG_BFLOAT16 && row->from_dtype == SNUG_FLOAT32) {
        CONVERT_ROW(uint16_t, float, sn_bfloat_from_float)
    } else if (row->to_dtype == SNUG_FLOAT32 && row->from_dtype == SNUG_FLOAT16) {
        CONVERT_ROW(float, uint16_t, sn_float_from_half)
    } else {
        const sn_tensor target = {.data = to, .dtype = row->to_dtype};
        const sn_tensor source = {.data = (void *)from, .dtype = row->from_dtype};
        for (int64_t i = 0; i < count; i++) {
            sn_move(&target, i * to_stride, &source, i * from_stride);
        }
    }
}

static void copy_from_axis(const sn_tensor *to, const sn_tensor *from, int axis, char *target,
                           const char *source) {
    int inner = to->rank - 1;
    const row_shape row = {to->dtype, from->dtype, to->strides[inner], from->strides[inner]};
    int64_t to_size = sn_element_size(to->dtype);
    int64_t from_size = sn_element_size(from->dtype);
    int64_t length = to->dims[inner];
    if (axis == inner) {
        convert_row(&row, target, source, length);
        return;
    }
    int64_t block = axis == inner - 1 && row.from_stride > 1 ? BLOCK : length;
    for (int64_t start = 0; start < length; start += block) {
        for (int64_t i = 0; i < to->dims[axis]; i++) {
            char *row_to = target + (i * to->strides[axis] + start * row.to_stride) * to_size;
            const char *row_from =
                source + (i * from->strides[axis] + start * row.from_stride) * from_size;
            if (axis == inner - 1) {
                convert_row(&row, row_to, row_from, SN_MIN(block, length - start));
            } else {
                copy_from_axis(to, from, axis + 1, row_to, row_from);
            }
        }
    }
}

void sn_host_copy(const sn_tensor *to, const sn_tensor *from) {
    if (sn_tensor_count(to) > 0) {
        sn_tensor pair[] = {*to, *from};
        sn_tensors_collapse(pair, SN_COUNT_OF(pair));
        copy_from_axis(&pair[0], &pair[1], 0, to->data, from->data);
    }
}
