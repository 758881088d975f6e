/* An answer's body: text, and then any binary tensors, which stay where the run left them. */
#pragma once

#include "core/request.h"

typedef struct reply {
    const char *content_type; /* NULL for JSON */
    buffer text;
    buffer tail;          /* a span for each binary tensor */
    buffer joints;        /* what gRPC puts between those */
    infer_request *owner; /* what the tensors lie in */
} reply;

static inline size_t count_parts(const reply *answer) {
    return 1 + answer->tail.size / sizeof(span);
}

static inline span reply_part(const reply *answer, size_t index) {
    return index == 0 ? (span){buffer_text(&answer->text), answer->text.size}
                      : ((const span *)answer->tail.data)[index - 1];
}

static inline size_t reply_size(const reply *answer) {
    size_t size = 0;
    for (size_t i = 0; i < count_parts(answer); i++) {
        size += reply_part(answer, i).size;
    }
    return size;
}

/* Leaves the reply empty and usable. */
static inline void release_reply(reply *answer) {
    buffer_release(&answer->text);
    buffer_release(&answer->tail);
    buffer_release(&answer->joints);
    release_request(answer->owner);
    *answer = (reply){0};
}
