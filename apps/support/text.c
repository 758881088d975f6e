/* Formats and escapes text. */
#include "support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/memory.h"

/* The most bytes that escaping makes of one byte: "&#38;". */
#define LONGEST_ESCAPE 5

#define BLANKS " \t\f\v"

char *format(const char *pattern, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, pattern);
    int length = vasprintf(&text, pattern, arguments);
    va_end(arguments);
    return keep(length >= 0 ? text : NULL);
}

const char *size_text(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++) {
        size /= 1024;
    }
    return format("%.*f %s", unit > 0 ? 1 : 0, size, units[unit]);
}

static size_t decode(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80) {
        return 1;
    }
    if (*code < 0xC0 || *code >= 0xF8) {
        return 0;
    }
    size_t length = 2 + (size_t)(*code >= 0xE0) + (size_t)(*code >= 0xF0);
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code >= smallest[length] && *code <= 0x10FFFF && !is_surrogate ? length : 0;
}

size_t character_length(const char *text) {
    uint32_t code;
    return decode(text, &code);
}

static bool is_never(uint32_t code) {
    (void)code;
    return false;
}

/* XML forbids the last two. */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0xFFFE || code == 0xFFFF;
}

static bool is_markup(uint32_t code) {
    return code == '<' || code == '>' || code == '&' || code == '"' || code == '\'';
}

static bool is_unfit_for_file(uint32_t code) {
    return is_control(code) || code == '/' || code == '\\' || code == '%';
}

typedef enum spelling {
    SPELL_BACKSLASH,
    SPELL_PERCENT,
    SPELL_ENTITY,
} spelling;

static char *escape(const char *text, bool (*is_unfit)(uint32_t), spelling style) {
    char *result = keep(allocate(strlen(text) + 1, LONGEST_ESCAPE));
    char *end = result;
    while (*text != '\0') {
        uint32_t code;
        size_t length = decode(text, &code);
        if (length > 0 && !is_unfit(code)) {
            end = mempcpy(end, text, length);
            text += length;
        } else if (style == SPELL_ENTITY) {
            end += sprintf(end, "&#%d;", *text++);
        } else {
            end +=
                sprintf(end, style == SPELL_PERCENT ? "%%%02X" : "\\x%02x", (unsigned char)*text++);
        }
    }
    return result;
}

const char *as_unicode(const char *text) {
    return escape(text, is_never, SPELL_BACKSLASH);
}

const char *as_line(const char *text) {
    return escape(text, is_control, SPELL_BACKSLASH);
}

const char *as_xml(const char *text) {
    return escape(as_line(text), is_markup, SPELL_ENTITY);
}

char *as_file_name(const char *text) {
    char *name = escape(text, is_unfit_for_file, SPELL_PERCENT);
    return name[0] == '.' ? format("%%2E%s", name + 1) : name;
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
