/* The signatures of other kinds of file. */
#include "store/file_kind.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/import.h"
#include "store/file.h"

#define TEXT_SAMPLE 512
#define MAX_ENGINE_FILE_BYTES ((size_t)1 << 40)

#define TENSORRT_PLAN "a TensorRT plan", "use the ONNX file that it was built from"
#define EXPORT_IT "export the model to ONNX first"

typedef struct file_kind {
    const char *description;
    const char *advice;
} file_kind;

static const struct {
    size_t offset;
    const char *magic;
    file_kind kind;
} signatures[] = {
    {0, "ptrt", {TENSORRT_PLAN}},
    {0, "ftrt", {TENSORRT_PLAN}},
    {0, "version https://git-lfs", {"a Git LFS pointer", "fetch the file with 'git lfs pull'"}},
    {0, "PK\x03\x04", {"a zip archive, such as a PyTorch checkpoint", EXPORT_IT}},
    {0, "\x80\x02", {"a Python pickle, such as a PyTorch checkpoint", EXPORT_IT}},
    {0, "\x80\x03", {"a Python pickle", EXPORT_IT}},
    {0, "\x80\x04", {"a Python pickle", EXPORT_IT}},
    {0, "\x80\x05", {"a Python pickle", EXPORT_IT}},
    {0, "\x89HDF", {"an HDF5 file, such as a Keras model", EXPORT_IT}},
    {0, "GGUF", {"a GGUF file", EXPORT_IT}},
    {4, "TFL3", {"a TensorFlow Lite model", EXPORT_IT}},
    {4, "ORTM", {"an ONNX Runtime .ort model", "use the ONNX file that it was made from"}},
    {0, "\x1f\x8b", {"a gzip archive", "unpack it first"}},
    {0, "\x93NUMPY", {"a NumPy array", NULL}},
    {0, "\x89PNG", {"a PNG picture", NULL}},
    {0, "\xff\xd8\xff", {"a JPEG picture", NULL}},
    {0, "\177ELF", {"a program or a library", NULL}},
};

static bool holds(const sn_blob *content, size_t offset, const void *magic, size_t size) {
    return offset <= content->size && size <= content->size - offset &&
           memcmp((const char *)content->data + offset, magic, size) == 0;
}

/* A 64-bit length, then JSON. */
static bool is_safetensors(const sn_blob *content) {
    return holds(content, 4, "\0\0\0\0{", 5);
}

/* Some tools put a 32-bit length and JSON of their own before the plan. */
static bool is_wrapped_plan(const sn_blob *content) {
    uint32_t length;
    if (!holds(content, sizeof length, "{", 1)) {
        return false;
    }
    memcpy(&length, content->data, sizeof length);
    return holds(content, sizeof length + length, "ftrt", 4) ||
           holds(content, sizeof length + length, "ptrt", 4);
}

/* A model is never taken for text, since its first field has a control character for a tag. */
static bool is_text(const sn_blob *content) {
    const unsigned char *chars = content->data;
    for (size_t i = 0; i < SN_MIN(content->size, TEXT_SAMPLE); i++) {
        if (chars[i] < ' ' && !isspace(chars[i])) {
            return false;
        }
    }
    return true;
}

static bool is_html(const sn_blob *content) {
    char sample[TEXT_SAMPLE + 1] = {0};
    memcpy(sample, content->data, SN_MIN(content->size, TEXT_SAMPLE));
    return strcasestr(sample, "<html") != NULL || strcasestr(sample, "<!doctype html") != NULL;
}

static file_kind identify(const sn_blob *content) {
    if (content->size == 0) {
        return (file_kind){"an empty file", NULL};
    }
    for (size_t i = 0; i < SN_COUNT_OF(signatures); i++) {
        const char *magic = signatures[i].magic;
        if (holds(content, signatures[i].offset, magic, strlen(magic))) {
            return signatures[i].kind;
        }
    }
    if (is_safetensors(content)) {
        return (file_kind){"a safetensors file, which holds weights but no graph", EXPORT_IT};
    }
    if (is_wrapped_plan(content)) {
        return (file_kind){TENSORRT_PLAN};
    }
    if (is_text(content)) {
        return is_html(content)
                   ? (file_kind){"an HTML page", "a download may have saved the page, not the file"}
                   : (file_kind){"a text file", NULL};
    }
    return (file_kind){0};
}

snug_status sn_refuse_foreign_file(const sn_blob *content) {
    file_kind kind = identify(content);
    if (kind.description == NULL) {
        return SNUG_OK;
    }
    return sn_fail(SNUG_INVALID_MODEL, "this is %s; " SN_EXPECTED_FILE "%s%s", kind.description,
                   kind.advice != NULL ? ": " : "", kind.advice != NULL ? kind.advice : "");
}

static snug_status refuse_large(const sn_blob *start, size_t size) {
    if (!sn_is_engine_file(start)) {
        SN_TRY(sn_refuse_foreign_file(start));
        return sn_onnx_check_file_size(size);
    }
    if (size > MAX_ENGINE_FILE_BYTES) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the file has %zu bytes, above the limit of 1 TiB for an engine file", size);
    }
    return SNUG_OK;
}

snug_status sn_refuse_oversized_file(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) ||
        (size_t)facts.st_size <= SN_ONNX_MAX_FILE_BYTES) {
        return SNUG_OK;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return SNUG_OK;
    }
    char start[TEXT_SAMPLE];
    ssize_t count = read(file, start, sizeof start);
    close(file);
    return count > 0 ? refuse_large(&(sn_blob){.data = start, .size = (size_t)count},
                                    (size_t)facts.st_size)
                     : SNUG_OK;
}
