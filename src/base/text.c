/* A growable string. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/vector.h"

void sn_text_append(sn_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (text->failed || length < 0 ||
        sn_vector_grow(&text->chars, &text->capacity, text->length + length + 1, 1) != SNUG_OK) {
        text->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf(text->chars + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

const char *sn_text_peek(const sn_text *text) {
    return text->chars != NULL ? text->chars : "";
}

snug_status sn_text_finish(sn_text *text, char **chars) {
    sn_text_append(text, "%s", "");
    if (text->failed) {
        sn_text_release(text);
        return sn_fail_host_memory();
    }
    *chars = text->chars;
    *text = (sn_text){0};
    return SNUG_OK;
}

void sn_text_release(sn_text *text) {
    sn_free(text->chars);
    *text = (sn_text){0};
}
