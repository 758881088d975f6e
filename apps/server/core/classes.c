/* Ranks each row's elements and spells the best. */
#include "core/classes.h"

#include <math.h>
#include <stdlib.h>

#include "support/protocol.h"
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

static bool add_class(const port *source, ranked item, buffer *target) {
    buffer text = {0};
    buffer_print(&text, "%.*f:%zu", is_real(source->dtype) ? 6 : 0, item.score, item.index);
    if (item.index < source->label_count && source->labels[item.index][0] != '\0') {
        buffer_print(&text, ":%s", source->labels[item.index]);
    }
    add_element(target, buffer_span(&text));
    bool done = !text.failed && !target->failed;
    buffer_release(&text);
    return done;
}

bool rank_classes(request_output *output, bool has_batch) {
    snug_tensor scores = output->tensor;
    scores.data = output->bytes.data;
    TRY(scores.dtype != DTYPE_BYTES || reject("it is BYTES, which has no classes"));
    has_batch = has_batch && scores.shape.rank > 0;
    size_t rows = has_batch ? (size_t)scores.shape.dims[0] : 1;
    size_t width = rows > 0 ? bytes_of(&scores) / snug_dtype_size(scores.dtype) / rows : 0;
    size_t count = output->classes < width ? output->classes : width;
    buffer memory = {0};
    TRY(buffer_reserve(&memory, width * sizeof(ranked)));
    ranked *ranks = (ranked *)memory.data;
    buffer strings = {0};
    bool done = true;
    for (size_t row = 0; done && count > 0 && row < rows; row++) {
        for (size_t i = 0; i < width; i++) {
            ranks[i] = (ranked){get_element(&scores, row * width + i), i};
        }
        qsort(ranks, width, sizeof *ranks, compare_ranks);
        for (size_t i = 0; done && i < count; i++) {
            done = add_class(output->source, ranks[i], &strings);
        }
    }
    buffer_release(&memory);
    buffer_release(&output->owned);
    output->owned = strings;
    output->bytes = (piece){.data = strings.data, .bytes = strings.size};
    output->tensor.dtype = DTYPE_BYTES;
    output->tensor.shape = has_batch ? (snug_shape){2, {(int64_t)rows, (int64_t)count}}
                                     : (snug_shape){1, {(int64_t)count}};
    return done;
}
