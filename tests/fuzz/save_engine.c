/* usage: save_engine MODEL ENGINE   Makes a seed for fuzz_snug, with a profile where it can. */
#include "exercise.h"

static snug_engine *load(const char *path, const snug_profile *profile) {
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.profiles = profile;
    options.profile_count = profile != NULL;
    snug_engine *engine = NULL;
    require(snug_engine_load(fuzz_runtime(), path, &options, &engine) == SNUG_OK, "a model");
    return engine;
}

int main(int count, char **arguments) {
    require(count == 3, "a model and an engine file");
    snug_engine *plain = load(arguments[1], NULL);
    snug_port port = SNUG_INIT(snug_port);
    require(snug_engine_input(plain, 0, &port) == SNUG_OK, "an input");
    snug_profile_range range = {port.name, port.shape, port.shape, port.shape};
    for (int axis = 0; axis < port.shape.rank; axis++) {
        if (port.shape.dims[axis] < 0) {
            range.min.dims[axis] = 1;
            range.opt.dims[axis] = 4;
            range.max.dims[axis] = 8;
        }
    }
    snug_engine *engine = load(arguments[1], &(snug_profile){&range, 1});
    require(snug_engine_save(engine, arguments[2]) == SNUG_OK, "the engine to be saved");
    snug_engine_release(engine);
    snug_engine_release(plain);
    return 0;
}
