/* An answer's body: text, and then any binary tensors, which stay where the run left them. */
#pragma once

#include "models/batch.h"
#include "protocol/envelope.h"

typedef struct reply {
    const char *content_type; /* NULL for JSON */
    buffer text;
    buffer tail;    /* a span for each binary tensor */
    buffer classes; /* what the spans of top classes point into */
    results *owner; /* what the others point into */
} reply;

static inline size_t count_parts(const reply *answer) {
    return 1 + answer->tail.size / sizeof(span);
}

static inline span reply_part(const reply *answer, size_t index) {
    return index == 0 ? (span){buffer_text(&answer->text), answer->text.size}
                      : ((const span *)answer->tail.data)[index - 1];
}

/* Leaves the reply empty and usable. */
static inline void release_reply(reply *answer) {
    buffer_release(&answer->text);
    buffer_release(&answer->tail);
    buffer_release(&answer->classes);
    release_results(answer->owner);
    *answer = (reply){0};
}
