/* The per-thread error message. */
#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char own_message[SN_MESSAGE_CAPACITY];
static _Atomic(sn_message_source) adopted_source;

char *sn_message_buffer(void) {
    sn_message_source source = adopted_source;
    return source != NULL ? source() : own_message;
}

void sn_adopt_message_buffer(sn_message_source source) {
    if (source != sn_message_buffer) {
        adopted_source = source;
    }
}

static void publish(char *message) {
    for (char *at = message; *at != '\0'; at++) {
        if ((unsigned char)*at < 0x20 || *at == 0x7f) {
            *at = '?';
        }
    }
    memcpy(sn_message_buffer(), message, strlen(message) + 1);
}

void sn_set_message(const char *format, ...) {
    char message[SN_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    publish(message);
}

void sn_prefix_message(const char *format, ...) {
    /* A long name must not crowd out the cause. */
    char context[SN_MESSAGE_CAPACITY / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    sn_set_message("%s: %s", context, sn_message_buffer());
}

const char *snug_last_error(void) {
    return sn_message_buffer();
}

const char *snug_version(void) {
    return SNUG_VERSION;
}
