/* Decodes a labels file and splits it into lines. */
#include "formats/labels.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "support/files.h"
#include "support/memory.h"
#include "support/text.h"

#define UTF8_MARK "\xef\xbb\xbf"

/* `text` has room for twice the file, and UTF-8 needs at most three bytes for two of UTF-16. */
static bool convert_utf16(const file_content *content, char *text, size_t *length) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    TRY((intptr_t)converter != -1 || fail("this system cannot read UTF-16: save it as UTF-8"));
    char *source = (char *)content->bytes;
    size_t unread = content->size;
    char *end = text;
    size_t room = 2 * content->size;
    iconv(converter, &source, &unread, &end, &room);
    iconv_close(converter);
    *length = (size_t)(end - text);
    return unread == 0 || fail("byte %zu is not valid UTF-16", content->size - unread);
}

static bool decode_text(const file_content *content, char **result) {
    char *text = keep(allocate(content->size + 1, 2));
    size_t length = content->size;
    if (starts_with(content, "\xff\xfe") || starts_with(content, "\xfe\xff")) {
        TRY(convert_utf16(content, text, &length));
    } else {
        memcpy(text, content->bytes, length);
    }
    *result = text + (starts_with(content, UTF8_MARK) ? strlen(UTF8_MARK) : 0);
    return strlen(text) == length ||
           fail("it holds zero bytes: expected text in UTF-8, or in UTF-16 with a byte order mark");
}

static bool is_utf8(const char *text) {
    while (*text != '\0' && character_length(text) > 0) {
        text += character_length(text);
    }
    return *text == '\0';
}

static bool split_lines(char *text, label_list *labels) {
    size_t most = 1;
    for (const char *at = text; *at != '\0'; at++) {
        most += *at == '\r' || *at == '\n';
    }
    labels->lines = keep(allocate(most, sizeof *labels->lines));
    labels->names = keep(allocate(most, sizeof *labels->names));
    for (size_t index = 0; *text != '\0'; index++) {
        const char *line = take_line(&text);
        TRY(is_utf8(line) ||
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
    char *text = NULL;
    bool was_read = decode_text(&content, &text) && split_lines(text, labels);
    free(content.bytes);
    return was_read || fail_in(path);
}

const char *const *labels_for(const label_list *labels, size_t class_count) {
    if (class_count == labels->line_count) {
        return labels->lines;
    }
    return class_count == labels->name_count ? labels->names : NULL;
}
