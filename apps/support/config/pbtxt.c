/* A recursive-descent reader of protobuf's text format. */
#include "support/config/pbtxt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "support/buffer.h"

#define MAX_DEPTH 32
#define END (-1)

typedef struct scanner {
    const char *at;
    const char *end;
    int line;
    bool is_json;
} scanner;

static int current(const scanner *source) {
    return source->at < source->end ? (unsigned char)*source->at : END;
}

static bool is_among(int character, const char *set) {
    return character > 0 && strchr(set, character) != NULL;
}

static bool take_text(scanner *source, const char *text) {
    size_t length = strlen(text);
    TRY((size_t)(source->end - source->at) >= length && memcmp(source->at, text, length) == 0);
    source->at += length;
    return true;
}

/* The next character after spaces and comments. Pasted text often has no-break spaces. */
static int peek(scanner *source) {
    for (bool in_comment = false; current(source) != END;) {
        if (take_text(source, "\r\n") || take_text(source, "\n") || take_text(source, "\r")) {
            source->line++;
            in_comment = false;
        } else if (in_comment || is_among(current(source), "# \t\f\v")) {
            in_comment |= *source->at++ == '#';
        } else if (!take_text(source, "\xC2\xA0")) {
            break;
        }
    }
    return current(source);
}

static bool take(scanner *source, int character) {
    TRY(peek(source) == character);
    source->at += character != END;
    return true;
}

static bool expected(scanner *source, const char *what) {
    if (peek(source) == END) {
        return reject_at(source->line, "expected %s before the end of the file", what);
    }
    int length = 0;
    while (length < 24 && source->at + length < source->end &&
           !is_among(source->at[length], "\r\n")) {
        length++;
    }
    return reject_at(source->line, "expected %s, not '%.*s'", what, length, source->at);
}

/* Returns how many digits there were. */
static int take_digits(scanner *source, unsigned base, int most, uint32_t *value) {
    int count = 0;
    for (*value = 0; count < most && isxdigit(current(source)); count++) {
        int character = tolower(current(source));
        unsigned digit = (unsigned)(isdigit(character) ? character - '0' : character - 'a' + 10);
        if (digit >= base) {
            break;
        }
        *value = *value * base + digit;
        source->at++;
    }
    return count;
}

static bool read_code_point(scanner *source, int digits, buffer *text) {
    uint32_t code;
    TRY(take_digits(source, 16, digits, &code) == digits);
    if (code >= 0xD800 && code < 0xDC00) {
        uint32_t low;
        TRY(take_text(source, "\\u") && take_digits(source, 16, 4, &low) == 4);
        TRY(low >= 0xDC00 && low < 0xE000);
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    uint8_t bytes[4];
    int length = u8_uctomb(bytes, code, sizeof bytes);
    TRY(length > 0);
    buffer_add(text, bytes, (size_t)length);
    return true;
}

static bool read_escape(scanner *source, buffer *text) {
    static const char letters[] = "abfnrtv\\'\"?/";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"?/";
    uint32_t code;
    if (is_among(current(source), "uU")) {
        return read_code_point(source, *source->at++ == 'u' ? 4 : 8, text);
    }
    if (is_among(current(source), letters)) {
        code = (uint32_t)meanings[strchr(letters, *source->at++) - letters];
    } else if (take_text(source, "x")) {
        TRY(take_digits(source, 16, 2, &code) > 0);
    } else {
        TRY(take_digits(source, 8, 3, &code) > 0 && code <= 0xFF);
    }
    buffer_print(text, "%c", code);
    return true;
}

static bool read_quoted(scanner *source, buffer *text) {
    for (char quote = *source->at++; current(source) != quote;) {
        TRY((current(source) != END && !is_among(current(source), "\r\n")) ||
            reject_at(source->line, "a string lacks its closing %c", quote));
        if (take_text(source, "\\")) {
            TRY(read_escape(source, text) ||
                reject_at(source->line, "%s", "a string has an invalid escape"));
        } else {
            buffer_add(text, source->at++, 1);
        }
    }
    source->at++;
    return strlen(buffer_text(text)) == text->size ||
           reject_at(source->line, "%s", "a string holds a zero byte");
}

/* A word, a number, or strings, which join when they follow one another. */
static bool read_token(scanner *source, const char *what, char **result) {
    buffer text = {0};
    bool valid = true;
    if (is_among(peek(source), "\"'")) {
        while (valid && is_among(peek(source), "\"'")) {
            valid = read_quoted(source, &text);
        }
    } else {
        while (isalnum(current(source)) || is_among(current(source), "_.+-")) {
            buffer_add(&text, source->at++, 1);
        }
        valid = text.size > 0 || expected(source, what);
    }
    *result = valid && !text.failed ? strdup(buffer_text(&text)) : NULL;
    buffer_release(&text);
    return valid && obtained(*result);
}

static bool read_message(scanner *source, int closer, int depth, field *message);

/* `tail` is where the next field of the message goes. */
static bool read_value(scanner *source, const char *name, int depth, field ***tail) {
    field *item = calloc(1, sizeof *item);
    TRY(obtained(item));
    **tail = item;
    *tail = &item->next;
    int first = peek(source);
    item->line = source->line;
    item->is_json = source->is_json;
    item->name = strdup(name);
    TRY(obtained(item->name));
    if (take(source, '{') || take(source, '<')) {
        return read_message(source, first == '{' ? '}' : '>', depth + 1, item);
    }
    return read_token(source, "a value", &item->text);
}

static bool read_values(scanner *source, const char *name, int depth, field ***tail) {
    TRY(take(source, ':') || is_among(peek(source), "{<[") ||
        expected(source, "':' or '{' after a field's name"));
    if (!take(source, '[')) {
        return read_value(source, name, depth, tail);
    }
    while (!take(source, ']')) {
        TRY(read_value(source, name, depth, tail));
        TRY(take(source, ',') || peek(source) == ']' || expected(source, "',' or ']'"));
    }
    return true;
}

static bool read_message(scanner *source, int closer, int depth, field *message) {
    TRY(depth <= MAX_DEPTH ||
        reject_at(source->line, "messages are nested more than %d deep", MAX_DEPTH));
    field **tail = &message->children;
    while (!take(source, closer)) {
        TRY(peek(source) != END || reject_at(message->line, "'%s' lacks its closing %c",
                                             message->name != NULL ? message->name : "{", closer));
        char *name = NULL;
        bool valid = read_token(source, "a field's name", &name);
        valid =
            valid && (strlen(name) <= 256 || reject_at(source->line, "%s", "a name is too long"));
        valid = valid && read_values(source, name, depth, &tail);
        free(name);
        TRY(valid);
        (void)(take(source, ',') || take(source, ';'));
    }
    return true;
}

bool read_pbtxt(const char *text, size_t size, field *root) {
    *root = (field){.line = 1};
    scanner source = {text, text + size, .line = 1};
    TRY((!take_text(&source, "\xFF\xFE") && !take_text(&source, "\xFE\xFF")) ||
        reject_at(1, "%s", "the file is in UTF-16: save it as UTF-8"));
    (void)take_text(&source, "\xEF\xBB\xBF");
    root->is_json = source.is_json = take(&source, '{');
    TRY(read_message(&source, source.is_json ? '}' : END, 0, root));
    return peek(&source) == END || expected(&source, "nothing more");
}

void release_fields(field *root) {
    while (root->children != NULL) {
        field *child = root->children;
        root->children = child->next;
        release_fields(child);
        free(child->name);
        free(child->text);
        free(child);
    }
}
