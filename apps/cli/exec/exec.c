/* snug exec: builds, saves and measures, in trtexec's order. */
#include <inttypes.h>
#include <string.h>

#include "calibration.h"
#include "commands.h"
#include "exec/lists.h"
#include "exec/results.h"
#include "progress.h"
#include "report.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/text.h"

static bool is_quantized(snug_precision precision) {
    return precision == SNUG_PRECISION_INT8 || precision == SNUG_PRECISION_FP8;
}

/* Gives the inputs' names and shapes without building or calibrating. */
static bool load_ports(model *loaded, snug_engine_options wishes) {
    wishes.deferred = true;
    wishes.calibration = NULL;
    wishes.precision = SNUG_PRECISION_DEFAULT;
    return load_engine(loaded, &wishes);
}

/* trtexec times a float model in 8 bits without any data, and so does this. */
static bool load_with_noise(const trtexec_options *theirs, model *loaded,
                            snug_engine_options *wishes) {
    request asked;
    TRY(load_ports(loaded, *wishes) && read_trtexec_request(loaded, theirs, &asked));
    show_warning(NULL, "calibrating with noise, so the times count but the answers do not: give "
                       "--calibrate a folder of typical inputs");
    wishes->calibration = calibration_noise(loaded, asked);
    return load_engine(loaded, wishes);
}

static bool load_with_profile(const options *given, const trtexec_options *theirs, model *loaded) {
    snug_engine_options wishes;
    TRY(read_engine_options(given, &wishes));
    snug_profile profile;
    if (theirs->min_shapes != NULL || theirs->opt_shapes != NULL || theirs->max_shapes != NULL) {
        TRY(load_ports(loaded, wishes) && read_trtexec_profile(loaded, theirs, &profile));
        wishes.profiles = &profile;
        wishes.profile_count = 1;
    }
    if (load_engine(loaded, &wishes)) {
        return true;
    }
    bool lacks_data = is_quantized(wishes.precision) && wishes.calibration == NULL &&
                      strstr(latest_problem()->cause, "needs calibration data") != NULL;
    return lacks_data && load_with_noise(theirs, loaded, &wishes);
}

/* The library knows a plan by its signature. This covers one whose signature it does not know. */
static bool explain_plan(const model *loaded) {
    const char *extension = strrchr(loaded->path, '.');
    if (extension == NULL ||
        strcasestr(" .plan .engine .trt ", format(" %s ", extension)) == NULL ||
        loaded->load_status != SNUG_INVALID_MODEL ||
        strstr(latest_problem()->cause, "TensorRT") != NULL) {
        return false;
    }
    return fail("%s; if this is a TensorRT plan, Snug cannot read it: give --onnx the file that it "
                "was built from",
                latest_problem()->cause);
}

static void warn_of_precision(const options *given, const model *loaded) {
    snug_precision wanted = given->engine.precision;
    /* The library itself warns where 8 bits are not in use. */
    if (wanted != SNUG_PRECISION_DEFAULT && !is_quantized(wanted) &&
        wanted != loaded->info.precision) {
        show_warning(NULL,
                     format("ignoring --%s: %s computes in %s", snug_precision_name(wanted),
                            loaded->device.device, snug_precision_name(loaded->info.precision)));
    }
}

static bool print_setting(const model *loaded, const trtexec_options *theirs, const trace *result) {
    char *graph = NULL;
    TRY(!theirs->dump_graph || accepted(snug_engine_dump(loaded->engine, &graph)));
    table summary = begin_summary(loaded);
    if (theirs->save_engine != NULL) {
        add_row(&summary, "engine", theirs->save_engine);
    }
    if (result != NULL) {
        const char *copies = theirs->no_transfers ? "left out" : "included";
        add_row(&summary, "request", request_text(loaded, result->extras.asked));
        add_row(&summary, "streams", format("%g", theirs->streams));
        add_row(&summary, "transfers", loaded->device.is_host ? "none on the CPU" : copies);
        add_row(&summary, "graph",
                format("%" PRIu64 " of %zu runs replayed", result->replays,
                       result->count + result->warm_up_count));
        add_memory_row(&summary, &result->extras.memory);
    }
    print_table(&summary);
    for (char *rest = graph; rest != NULL;) {
        puts(as_line(strsep(&rest, "\n")));
    }
    snug_free(graph);
    return true;
}

static bool build_and_measure(const options *given, const trtexec_options *theirs, model *loaded) {
    TRY(load_with_profile(given, theirs, loaded) || explain_plan(loaded));
    warn_of_precision(given, loaded);
    request asked;
    TRY(read_trtexec_request(loaded, theirs, &asked));
    TRY(theirs->save_engine == NULL ||
        accepted(snug_engine_save(loaded->engine, theirs->save_engine)));
    if (theirs->skip_inference) {
        return print_setting(loaded, theirs, NULL);
    }
    snug_tensor *files;
    trace result;
    TRY(read_raw_inputs(loaded, theirs->load_inputs, asked, &files));
    TRY(run_streams(loaded, theirs, files, asked, &result));
    TRY(export_results(loaded, theirs, &result) && print_setting(loaded, theirs, &result));
    print_results(loaded, theirs, &result);
    return true;
}

bool exec_command(const options *given, const trtexec_options *theirs) {
    const char *written[] = {theirs->save_engine, theirs->export_times, theirs->export_output,
                             theirs->export_profile};
    for (size_t i = 0; i < COUNT_OF(written); i++) {
        TRY(written[i] == NULL || check_spares_model(written[i], given->operand));
    }
    model loaded;
    bool done = open_device(given, &loaded) && build_and_measure(given, theirs, &loaded);
    close_model(&loaded);
    if (done) {
        puts("&&&& PASSED snug exec");
    }
    return done;
}
