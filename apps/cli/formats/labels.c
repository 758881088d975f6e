/* Decodes a labels file and splits it into lines. */
#include "formats/labels.h"

#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "support/failure.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/unicode.h"

static bool split_lines(char *text, label_list *labels) {
    size_t most = most_lines(text);
    labels->lines = keep(allocate(most, sizeof *labels->lines));
    labels->names = keep(allocate(most, sizeof *labels->names));
    for (size_t index = 0; *text != '\0'; index++) {
        const char *line = take_line(&text);
        TRY(u8_check((const uint8_t *)line, strlen(line)) == NULL ||
            fail("line %zu, '%s', is not UTF-8: save the file as UTF-8", index + 1, line));
        labels->lines[index] = line;
        if (*line != '\0') {
            labels->names[labels->name_count++] = line;
            labels->line_count = index + 1;
        }
    }
    return labels->name_count > 0 || fail("it is empty: expected a label on each line");
}

bool read_labels(const char *path, label_list *labels) {
    *labels = (label_list){.path = path};
    file_content content;
    TRY(read_file(path, &content));
    char *text = decode_text((span){(const char *)content.bytes, content.size});
    bool was_read = text != NULL && split_lines(keep(text), labels);
    free(content.bytes);
    return was_read || fail_in(path);
}

const char *const *labels_for(const label_list *labels, size_t class_count) {
    if (class_count == labels->line_count) {
        return labels->lines;
    }
    return class_count == labels->name_count ? labels->names : NULL;
}
