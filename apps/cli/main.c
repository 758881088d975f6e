/* Picks the command, checks what it can before the model loads, and reports a failure. */
#include <errno.h>
#include <string.h>

#include "commands.h"
#include "exec/flags.h"
#include "progress.h"
#include "report.h"
#include "shapes.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/table.h"
#include "support/text.h"
#include "triton_flags.h"

typedef struct command {
    const char *name;
    command_bit bit;
    bool (*execute)(const model *loaded, const options *given); /* NULL if it loads its own */
    const char *usage;
    const char *purpose;
} command;

static const command commands[] = {
    {"run", FOR_RUN, run_command, "MODEL --input NAME=FILE... [--output-dir DIR]",
     "Runs a model on arrays or pictures."},
    {"build", FOR_BUILD, build_command, "MODEL -o ENGINE.snug [--profile NAME=MIN:OPT:MAX]...",
     "Compiles a model into an engine file."},
    {"inspect", FOR_INSPECT, inspect_command, "MODEL [--shape NAME=1x3x224x224]... [--json]",
     "Shows a model's inputs, outputs and need for memory."},
    {"bench", FOR_BENCH, bench_command, "MODEL [--shape NAME=1x3x224x224]... [--json]",
     "Measures latency, throughput and memory."},
    {"check", FOR_CHECK, NULL, "MODEL [--precision fp16] [--input NAME=FILE]... [--json]",
     "Says whether a model is supported, and where a precision parts from fp32."},
    {"exec", FOR_EXEC, NULL,
     "--onnx=MODEL|--loadEngine=ENGINE.snug [--fp16] [--shapes=NAME:1x3]...",
     "Builds and measures, with trtexec's flags."},
    {"serve", FOR_SERVE, NULL, "REPOSITORY [--host HOST] [--port N]",
     "Serves a folder of models over HTTP and gRPC, to Triton's clients."},
    {"cache", FOR_CACHE, NULL, "list|prune [--cache-dir DIR] [--json]",
     "Shows or empties the cache of compiled engines."},
};

static void print_overview(void) {
    puts("Usage: snug COMMAND [MODEL] [OPTION]...\n\n"
         "Runs ONNX models on an NVIDIA GPU or the CPU. MODEL is an .onnx or a .snug file.\n");
    table rows = {.alignments = "ll"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        add_row(&rows, format("  %s", commands[i].name), commands[i].purpose);
    }
    print_table(&rows);
    puts("\n'snug COMMAND --help' lists a command's options; 'snug --version' gives the version.\n"
         "The exit status is 0 for success, 1 for a failure and 2 for wrong usage.");
}

static bool check_usage(const command *chosen, const options *given) {
    TRY(chosen->bit != FOR_BUILD || given->output != NULL ||
        misuse("expected -o and the engine file to write"));
    TRY(given->top == 0 || given->labels != NULL || misuse("--top needs --labels"));
    TRY(given->calibrate != NULL || given->calibration_tolerance == 0 ||
        misuse("--calibration-tolerance needs --calibrate"));
    TRY(given->calibrate != NULL || !given->picture.is_given ||
        (chosen->bit != FOR_BUILD && chosen->bit != FOR_EXEC) ||
        misuse("--size, --mean and the like apply to the pictures of --calibrate"));
    TRY(given->runs == 0 || given->seconds == 0 || misuse("give --runs or --seconds, not both"));
    TRY(given->output == NULL || check_spares_model(given->output, given->operand));
    TRY(given->svg == NULL || check_spares_model(given->svg, given->operand));
    for (size_t i = 0; i < given->shapes.count; i++) {
        snug_named_shape *shapes;
        size_t count;
        TRY(parse_shapes(given->shapes.items[i], &shapes, &count));
    }
    return true;
}

static bool execute(const command *chosen, int count, char **arguments) {
    options given;
    trtexec_options theirs;
    TRY(chosen->bit != FOR_SERVE || translate_triton_flags(&count, arguments));
    TRY(chosen->bit == FOR_EXEC ? parse_trtexec(count, arguments, &given, &theirs)
                                : parse_options(chosen->bit, count, arguments, &given));
    if (given.help) {
        printf("Usage: snug %s %s\n\n%s\n\n", chosen->name, chosen->usage, chosen->purpose);
        if (chosen->bit == FOR_EXEC) {
            print_trtexec_flags();
        }
        print_flags(chosen->bit);
        return true;
    }
    if (chosen->bit == FOR_CACHE) {
        return cache_command(&given);
    }
    for (size_t i = 0; i < given.operator_libraries.count; i++) {
        TRY(accepted(snug_operators_load(given.operator_libraries.items[i])));
    }
    if (chosen->bit == FOR_SERVE) {
        return serve_command(&given);
    }
    TRY(check_usage(chosen, &given));
    if (chosen->bit == FOR_CHECK) {
        return check_command(&given);
    }
    if (chosen->bit == FOR_EXEC) {
        return exec_command(&given, &theirs);
    }
    model loaded;
    bool done = open_model(&given, &loaded) && chosen->execute(&loaded, &given);
    close_model(&loaded);
    return done;
}

static const command *find_command(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            return &commands[i];
        }
    }
    return NULL;
}

static bool answer_without_command(const char *word) {
    if (strcmp(word, "--version") == 0) {
        printf("snug %s\n", snug_version());
        return true;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_overview();
        return true;
    }
    if (strstr(word, "--onnx") == word || strstr(word, "--loadEngine") == word) {
        return misuse("trtexec's flags need a command before them: snug exec %s", word);
    }
    const char *names = commands[0].name;
    for (size_t i = 1; i < COUNT_OF(commands); i++) {
        names =
            format("%s%s%s", names, i + 1 < COUNT_OF(commands) ? ", " : " or ", commands[i].name);
    }
    return *word == '\0' ? misuse("expected a command: %s", names)
                         : misuse("unknown command '%s': expected %s", word, names);
}

static bool finish_output(void) {
    return (fflush(stdout) == 0 && ferror(stdout) == 0) ||
           fail("cannot write to standard output: %s", strerror(errno));
}

static void print_failure(const command *chosen) {
    const char *hint =
        chosen != NULL ? format(" (see 'snug %s --help')", chosen->name) : " (see 'snug --help')";
    fprintf(stderr, "snug: %s%s\n", as_line(latest_problem()->cause),
            failure_status() == STATUS_MISUSE ? hint : "");
}

int main(int count, char **arguments) {
    set_up_json();
    const char *word = count > 1 ? arguments[1] : "";
    const command *chosen = find_command(word);
    bool done =
        chosen != NULL ? execute(chosen, count - 1, arguments + 1) : answer_without_command(word);
    done = done && finish_output();
    if (!done) {
        fflush(stdout);
        print_failure(chosen);
    }
    free_kept();
    pass_on_interrupt();
    return done ? STATUS_SUCCESS : (int)failure_status();
}
