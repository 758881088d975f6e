/* One table of flags drives both parsing and help. */
#include "options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "shapes.h"
#include "support/memory.h"
#include "support/options.h"
#include "support/table.h"
#include "support/text.h"

#define DEFAULT_WARMUP 5

#define FOR_MODELS (FOR_RUN | FOR_BUILD | FOR_INSPECT | FOR_BENCH | FOR_CHECK)
#define FOR_ENGINES (FOR_MODELS | FOR_SERVE | FOR_EXEC)
#define FOR_ALL (FOR_ENGINES | FOR_CACHE)
#define FOR_FILES (FOR_RUN | FOR_BENCH | FOR_CHECK)
#define FOR_PICTURES (FOR_FILES | FOR_BUILD | FOR_EXEC)
#define FIELD(name) offsetof(options, name)
#define QUOTE(word) #word
#define TEXT_OF(macro) QUOTE(macro)
#define MAX_THREADS 4096

/* What getopt_long returns for an operand, and for the first flag of the table. */
#define OPERAND 1
#define FIRST_FLAG 256

typedef struct flag {
    const char *name;
    const char *value; /* as help shows it; NULL if the flag takes none */
    unsigned commands;
    bool (*read)(const struct flag *rule, const char *text, void *field);
    size_t offset;
    const char *help;
} flag;

static bool read_switch(const flag *rule, const char *text, void *field) {
    (void)rule;
    (void)text;
    *(bool *)field = true;
    return true;
}

static bool read_text(const flag *rule, const char *text, void *field) {
    *(const char **)field = text;
    return *text != '\0' || refuse_value(text, rule->value);
}

static bool read_item(const flag *rule, const char *text, void *field) {
    text_list *list = field;
    return read_text(rule, text, &list->items[list->count++]);
}

static bool read_choice(const flag *rule, const char *text, void *field) {
    return parse_choice(text, rule->value, field);
}

static bool read_count(const flag *rule, const char *text, void *field) {
    (void)rule;
    return parse_count(text, 1, field);
}

static bool read_count_or_zero(const flag *rule, const char *text, void *field) {
    (void)rule;
    return parse_count(text, 0, field);
}

static bool read_threads(const flag *rule, const char *text, void *field) {
    (void)rule;
    int64_t count;
    TRY(parse_integer(text, 0, MAX_THREADS, &count));
    *(int32_t *)field = (int32_t)count;
    return true;
}

static bool read_port(const flag *rule, const char *text, void *field) {
    bool is_number = text[strspn(text, "0123456789")] == '\0';
    return read_text(rule, text, field) && ((is_number && strtoul(text, NULL, 10) <= UINT16_MAX) ||
                                            refuse_value(text, "a port from 0 to 65535"));
}

static bool read_positive(const flag *rule, const char *text, void *field) {
    (void)rule;
    return parse_positive(text, field);
}

static bool read_picture_option(const flag *rule, const char *text, void *field) {
    return set_picture_option(field, rule->name, text);
}

static bool read_size(const flag *rule, const char *text, void *field) {
    (void)rule;
    TRY(accepted(snug_parse_size(text, field)));
    return *(uint64_t *)field > 0 || refuse_value(text, "a size above zero");
}

static bool read_engine_option(const flag *rule, const char *text, void *field) {
    return set_engine_option(field, rule->name, text);
}

static const flag flags[] = {
    {"input", "NAME=FILE", FOR_FILES, read_item, FIELD(inputs),
     "a .npy, .pb, JPEG, PNG or WebP file; FILE alone if there is one input"},
    {"output-dir", "DIR", FOR_RUN, read_text, FIELD(output_dir),
     "write each output to DIR/<output>.npy"},
    {"labels", "FILE", FOR_RUN, read_text, FIELD(labels),
     "print the top classes; FILE has one label a line"},
    {"top", "N", FOR_RUN, read_count, FIELD(top), "how many classes to print (default 5)"},
    {"repeat", "N", FOR_RUN, read_count, FIELD(runs),
     "then tune, run N more times and print the median"},
    {"output", "ENGINE.snug", FOR_BUILD, read_text, FIELD(output), "the engine file to write"},
    {"shape", "NAME=1x3x224x224", FOR_INSPECT | FOR_BENCH | FOR_CHECK, read_item, FIELD(shapes),
     "an input's shape; naming it again starts another request"},
    {"profile", "NAME=MIN:OPT:MAX", FOR_MODELS, read_item, FIELD(profiles),
     "a profile; put commas between its inputs"},
    {"svg", "FILE", FOR_INSPECT, read_text, FIELD(svg),
     "draw the first request's memory plan, within --budget"},
    {"graph", NULL, FOR_INSPECT, read_switch, FIELD(graph), "also print the compiled graph"},
    {"seconds", "S", FOR_BENCH, read_positive, FIELD(seconds), "how long to measure (default 2)"},
    {"runs", "N", FOR_BENCH, read_count, FIELD(runs), "measure exactly N runs instead"},
    {"warmup", "N", FOR_BENCH, read_count_or_zero, FIELD(warmup),
     "runs before measuring (default 5)"},
    {"host-tensors", NULL, FOR_BENCH, read_switch, FIELD(host_tensors),
     "keep inputs and outputs on the host, so that copies count"},
    {"kernels", NULL, FOR_BENCH, read_switch, FIELD(kernels), "also time each kernel"},
    {"tolerance", "X", FOR_CHECK, read_positive, FIELD(tolerance),
     "relative L2 error (default: tf32 0.005, fp16 0.015, bf16 0.1, 8 bits 0.2)"},
    {"window", "SIZE", FOR_CHECK, read_size, FIELD(window),
     "how much of the inner values to compare at once (default 256MiB)"},
    {"json", NULL, FOR_INSPECT | FOR_BENCH | FOR_CHECK | FOR_CACHE, read_switch, FIELD(json),
     "print JSON"},

    {"host", "HOST", FOR_SERVE, read_text, FIELD(server.host),
     "where to listen (default 127.0.0.1)"},
    {"port", "N", FOR_SERVE, read_port, FIELD(server.port), "(default 8000; 0 picks a free one)"},
    {"grpc-port", "N", FOR_SERVE, read_port, FIELD(server.grpc_port),
     "serve gRPC here (default 8001 beside port 8000, else none)"},
    {"grpc-address", "HOST", FOR_SERVE, read_text, FIELD(server.grpc_host), "(default: as --host)"},
    {"no-grpc", NULL, FOR_SERVE, read_switch, FIELD(server.refuses_grpc), "serve HTTP alone"},
    {"metrics-port", "N", FOR_SERVE, read_port, FIELD(server.metrics_port),
     "also serve /metrics on this port"},
    {"token-file", "FILE", FOR_SERVE, read_text, FIELD(server.token_file),
     "require this bearer token (default: $SNUG_TOKEN, else none)"},
    {"allow-load", NULL, FOR_SERVE, read_switch, FIELD(server.allow_load),
     "let clients load and unload models"},
    {"allow-client-shm", NULL, FOR_SERVE, read_switch, FIELD(server.allows_shared_memory),
     "let clients pass tensors in system or CUDA shared memory"},
    {"load-model", "NAME", FOR_SERVE, read_item, FIELD(first_models),
     "load only these at the start; may be repeated; * is all"},
    {"model-control-mode", "none|explicit|poll", FOR_SERVE, read_choice, FIELD(control_mode),
     "explicit is --allow-load, with only the named models loaded"},
    {"repository-poll-secs", "S", FOR_SERVE, read_positive, FIELD(server.poll_interval),
     "how often poll looks for changed models (default 15)"},
    {"max-batch", "N", FOR_SERVE, read_count, FIELD(server.max_batch),
     "most rows to merge where no config says (default 32)"},
    {"max-queue", "N", FOR_SERVE, read_count, FIELD(server.max_queue),
     "most requests waiting for one model (default 256)"},
    {"max-body", "SIZE", FOR_SERVE, read_size, FIELD(server.max_body),
     "cap on a request, also once decompressed (default 64MiB)"},
    {"max-connections", "N", FOR_SERVE, read_count, FIELD(server.max_connections),
     "(default 1024)"},
    {"host-memory", "SIZE", FOR_SERVE, read_size, FIELD(server.host_memory),
     "cap on all requests and answers in flight (default 4GiB)"},
    {"queue-timeout", "S", FOR_SERVE, read_positive, FIELD(server.queue_timeout),
     "longest wait in a queue (default 60)"},
    {"client-timeout", "S", FOR_SERVE, read_positive, FIELD(server.client_timeout),
     "longest wait for an idle or slow client (default 30)"},
    {"drain-timeout", "S", FOR_SERVE, read_positive, FIELD(server.drain_timeout),
     "longest wait for requests after SIGTERM (default 30)"},
    {"lanes", "N", FOR_SERVE, read_count, FIELD(runtime.lanes),
     "runs at once on a device (default 8; 2 on all of a CPU's threads)"},
    {"model-repository", "DIR", FOR_SERVE, read_text, FIELD(server.repository),
     "Triton's name for REPOSITORY"},
    {"http-address", "HOST", FOR_SERVE, read_text, FIELD(server.host), "Triton's name for --host"},
    {"http-port", "N", FOR_SERVE, read_port, FIELD(server.port), "Triton's name for --port"},
    {"device", "NAME[,NAME]...|all", FOR_SERVE, read_text, FIELD(runtime.device),
     "auto (default), cpu or cuda[:N]; all is every GPU"},

    {"size", "HEIGHTxWIDTH", FOR_PICTURES, read_picture_option, FIELD(picture),
     "resize pictures (default: the model's size, else their own)"},
    {"fit", PICTURE_FITS, FOR_PICTURES, read_picture_option, FIELD(picture),
     "the last two keep the proportions (default stretch)"},
    {"pad", "A[,B,C]", FOR_PICTURES, read_picture_option, FIELD(picture),
     "the colour around a letterbox (default 114)"},
    {"filter", PICTURE_FILTERS, FOR_PICTURES, read_picture_option, FIELD(picture),
     "both are antialiased (default bilinear)"},
    {"layout", PICTURE_LAYOUTS, FOR_PICTURES, read_picture_option, FIELD(picture),
     "(default: from the input's shape, else nchw)"},
    {"channels", PICTURE_CHANNEL_ORDERS, FOR_PICTURES, read_picture_option, FIELD(picture),
     "(default: grey for one channel, else rgb)"},
    {"scale", "X", FOR_PICTURES, read_picture_option, FIELD(picture),
     "multiplies pixels of 0 to 255 (default 1/255; 1 for integers)"},
    {"mean", "A[,B,C]", FOR_PICTURES, read_picture_option, FIELD(picture),
     "is then subtracted (default 0)"},
    {"std", "A[,B,C]", FOR_PICTURES, read_picture_option, FIELD(picture),
     "then divides (default 1)"},

    {"device", "auto|cpu|cuda[:N]", FOR_MODELS | FOR_EXEC, read_text, FIELD(runtime.device),
     "(default auto: the GPU if there is one)"},
    {"precision", "NAME", FOR_ENGINES, read_engine_option, FIELD(engine),
     "fp32, tf32, fp16, bf16, int8 or fp8 (default fp32; tf32 on a GPU)"},
    {"calibrate", "FOLDER", FOR_PICTURES, read_text, FIELD(calibrate),
     "typical pictures or arrays, to quantise a float model to int8 or fp8"},
    {"calibration-tolerance", "X", FOR_PICTURES, read_positive, FIELD(calibration_tolerance),
     "beyond this error, the worst layers stay in floating point (default 0.05, fp8 0.1)"},
    {"threads", "N", FOR_ENGINES, read_threads, FIELD(runtime.threads),
     "CPU threads (default: all)"},
    {"budget", "SIZE", FOR_ENGINES, read_size, FIELD(runtime.budget),
     "cap on device memory, such as 4GiB"},
    {"fp32-node", "NAME", FOR_MODELS | FOR_EXEC, read_item, FIELD(fp32_nodes),
     "keep this node in fp32 under fp16 and bf16; may be repeated"},
    {"custom-operators", "LIBRARY", FOR_ENGINES, read_item, FIELD(operator_libraries),
     "load a shared library of operators; may be repeated"},
    {"loop-limit", "N", FOR_ENGINES, read_count, FIELD(loop_limit),
     "most Loop and Scan iterations a request (default " TEXT_OF(SNUG_DEFAULT_LOOP_LIMIT) ")"},
    {"cache-dir", "DIR", FOR_ALL, read_text, FIELD(runtime.cache_dir),
     "(default: $SNUG_CACHE_DIR, else ~/.cache/snug)"},
    {"cache-limit", "SIZE", FOR_ENGINES, read_size, FIELD(runtime.cache_limit),
     "cap on the cache (default 16GiB)"},
    {"cache-limit", "SIZE", FOR_CACHE, read_size, FIELD(runtime.cache_limit),
     "how much of the latest used to keep in pruning (default: nothing)"},
    {"no-cache", NULL, FOR_ENGINES, read_switch, FIELD(runtime.no_cache), "keep nothing on disk"},
    {"deterministic", NULL, FOR_ENGINES, read_switch, FIELD(engine.deterministic),
     "equal inputs give the same bits in every run"},
    {"independent-rows", NULL, FOR_ENGINES, read_switch, FIELD(engine.independent_rows),
     "vouch that the rows of a batch do not affect each other"},
    {"no-tuning", NULL, FOR_ENGINES, read_switch, FIELD(engine.no_tuning),
     "keep the first choice of kernels"},
    {"no-replay", NULL, FOR_FILES, read_switch, FIELD(engine.no_replay),
     "launch kernels one by one, not as a CUDA graph"},
    {"no-fusion", NULL, FOR_ENGINES, read_switch, FIELD(engine.no_fusion),
     "run the graph as written"},
    {"help", NULL, FOR_ALL, read_switch, FIELD(help), "print this"},
};

/* A script may pass one set of runtime flags to every command, so the cache's takes them too. */
static bool takes(command_bit command, const flag *rule) {
    bool is_shared =
        rule->offset == FIELD(runtime.device) || strcmp(rule->name, "precision") == 0 ||
        rule->offset == FIELD(runtime.threads) || rule->offset == FIELD(runtime.budget);
    return (is_shared && command == FOR_CACHE) || (rule->commands & command) != 0;
}

static struct option *list_flags(command_bit command) {
    struct option *list = keep(allocate(COUNT_OF(flags) + 1, sizeof *list));
    struct option *next = list;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (takes(command, &flags[i])) {
            *next++ = (struct option){.name = flags[i].name,
                                      .has_arg = flags[i].value != NULL,
                                      .val = FIRST_FLAG + (int)i};
        }
    }
    return list;
}

bool has_flag(command_bit command, const char *name, bool *takes_value) {
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (takes(command, &flags[i]) && strcmp(name, flags[i].name) == 0) {
            *takes_value = flags[i].value != NULL;
            return true;
        }
    }
    return false;
}

static bool read_operand(command_bit command, const char *text, options *given) {
    TRY(given->operand == NULL || misuse("expected one %s, but got '%s' and '%s'",
                                         command == FOR_CACHE   ? "action"
                                         : command == FOR_SERVE ? "repository"
                                                                : "model",
                                         given->operand, text));
    given->operand = text;
    return true;
}

/* Those who come from trtexec type a precision as a flag of its own. */
static bool refuse_option(command_bit command, const char *word) {
    bool is_precision =
        command != FOR_CACHE && (strcmp(word, "--fp16") == 0 || strcmp(word, "--bf16") == 0 ||
                                 strcmp(word, "--int8") == 0 || strcmp(word, "--fp8") == 0);
    return misuse("unknown option '%s'%s", word,
                  is_precision ? format(": use --precision %s", word + 2) : "");
}

/* Acts on one result of getopt_long. */
static bool read_argument(command_bit command, int code, char **arguments, options *given) {
    switch (code) {
    case OPERAND:
        return read_operand(command, optarg, given);
    case 'h':
        given->help = true;
        return true;
    case 'o':
        given->output = optarg;
        return *optarg != '\0' || misuse("-o needs a value");
    case ':':
        return misuse("%s needs a value", arguments[optind - 1]);
    case '?':
        if (optopt >= FIRST_FLAG) {
            return misuse("--%s takes no value", flags[optopt - FIRST_FLAG].name);
        }
        return refuse_option(command, optopt != 0 ? format("-%c", optopt) : arguments[optind - 1]);
    default: {
        const flag *rule = &flags[code - FIRST_FLAG];
        return rule->read(rule, optarg, (char *)given + rule->offset) ||
               misuse("--%s: %s", rule->name, latest_problem()->cause);
    }
    }
}

static text_list empty_list(int capacity) {
    return (text_list){.items = keep(allocate((size_t)capacity, sizeof(const char *)))};
}

bool parse_options(command_bit command, int count, char **arguments, options *given) {
    /* The program owns its process, so nothing else needs the context's stack. */
    *given = (options){.runtime = {.size = sizeof(snug_runtime_options), .shrink_context = true},
                       .warmup = DEFAULT_WARMUP,
                       .engine = SNUG_INIT(snug_engine_options),
                       .inputs = empty_list(count),
                       .shapes = empty_list(count),
                       .profiles = empty_list(count),
                       .first_models = empty_list(count),
                       .fp32_nodes = empty_list(count),
                       .operator_libraries = empty_list(count)};
    const struct option *list = list_flags(command);
    const char *letters = command == FOR_BUILD ? "-:ho:" : "-:h";
    for (int code; (code = getopt_long(count, arguments, letters, list, NULL)) != -1;) {
        TRY(read_argument(command, code, arguments, given));
    }
    for (; optind < count; optind++) {
        TRY(read_operand(command, arguments[optind], given));
    }
    return given->help || given->operand != NULL || command == FOR_SERVE ||
           misuse("expected %s",
                  command == FOR_CACHE ? "list or prune" : "a model: an .onnx or .snug file");
}

void print_flags(command_bit command) {
    table rows = {.alignments = "ll"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const flag *rule = &flags[i];
        if ((rule->commands & command) != 0) {
            add_row(&rows,
                    format("  %s--%s %s", rule->offset == FIELD(output) ? "-o, " : "", rule->name,
                           rule->value != NULL ? rule->value : ""),
                    rule->help);
        }
    }
    print_table(&rows);
}
