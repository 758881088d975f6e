/* Matches labels to an output, and prints its top classes. */
#include "classes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "shapes.h"
#include "support/memory.h"
#include "support/table.h"
#include "support/tensor.h"
#include "support/text.h"

/* Wide enough for probabilities that were rounded to bfloat16. */
#define SUM_TOLERANCE 0.01

typedef struct ranked_class {
    size_t index;
    double score;
} ranked_class;

/* Scores are [classes]; [rows, classes] with any further axes of size one; or, from a detector or a
 * tagger, [batch, rows, classes] unless the last two sizes are equal. Otherwise zero. */
static size_t count_classes(const snug_shape *shape) {
    if (shape->rank == 3 && shape->dims[2] > 1 && shape->dims[2] != shape->dims[1]) {
        return (size_t)shape->dims[2];
    }
    int64_t classes = shape->rank > 0;
    for (int axis = shape->rank > 1; axis < shape->rank; axis++) {
        if (classes != 1 && shape->dims[axis] != 1) {
            return 0;
        }
        classes *= shape->dims[axis];
    }
    return (size_t)classes;
}

static bool check_numbers(const snug_tensor *tensor, const char *name) {
    size_t count = element_count(&tensor->shape);
    for (size_t i = 0; i < count; i++) {
        TRY(!isnan(get_element(tensor, i)) ||
            fail("output '%s' holds NaN, so its classes have no order", name));
    }
    return true;
}

bool find_scores(const model *loaded, const snug_tensor *outputs, const label_list *labels,
                 class_scores *scores) {
    const char *found = "";
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        const snug_shape *shape = &outputs[i].shape;
        size_t classes = count_classes(shape);
        const char *const *names = labels_for(labels, classes);
        if (classes > 0 && names != NULL) {
            *scores = (class_scores){outputs[i], element_count(shape) / classes, classes, names};
            return check_numbers(&outputs[i], loaded->outputs[i].name);
        }
        found = format("%s%s'%s' is %s", found, i > 0 ? ", " : "", loaded->outputs[i].name,
                       shape_text(shape));
    }
    return fail("%s has %zu labels, one a line, and no output is rows of that many scores: %s",
                labels->path, labels->name_count, found);
}

static int compare_classes(const void *left, const void *right) {
    const ranked_class *first = left;
    const ranked_class *second = right;
    if (first->score != second->score) {
        return first->score > second->score ? -1 : 1;
    }
    return (first->index > second->index) - (first->index < second->index);
}

/* The list is sorted, best first. */
static void make_probabilities(ranked_class *list, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        total += list[i].score;
    }
    if (list[count - 1].score >= 0 && fabs(total - 1) <= SUM_TOLERANCE) {
        return;
    }
    double best = list[0].score;
    total = 0;
    for (size_t i = 0; i < count; i++) {
        list[i].score = list[i].score == best ? 1 : exp(list[i].score - best);
        total += list[i].score;
    }
    for (size_t i = 0; i < count; i++) {
        list[i].score /= total;
    }
}

void print_classes(const class_scores *scores, size_t top) {
    size_t count = scores->class_count;
    ranked_class *list = allocate(count, sizeof *list);
    for (size_t row = 0; row < scores->row_count; row++) {
        for (size_t i = 0; i < count; i++) {
            list[i] = (ranked_class){i, get_element(&scores->tensor, row * count + i)};
        }
        qsort(list, count, sizeof *list, compare_classes);
        make_probabilities(list, count);
        table rows = {.alignments = "rrl"};
        for (size_t i = 0; i < top && i < count; i++) {
            add_row(&rows, format("%5.1f%%", 100 * list[i].score), format("%zu", list[i].index),
                    scores->labels[list[i].index]);
        }
        puts(scores->row_count > 1 ? format("\nrow %zu", row) : "");
        print_table(&rows);
    }
    free(list);
}
