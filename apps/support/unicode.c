/* Decodes text with libunistring, splits it into lines and escapes it. */
#include "support/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <uniconv.h>
#include <unistr.h>

#define BLANKS " \t\f\v"
#define UTF8_MARK "\xEF\xBB\xBF"

size_t character_length(const char *text, uint32_t *code) {
    ucs4_t unused;
    int length = u8_strmbtouc(code != NULL ? code : &unused, (const uint8_t *)text);
    return length > 0 ? (size_t)length : 0;
}

static bool begins_with(span content, const char *mark) {
    return content.size >= strlen(mark) && memcmp(content.start, mark, strlen(mark)) == 0;
}

static char *copy_text(span content) {
    if (memchr(content.start, 0, content.size) != NULL) {
        record_problem(PROBLEM_INVALID, "it holds zero bytes: expected text in UTF-8, or in UTF-16 "
                                        "with a byte order mark");
        return NULL;
    }
    size_t skipped = begins_with(content, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
    char *text = strndup(content.start + skipped, content.size - skipped);
    return obtained(text) ? text : NULL;
}

char *decode_text(span content) {
    if (!begins_with(content, "\xFF\xFE") && !begins_with(content, "\xFE\xFF")) {
        return copy_text(content);
    }
    size_t size = 0;
    char *converted = (char *)u8_conv_from_encoding("UTF-16", iconveh_error, content.start,
                                                    content.size, NULL, NULL, &size);
    char *text = NULL;
    if (converted != NULL && content.size % 2 == 0) {
        text = copy_text((span){converted, size});
    } else {
        record_problem(PROBLEM_INVALID, "it is not valid UTF-16");
    }
    free(converted);
    return text;
}

const char *take_line(char **text) {
    char *line = *text + strspn(*text, BLANKS);
    char *end = line + strcspn(line, "\r\n");
    *text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    while (end > line && strchr(BLANKS, end[-1]) != NULL) {
        end--;
    }
    *end = '\0';
    return line;
}

size_t most_lines(const char *text) {
    size_t count = 1;
    for (; *text != '\0'; text++) {
        count += *text == '\n' || *text == '\r';
    }
    return count;
}

void buffer_escape(buffer *target, const char *text, escape_style style) {
    bool is_quoted = style == ESCAPE_JSON || style == ESCAPE_LABEL;
    buffer_add(target, "\"", is_quoted);
    while (*text != '\0') {
        unsigned char first = (unsigned char)*text;
        size_t length = character_length(text, NULL);
        bool is_control = first < ' ' || first == 0x7F;
        if (is_control && style == ESCAPE_JSON) {
            buffer_print(target, "\\u%04x", first);
        } else if (first == '\n' && style == ESCAPE_LABEL) {
            buffer_print(target, "\\n");
        } else if (length == 0 || (is_control && style != ESCAPE_UNICODE)) {
            buffer_print(target, "%s\\x%02x", is_quoted ? "\\" : "", first);
        } else {
            buffer_add(target, "\\", is_quoted && (first == '"' || first == '\\'));
            buffer_add(target, text, length);
        }
        text += length > 0 ? length : 1;
    }
    buffer_add(target, "\"", is_quoted);
}

char *public_name(const char *text) {
    buffer escaped = {0};
    buffer_escape(&escaped, text, ESCAPE_UNICODE);
    char *name = escaped.failed ? NULL : strdup(buffer_text(&escaped));
    buffer_release(&escaped);
    return obtained(name) ? name : NULL;
}
