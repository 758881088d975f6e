/* Finding operators by name. */
#include "ops/registry.h"

#include <string.h>

#define FAMILY_LIST(family) sn_##family##_ops,
static const sn_op *const *const families[] = {SN_FAMILIES(FAMILY_LIST)};

const sn_op *sn_op_find(const char *name) {
    for (size_t family = 0; family < SN_COUNT_OF(families); family++) {
        for (const sn_op *const *op = families[family]; *op != NULL; op++) {
            if ((*op)->name[0] == name[0] && strcmp((*op)->name, name) == 0) {
                return *op;
            }
        }
    }
    return NULL;
}

const sn_op *sn_op_at(size_t index) {
    for (size_t family = 0; family < SN_COUNT_OF(families); family++) {
        for (const sn_op *const *op = families[family]; *op != NULL; op++) {
            if (index-- == 0) {
                return *op;
            }
        }
    }
    return NULL;
}
