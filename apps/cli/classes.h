/* Ranks a classifier's scores. */
#ifndef SNUG_CLI_CLASSES_H
#define SNUG_CLI_CLASSES_H

#include "formats/labels.h"
#include "model.h"

/* An output as rows of scores, with a label for each column. */
typedef struct class_scores {
    snug_tensor tensor;
    size_t row_count;
    size_t class_count;
    const char *const *labels;
} class_scores;

/* Finds the first output that has a score for each label. */
bool find_scores(const model *loaded, const snug_tensor *outputs, const label_list *labels,
                 class_scores *scores);

/* Prints the best classes of each row, through softmax unless they are probabilities already. */
void print_classes(const class_scores *scores, size_t top);

#endif
