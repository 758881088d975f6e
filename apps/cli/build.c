/* snug build: saves the loaded engine. */
#include <sys/stat.h>

#include "commands.h"
#include "report.h"
#include "support/text.h"

bool build_command(const model *loaded, const options *given) {
    TRY(accepted(snug_engine_save(loaded->engine, given->output)));
    struct stat file;
    uint64_t bytes = stat(given->output, &file) == 0 ? (uint64_t)file.st_size : 0;
    size_t profiles = loaded->info.profile_count;
    table summary = begin_summary(loaded);
    add_row(&summary, "engine",
            format("%s, %s, %zu profile%s", given->output, size_text(bytes), profiles,
                   profiles == 1 ? "" : "s"));
    print_table(&summary);
    return true;
}
