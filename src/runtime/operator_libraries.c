/* Loads libraries of custom operators, and checks what they declare. None is ever unloaded, since
 * engines point into them. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/file.h"
#include "compile/custom_operator.h"
#include "onnx/foreign/foreign.h"

#define ENTRY_NAME "snug_operator_library_entry"
#define ONNX_DOMAIN "ai.onnx"

#define refuse(...) sn_fail(SNUG_INVALID_ARGUMENT, __VA_ARGS__)

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static sn_bytes bytes_of(const char *text) {
    return (sn_bytes){(const uint8_t *)text, strlen(text)};
}

static snug_status check_name(const sn_custom_library *library, const snug_operator *definition,
                              const char *full_name) {
    sn_bytes domain = bytes_of(definition->domain);
    sn_bytes name = bytes_of(definition->name);
    if (strcmp(definition->domain, ONNX_DOMAIN) == 0) {
        return refuse("write the default domain as \"\"");
    }
    if (sn_onnx_op(domain, name) != NULL || sn_foreign_find(domain, name) != NULL ||
        strcmp(full_name, ONNX_DOMAIN ".Constant") == 0) {
        return refuse("Snug has that operator itself");
    }
    bool is_taken = sn_custom_find_by_full_name(full_name) != NULL;
    for (size_t i = 0; i < library->op_count; i++) {
        is_taken |= strcmp(library->ops[i].op.name, full_name) == 0;
    }
    return is_taken ? refuse("an operator of that name is loaded already") : SNUG_OK;
}

static snug_status check_definition(const snug_operator *definition) {
    if (definition->min_inputs < 1 || definition->max_inputs < definition->min_inputs ||
        definition->max_inputs > SNUG_OPERATOR_LIMIT) {
        return refuse("it takes %d to %d inputs: expected a range within 1 to %d",
                      definition->min_inputs, definition->max_inputs, SNUG_OPERATOR_LIMIT);
    }
    if (definition->output_count < 1 || definition->output_count > SNUG_OPERATOR_LIMIT) {
        return refuse("it has %d outputs: expected 1 to %d", definition->output_count,
                      SNUG_OPERATOR_LIMIT);
    }
    if (definition->attribute_count > (definition->attributes != NULL ? SNUG_OPERATOR_LIMIT : 0)) {
        return refuse("it counts %zu attributes: expected a list of at most %d",
                      definition->attribute_count, SNUG_OPERATOR_LIMIT);
    }
    if (definition->types == NULL || definition->shapes == NULL ||
        (definition->run_on_cpu == NULL && definition->launch_on_cuda == NULL)) {
        return refuse("it needs a rule for types, one for shapes, and a launch for some device");
    }
    return SNUG_OK;
}

/* In the form of sn_op's `attributes`. */
static snug_status spell_attributes(const snug_operator *definition, sn_text *text) {
    static const sn_attribute_kind kinds[] = {
        [SNUG_ATTRIBUTE_INT] = SN_ATTRIBUTE_INT,
        [SNUG_ATTRIBUTE_INTS] = SN_ATTRIBUTE_INTS,
        [SNUG_ATTRIBUTE_FLOAT] = SN_ATTRIBUTE_FLOAT,
        [SNUG_ATTRIBUTE_FLOATS] = SN_ATTRIBUTE_FLOATS,
        [SNUG_ATTRIBUTE_STRING] = SN_ATTRIBUTE_STRING,
    };
    for (size_t i = 0; i < definition->attribute_count; i++) {
        const snug_attribute_rule *rule = &definition->attributes[i];
        if (rule->name == NULL || rule->name[0] == '\0' || strpbrk(rule->name, " :") != NULL ||
            (size_t)rule->kind >= SN_COUNT_OF(kinds)) {
            return refuse("attribute %zu needs a known kind, and a name without spaces or colons",
                          i);
        }
        sn_text_append(text, "%s%s:%c", i > 0 ? " " : "", rule->name, kinds[rule->kind]);
    }
    return SNUG_OK;
}

/* Moves a text into the library's arena. */
static const char *keep_text(sn_custom_library *library, sn_text *text) {
    const char *kept =
        text->failed ? NULL : sn_arena_string(&library->arena, sn_text_peek(text), text->length);
    sn_text_release(text);
    return kept;
}

static snug_status add_operator(sn_custom_library *library, const snug_operator *definition) {
    SN_TRY(check_definition(definition));
    sn_custom_op *custom = &library->ops[library->op_count];
    *custom = (sn_custom_op){.definition = definition, .library = library};
    sn_custom_adapt(definition, &custom->op);
    sn_text name = {0};
    sn_text_append(&name, "%s.%s", definition->domain[0] != '\0' ? definition->domain : ONNX_DOMAIN,
                   definition->name);
    custom->op.name = keep_text(library, &name);
    sn_text attributes = {0};
    snug_status status = spell_attributes(definition, &attributes);
    custom->op.attributes = keep_text(library, &attributes);
    SN_TRY(status);
    if (custom->op.name == NULL || custom->op.attributes == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(check_name(library, definition, custom->op.name));
    library->op_count++;
    return SNUG_OK;
}

static snug_status add_operators(sn_custom_library *library) {
    const snug_operator_library *(*entry)(void) =
        (const snug_operator_library *(*)(void))dlsym(library->handle, ENTRY_NAME);
    const snug_operator_library *declared = entry != NULL ? entry() : NULL;
    if (declared == NULL) {
        return refuse("it is no library of Snug's operators: it has no " ENTRY_NAME
                      " that answers");
    }
    if (declared->interface_version < 1 || declared->interface_version > SNUG_OPERATOR_INTERFACE) {
        return sn_fail(
            SNUG_UNSUPPORTED,
            "it was written for version %u of the interface, and this Snug has version %d",
            declared->interface_version, SNUG_OPERATOR_INTERFACE);
    }
    if (declared->operators == NULL || declared->operator_count == 0) {
        return refuse("it lists no operators");
    }
    library->ops = sn_arena_alloc(&library->arena, declared->operator_count, sizeof *library->ops);
    SN_TRY(library->ops != NULL ? SNUG_OK : sn_fail_host_memory());
    for (size_t i = 0; i < declared->operator_count; i++) {
        const snug_operator *definition = &declared->operators[i];
        if (definition->domain == NULL || definition->name == NULL || definition->name[0] == '\0') {
            return refuse("operator %zu lacks a domain or a name", i);
        }
        SN_TRY_IN(add_operator(library, definition), "operator '%.200s'", definition->name);
    }
    return SNUG_OK;
}

/* Given a bare name, dlopen would search the system's folders. */
static snug_status open_library(const char *path, sn_custom_library *library) {
    char whole[PATH_MAX];
    if (realpath(path, whole) == NULL) {
        return sn_fail(SNUG_IO_ERROR, "%s", strerror(errno));
    }
    library->handle = dlopen(whole, RTLD_NOW | RTLD_LOCAL);
    if (library->handle == NULL) {
        return refuse("%s", dlerror());
    }
    for (const sn_custom_library *other = sn_custom_libraries(); other; other = other->next) {
        if (other->handle == library->handle) {
            return refuse("the file has changed since this process loaded it");
        }
    }
    return add_operators(library);
}

static snug_status load(const char *path, sn_digest digest) {
    sn_custom_library *library = sn_alloc(1, sizeof *library);
    if (library == NULL) {
        return sn_fail_host_memory();
    }
    library->digest = digest;
    snug_status status = open_library(path, library);
    if (status == SNUG_OK) {
        sn_custom_add_library(library);
        return SNUG_OK;
    }
    if (library->handle != NULL) {
        dlclose(library->handle);
    }
    sn_arena_release(&library->arena);
    sn_free(library);
    sn_prefix_message("cannot load the operators of %s", path);
    return status;
}

snug_status snug_operators_load(const char *path) {
    if (path == NULL) {
        return refuse("the path is NULL");
    }
    sn_digest digest;
    SN_TRY(sn_digest_of_file(path, &digest));
    pthread_mutex_lock(&loading);
    snug_status status = sn_custom_find_library(digest) == NULL ? load(path, digest) : SNUG_OK;
    pthread_mutex_unlock(&loading);
    return status;
}
