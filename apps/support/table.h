/* Prints rows of text in aligned columns. */
#ifndef SNUG_SUPPORT_TABLE_H
#define SNUG_SUPPORT_TABLE_H

#include <stddef.h>

typedef struct table {
    const char *alignments; /* a letter per column: 'l' for left or 'r' for right */
    const char **cells;
    size_t cell_count;
    size_t capacity;
} table;

/* Takes a string for each column. Users' text is welcome. */
#define add_row(rows, ...) add_cells(rows, (const char *[]){__VA_ARGS__})
void add_cells(table *rows, const char *const *cells);

/* Prints to standard output and empties the table. */
void print_table(table *rows);

#endif
