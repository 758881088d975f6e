/* The weight image while it is being built. It is mapped memory, so it grows without a copy. */
#include "compile/image.h"

#include <string.h>
#include <sys/mman.h>

#include "ops/evaluate.h"

#define GROWTH_UNIT ((size_t)2 << 20)

static snug_status grow(sn_image *image, size_t needed) {
    size_t capacity = sn_round_up(needed + needed / 2 + 1, GROWTH_UNIT);
    void *bytes =
        image->bytes == NULL
            ? mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
            : mremap(image->bytes, image->capacity, capacity, MREMAP_MAYMOVE);
    if (bytes == MAP_FAILED) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory for %zu bytes of weights", needed);
    }
    madvise(bytes, capacity, MADV_HUGEPAGE);
    image->bytes = bytes;
    image->capacity = capacity;
    return SNUG_OK;
}

static snug_status add_bytes(sn_weights *weights, size_t size, size_t *offset, void **memory) {
    sn_image *image = (sn_image *)weights;
    if (size > SN_MAX_BYTES - image->size) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "the weights are too large");
    }
    size_t end = sn_round_up(image->size + size, SN_BUFFER_ALIGNMENT);
    if (end >= image->capacity) {
        SN_TRY(grow(image, end));
    }
    if (size > 0) {
        SN_TRY(sn_vector_push(&image->blocks, (sn_image_block){.offset = image->size,
                                                               .size = end - image->size,
                                                               .reference = offset,
                                                               .kernel = image->preparing}));
    }
    *offset = size > 0 ? image->size : 0;
    *memory = image->bytes + image->size;
    image->size = end;
    return SNUG_OK;
}

sn_image sn_image_start(sn_arena *arena) {
    return (sn_image){.weights.add = add_bytes, .arena = arena};
}

static snug_status pack(sn_image *image, const sn_value *value, sn_operand *operand) {
    sn_tensor target = operand->tensor;
    sn_type type = sn_tensor_type(&target);
    size_t size = 0;
    SN_TRY(sn_type_bytes(&type, &size));
    SN_TRY(add_bytes(&image->weights, size, &operand->offset, &target.data));
    sn_tensor source = sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, value->data->data);
    sn_host_copy(&target, &source);
    return SNUG_OK;
}

static snug_status adopt(sn_image *image, const sn_prepacked *packed, bool is_private,
                         sn_operand *operand) {
    const sn_tensor *wanted = &operand->tensor;
    if (is_private || packed->form.dtype != wanted->dtype ||
        memcmp(packed->form.strides, wanted->strides, (size_t)wanted->rank * sizeof(int64_t)) !=
            0) {
        return sn_fail(SNUG_INVALID_MODEL, "the weights were packed for another kernel");
    }
    void *memory = NULL;
    SN_TRY(add_bytes(&image->weights, packed->bytes.size, &operand->offset, &memory));
    memcpy(memory, packed->bytes.data, packed->bytes.size);
    return SNUG_OK;
}

snug_status sn_image_add_constant(sn_image *image, const sn_value *value, sn_packing packing,
                                  sn_operand **operand) {
    sn_type type = value->type;
    type.dtype = packing.dtype != SNUG_DTYPE_NONE ? packing.dtype : type.dtype;
    sn_layout layout = packing.layout != SN_LAYOUT_ANY ? packing.layout : SN_LAYOUT_ROW_MAJOR;
    const uint32_t key[] = {value->id, type.dtype, layout, packing.is_private};
    *operand = sn_map_get(&image->packed, key, sizeof key);
    if (*operand != NULL) {
        return SNUG_OK;
    }
    *operand = sn_arena_alloc(image->arena, 1, sizeof **operand);
    if (*operand == NULL) {
        return sn_fail_host_memory();
    }
    **operand = (sn_operand){
        .tensor = sn_tensor_dense(&type, layout, NULL),
        .space = SN_SPACE_WEIGHTS,
        .alignment = SN_BUFFER_ALIGNMENT,
    };
    if (image->prepacked != NULL && image->prepacked[value->id].bytes.data != NULL) {
        SN_TRY(adopt(image, &image->prepacked[value->id], packing.is_private, *operand));
    } else if (!packing.is_private || type.rank == 1) {
        /* A bias is all that the reference kernel reads of a layer whose input is empty. */
        SN_TRY(pack(image, value, *operand));
    }
    return sn_map_put(&image->packed, key, sizeof key, *operand);
}

void sn_image_finish(sn_image *image) {
    sn_map_release(&image->packed, NULL);
    for (size_t i = 0; i < image->blocks.count; i++) {
        sn_image_block *block = &image->blocks.items[i];
        block->digest = sn_digest_of(image->bytes + block->offset, block->size);
    }
}

void sn_image_free_bytes(void *bytes, size_t capacity) {
    if (bytes != NULL) {
        munmap(bytes, capacity);
    }
}
