/* Reads the token and compares what clients present with it. */
#include "net/token.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_TOKEN_BYTES 4096

/* Editors add a byte-order mark and line ends. */
static bool keep_word(const buffer *text, buffer *token) {
    const char *start = buffer_text(text);
    const char *end = start + text->size;
    start += strncmp(start, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    start += strspn(start, " \t\r\n");
    while (end > start && isspace((unsigned char)end[-1])) {
        end--;
    }
    TRY(end > start || reject("it is empty"));
    for (const char *at = start; at < end; at++) {
        TRY(isgraph((unsigned char)*at) || reject("expected one word of printable ASCII"));
    }
    buffer_add(token, start, (size_t)(end - start));
    return !token->failed;
}

bool load_token(const char *file, buffer *token) {
    const char *variable = getenv("SNUG_TOKEN");
    if (file == NULL && variable == NULL) {
        return true;
    }
    buffer text = {0};
    buffer_print(&text, "%s", file == NULL ? variable : "");
    bool valid =
        (file == NULL || buffer_add_file(&text, file, MAX_TOKEN_BYTES)) && keep_word(&text, token);
    buffer_release(&text);
    return valid || reject_in("the token in", file != NULL ? file : "$SNUG_TOKEN");
}

static bool presents(const buffer *token, const char *authorization) {
    static const char scheme[] = "Bearer ";
    TRY(authorization != NULL && strncasecmp(authorization, scheme, strlen(scheme)) == 0);
    const char *given = authorization + strlen(scheme);
    given += strspn(given, " ");
    size_t length = strlen(given);
    volatile size_t difference = length ^ token->size;
    for (size_t i = 0; i < length; i++) {
        difference |= (unsigned char)(given[i] ^ token->data[i % token->size]);
    }
    return difference == 0;
}

bool check_token(const buffer *token, const char *authorization) {
    return token->size == 0 || presents(token, authorization) ||
           reject_as(PROBLEM_UNAUTHENTICATED,
                     "expected the server's token in 'Authorization: Bearer'");
}
