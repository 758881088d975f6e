/* Formats and escapes text. */
#include "support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/memory.h"
#include "support/unicode.h"

/* The most bytes that escaping makes of one byte: "&#38;". */
#define LONGEST_ESCAPE 5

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
        size_t length = character_length(text, &code);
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
