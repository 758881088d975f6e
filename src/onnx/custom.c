/* Keeps the libraries of custom operators in a list that only grows. */
#include "onnx/custom.h"

static _Atomic(const sn_custom_library *) latest;

const sn_custom_library *sn_custom_libraries(void) {
    return latest;
}

void sn_custom_add_library(sn_custom_library *library) {
    library->next = latest;
    latest = library;
}

const sn_op *sn_custom_find(sn_bytes domain, sn_bytes name) {
    for (const sn_custom_library *library = latest; library != NULL; library = library->next) {
        for (size_t i = 0; i < library->op_count; i++) {
            const snug_operator *definition = library->ops[i].definition;
            if (sn_bytes_are(name, definition->name) && sn_bytes_are(domain, definition->domain)) {
                return &library->ops[i].op;
            }
        }
    }
    return NULL;
}

const sn_op *sn_custom_find_by_full_name(const char *name) {
    for (const sn_custom_library *library = latest; library != NULL; library = library->next) {
        for (size_t i = 0; i < library->op_count; i++) {
            if (strcmp(name, library->ops[i].op.name) == 0) {
                return &library->ops[i].op;
            }
        }
    }
    return NULL;
}

const sn_custom_library *sn_custom_find_library(sn_digest digest) {
    const sn_custom_library *library = latest;
    while (library != NULL && !sn_digests_equal(library->digest, digest)) {
        library = library->next;
    }
    return library;
}
