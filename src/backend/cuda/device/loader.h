/* Finds NVIDIA's shared libraries at run time, and fills tables of their entry points. */
#pragma once

#include <cuda.h>

#include "base/memory.h"

#if CUDA_VERSION / 1000 != 13
#error "The CUDA back end needs CUDA 13"
#endif

/* The suffix of the toolkit's libraries, and the folder that pip's packages put them in. */
#define SN_CUDA_MAJOR "13"
#define SN_CUDA_WHEEL "cu13"

typedef struct sn_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
} sn_symbol;

/* Expands its argument first, so that a vendor's renaming to a version applies. */
#define SN_QUOTE(name) SN_QUOTE_AS_IS(name)
#define SN_QUOTE_AS_IS(name) #name

typedef struct sn_library {
    const char *title;
    const char *file;
    const char *wheel; /* its folder among NVIDIA's Python packages, or NULL */
    const sn_symbol *symbols;
    size_t symbol_count;
    void *table;
    bool is_loaded;
} sn_library;

/* Takes the copy that the process already has, since two copies of one library do not mix. Failing
 * that it tries NVIDIA's Python packages, which PyTorch would load later: in $SNUG_NVIDIA_PACKAGES,
 * then beside this module. Last come the system's search path and the toolkit of the build. A
 * library is never unloaded. */
SNUG_MUST_CHECK snug_status sn_load_library(sn_library *library);

/* Loads `file` for good from the folder of the library that holds `address`, if it is there. */
void sn_load_beside(const void *address, const char *file);
