/* `snug serve`: hands the command line to the server. */
#include <sys/stat.h>

#include "commands.h"
#include "support/failure.h"

bool serve_command(const options *given) {
    server_options wishes = given->server;
    TRY((given->operand == NULL) != (wishes.repository == NULL) ||
        misuse("expected one repository: a folder of models"));
    wishes.repository = given->operand != NULL ? given->operand : wishes.repository;
    struct stat found;
    TRY(stat(wishes.repository, &found) != 0 || !S_ISREG(found.st_mode) ||
        fail("%s is a file: put the model in a folder, and give that folder", wishes.repository));
    wishes.runtime = given->runtime;
    wishes.engine = given->engine;
    wishes.engine.loop_limit = (uint64_t)given->loop_limit;
    wishes.loads_named_only = given->control_mode == CONTROL_EXPLICIT;
    wishes.polls = given->control_mode == CONTROL_POLL;
    wishes.allow_load |= wishes.loads_named_only;
    wishes.named = given->first_models.items;
    wishes.named_count = given->first_models.count;
    return serve(&wishes);
}
