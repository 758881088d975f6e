/* Ranks each row's elements and spells the best. */
#include "protocol/classes.h"

#include <math.h>
#include <stdlib.h>

#include "base/tensors.h"
#include "support/tensor.h"

typedef struct ranked {
    double score;
    size_t index;
} ranked;

/* NaN comes last, and ties keep their order. */
static int compare_ranks(const void *a, const void *b) {
    const ranked *first = a;
    const ranked *second = b;
    int order = (isnan(first->score) != 0) - (isnan(second->score) != 0);
    order = order != 0 ? order : (first->score < second->score) - (first->score > second->score);
    return order != 0 ? order : (first->index > second->index) - (first->index < second->index);
}

static bool write_class(const wanted_output *wanted, ranked item, bool is_first, buffer *target) {
    const port *output = wanted->source;
    buffer text = {0};
    buffer_print(&text, "%.*f:%zu", is_real(output->dtype) ? 6 : 0, item.score, item.index);
    if (item.index < output->label_count && output->labels[item.index][0] != '\0') {
        buffer_print(&text, ":%s", output->labels[item.index]);
    }
    if (wanted->is_binary) {
        uint32_t length = (uint32_t)text.size;
        buffer_add(target, &length, sizeof length);
        buffer_add(target, text.data, text.size);
    } else {
        buffer_add(target, ",", !is_first);
        buffer_escape(target, buffer_text(&text), ESCAPE_JSON);
    }
    bool done = !text.failed && !target->failed;
    buffer_release(&text);
    return done;
}

bool write_classes(const wanted_output *wanted, const snug_tensor *scores, bool has_batch,
                   buffer *target, snug_shape *shape) {
    has_batch = has_batch && scores->shape.rank > 0;
    size_t rows = has_batch ? (size_t)scores->shape.dims[0] : 1;
    size_t width = rows > 0 ? bytes_of(scores) / snug_dtype_size(scores->dtype) / rows : 0;
    size_t count = wanted->classes < width ? wanted->classes : width;
    *shape = has_batch ? (snug_shape){2, {(int64_t)rows, (int64_t)count}}
                       : (snug_shape){1, {(int64_t)count}};
    buffer memory = {0};
    TRY(buffer_reserve(&memory, width * sizeof(ranked)));
    ranked *ranks = (ranked *)memory.data;
    bool done = true;
    buffer_add(target, "[", !wanted->is_binary);
    for (size_t row = 0; done && count > 0 && row < rows; row++) {
        for (size_t i = 0; i < width; i++) {
            ranks[i] = (ranked){get_element(scores, row * width + i), i};
        }
        qsort(ranks, width, sizeof *ranks, compare_ranks);
        for (size_t i = 0; done && i < count; i++) {
            done = write_class(wanted, ranks[i], row + i == 0, target);
        }
    }
    buffer_add(target, "]", !wanted->is_binary);
    buffer_release(&memory);
    return done && !target->failed;
}
