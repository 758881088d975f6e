/* Measures and pads a table's columns. */
#include "support/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "support/text.h"
#include "support/unicode.h"

#define GAP 2

void add_cells(table *rows, const char *const *cells) {
    size_t columns = strlen(rows->alignments);
    if (rows->cell_count + columns > rows->capacity) {
        rows->capacity = 2 * rows->capacity + columns;
        rows->cells = reallocate(rows->cells, rows->capacity, sizeof *rows->cells);
    }
    for (size_t column = 0; column < columns; column++) {
        rows->cells[rows->cell_count++] = as_line(cells[column]);
    }
}

static int width_of(const char *cell) {
    int width = 0;
    for (; *cell != '\0'; cell += character_length(cell, NULL)) {
        width++;
    }
    return width;
}

static void print_row(const char *const *cells, const char *alignments, const int *widths) {
    int owed = 0; /* spaces, which are printed only if text follows */
    for (size_t column = 0; alignments[column] != '\0'; column++) {
        int padding = widths[column] - width_of(cells[column]);
        bool is_right = alignments[column] == 'r';
        owed += is_right ? padding : 0;
        if (cells[column][0] != '\0') {
            printf("%*s%s", owed, "", cells[column]);
            owed = 0;
        }
        owed += GAP + (is_right ? 0 : padding);
    }
    putchar('\n');
}

void print_table(table *rows) {
    size_t columns = strlen(rows->alignments);
    int *widths = allocate(columns, sizeof *widths);
    for (size_t first = 0; first < rows->cell_count; first += columns) {
        for (size_t column = 0; column < columns; column++) {
            int width = width_of(rows->cells[first + column]);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (size_t first = 0; first < rows->cell_count; first += columns) {
        print_row(rows->cells + first, rows->alignments, widths);
    }
    free(widths);
    free(rows->cells);
    *rows = (table){.alignments = rows->alignments};
}
