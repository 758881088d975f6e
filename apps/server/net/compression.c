/* Drives zlib, in steps that its 32-bit counts can hold. */
#include "net/compression.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ZLIB_CONST
#include <zlib.h>

#define STEP ((size_t)32 << 10)
#define GZIP_WRAPPER 16
#define EITHER_WRAPPER 32
#define MEMORY_LEVEL 8

const char *coding_name(coding kind) {
    return kind == CODING_GZIP ? "gzip" : kind == CODING_DEFLATE ? "deflate" : "identity";
}

/* HTTP keeps "x-gzip" as an old name for gzip. */
static bool names_coding(const char *text, size_t length, coding kind) {
    bool is_old = kind == CODING_GZIP && length > 2 && strncasecmp(text, "x-", 2) == 0;
    size_t skipped = is_old ? 2 : 0;
    return length - skipped == strlen(coding_name(kind)) &&
           strncasecmp(text + skipped, coding_name(kind), length - skipped) == 0;
}

bool read_coding(const char *header, coding *kind) {
    for (*kind = CODING_NONE; *kind <= CODING_DEFLATE; (*kind)++) {
        if (header == NULL || *header == '\0' || names_coding(header, strlen(header), *kind)) {
            return true;
        }
    }
    return reject_as(PROBLEM_WRONG_ENCODING,
                     "the body's encoding is '%.40s': expected gzip or deflate", header);
}

coding choose_coding(const char *header) {
    coding best = CODING_NONE;
    double best_weight = 0;
    for (const char *item = header; item != NULL; item = strchr(item, ',')) {
        item += strspn(item, ", \t");
        size_t length = strcspn(item, ",; \t");
        const char *equals = item + strcspn(item, ",=");
        double weight = *equals == '=' ? strtod(equals + 1, NULL) : 1;
        for (coding kind = CODING_NONE; kind <= CODING_DEFLATE; kind++) {
            if (weight > best_weight && names_coding(item, length, kind)) {
                best = kind;
                best_weight = weight;
            }
        }
    }
    return best;
}

/* One call of inflate or deflate, from the front of `source` to the end of `target`. */
static int advance(z_stream *stream, int (*work)(z_stream *, int), int flush, span *source,
                   buffer *target) {
    if (!buffer_reserve(target, STEP)) {
        return Z_MEM_ERROR;
    }
    size_t offered = source->size < STEP ? source->size : STEP;
    stream->next_in = (const Bytef *)source->start;
    stream->avail_in = (uInt)offered;
    stream->next_out = (Bytef *)target->data + target->size;
    stream->avail_out = (uInt)STEP;
    int status = work(stream, flush);
    size_t used = offered - stream->avail_in;
    *source = (span){source->start + used, source->size - used};
    target->size += STEP - stream->avail_out;
    return status;
}

static bool expand_all(z_stream *stream, span packed, size_t limit, buffer *plain) {
    for (int status = Z_OK; status != Z_STREAM_END || packed.size > 0;) {
        if (status == Z_STREAM_END) { /* gzip files may be joined */
            inflateReset(stream);
        }
        status = advance(stream, inflate, Z_NO_FLUSH, &packed, plain);
        TRY(!plain->failed);
        TRY(plain->size <= limit ||
            reject_as(PROBLEM_TOO_LARGE,
                      "once decompressed, the body has more than the %zu bytes of --max-body",
                      limit));
        TRY(status == Z_OK || status == Z_STREAM_END ||
            reject("the body cannot be decompressed: %s",
                   stream->msg != NULL ? stream->msg : "it ends too soon"));
    }
    return true;
}

bool expand(span packed, size_t limit, buffer *plain) {
    z_stream stream = {0};
    TRY(inflateInit2(&stream, MAX_WBITS + EITHER_WRAPPER) == Z_OK || obtained(NULL));
    bool done = expand_all(&stream, packed, limit, plain);
    inflateEnd(&stream);
    return done;
}

bool compress_reply(const reply *answer, coding kind, buffer *packed) {
    z_stream stream = {0};
    TRY(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                     MAX_WBITS + (kind == CODING_GZIP ? GZIP_WRAPPER : 0), MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) == Z_OK ||
        obtained(NULL));
    int status = Z_OK;
    for (size_t i = 0; i < count_parts(answer); i++) {
        for (span part = reply_part(answer, i); status == Z_OK && part.size > 0;) {
            status = advance(&stream, deflate, Z_NO_FLUSH, &part, packed);
        }
    }
    for (span nothing = {"", 0}; status == Z_OK;) {
        status = advance(&stream, deflate, Z_FINISH, &nothing, packed);
    }
    deflateEnd(&stream);
    return status == Z_STREAM_END || (!packed->failed && obtained(NULL));
}
