/* Asks the CUDA back end's loader for a stand-in library, and prints which copy it took. */
#include <stdio.h>

#include "backend/cuda/device/loader.h"

int main(void) {
    const char *origin = NULL;
    const sn_symbol symbol = {"origin", 0};
    sn_library library = {.title = "the probe",
                          .file = "libprobe.so.1",
                          .wheel = "probe",
                          .symbols = &symbol,
                          .symbol_count = 1,
                          .table = (void *)&origin};
    puts(sn_load_library(&library) == SNUG_OK ? origin : snug_last_error());
    return 0;
}
