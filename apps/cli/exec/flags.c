/* Reads trtexec's flags, passes Snug's own on, and names the rest as ignored. */
#include "exec/flags.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "support/memory.h"
#include "support/options.h"
#include "support/table.h"
#include "support/text.h"

#define FIELD(name) offsetof(trtexec_options, name)
#define MOST_STREAMS 256
#define DEFAULT_PERCENTILES "90,95,99"

typedef enum flag_kind {
    SWITCH,
    ALWAYS_SO,
    MODEL,
    TEXT,
    AMOUNT,
    COUNT,
    PERCENTILES,
} flag_kind;

typedef struct trtexec_flag {
    const char *name;
    const char *value; /* as help shows it */
    flag_kind kind;
    size_t offset;
    const char *help; /* NULL for another name of the flag before, or one that changes nothing */
} trtexec_flag;

static const trtexec_flag flags[] = {
    {"onnx", "=FILE", MODEL, 0, "the model"},
    {"loadEngine", "=FILE", MODEL, 0, "a .snug file instead; a TensorRT plan cannot be read"},
    {"saveEngine", "=FILE", TEXT, FIELD(save_engine), "write a .snug file, under any name"},
    {"minShapes", "=SHAPES", TEXT, FIELD(min_shapes), "the profile's smallest shapes"},
    {"optShapes", "=SHAPES", TEXT, FIELD(opt_shapes), "those to tune for"},
    {"maxShapes", "=SHAPES", TEXT, FIELD(max_shapes), "its largest"},
    {"shapes", "=SHAPES", TEXT, FIELD(shapes), "those to run: image:1x3x224x224,'a:0':1x8,in*:4"},
    {"fp16", "", SWITCH, FIELD(fp16), "--precision fp16"},
    {"bf16", "", SWITCH, FIELD(bf16), "--precision bf16"},
    {"int8", "", SWITCH, FIELD(int8),
     "--precision int8; without --calibrate, ranges come from noise"},
    {"fp8", "", SWITCH, FIELD(fp8), "--precision fp8, likewise"},
    {"best", "", SWITCH, FIELD(best), "--precision fp16"},
    {"noTF32", "", SWITCH, FIELD(no_tf32), "--precision fp32"},
    {"skipInference", "", SWITCH, FIELD(skip_inference), "only build"},
    {"buildOnly", "", SWITCH, FIELD(skip_inference), NULL},
    {"loadInputs", "=NAME:FILE,...", TEXT, FIELD(load_inputs),
     "raw binary inputs (default: noise)"},
    {"iterations", "=N", AMOUNT, FIELD(iterations), "fewest runs a stream (default 10)"},
    {"warmUp", "=MS", AMOUNT, FIELD(warm_up_ms), "milliseconds before measuring (default 200)"},
    {"duration", "=S", AMOUNT, FIELD(duration),
     "fewest seconds to measure (default 3); -1 runs until Ctrl-C"},
    {"infStreams", "=N", COUNT, FIELD(streams), "requests side by side (default 1)"},
    {"streams", "=N", COUNT, FIELD(streams), NULL},
    {"avgRuns", "=N", COUNT, FIELD(average_runs), "also print the mean of every N runs"},
    {"percentile", "=P,...", PERCENTILES, 0, "(default " DEFAULT_PERCENTILES ")"},
    {"noDataTransfers", "", SWITCH, FIELD(no_transfers), "leave the copies out"},
    {"useCudaGraph", "", ALWAYS_SO, 0, "replay a CUDA graph, which is the default"},
    {"noCudaGraph", "", SWITCH, FIELD(no_graph), "launch kernels one by one"},
    {"dumpOutput", "", SWITCH, FIELD(dump_output), "print the last run's outputs"},
    {"exportOutput", "=FILE", TEXT, FIELD(export_output), "write them as JSON"},
    {"dumpProfile", "", SWITCH, FIELD(dump_profile), "print each kernel's time"},
    {"exportProfile", "=FILE", TEXT, FIELD(export_profile), "write them as JSON"},
    {"exportTimes", "=FILE", TEXT, FIELD(export_times), "write each run's times as JSON"},
    {"verbose", "", SWITCH, FIELD(dump_graph), "also print the compiled graph"},
    {"dumpLayerInfo", "", SWITCH, FIELD(dump_graph), NULL},
    {"includeDataTransfers", "", ALWAYS_SO, 0, NULL},
    {"separateProfileRun", "", ALWAYS_SO, 0, NULL},
    {"explicitBatch", "", ALWAYS_SO, 0, NULL},
    {"threads", "", ALWAYS_SO, 0, NULL},
};

static const struct {
    const char *names; /* each between spaces */
    const char *reason;
} excuses[] = {
    {" int4 ", "Snug widens weights of 4 bits"},
    {" calib ",
     "TensorRT's calibration cache cannot be read; --calibrate takes a folder of inputs"},
    {" workspace memPoolSize ", "scratch follows the request; --budget caps all device memory"},
    {" timingCacheFile ", "tuning results go to the cache; --cache-dir says where"},
    {" layerPrecisions layerOutputTypes precisionConstraints ", "--fp32-node keeps a node in fp32"},
    {" inputIOFormats outputIOFormats ", "inputs and outputs keep the model's types and layout"},
    {" plugins staticPlugins dynamicPlugins ",
     "TensorRT's plug-ins cannot be loaded; --custom-operators loads Snug's"},
    {" profile useProfile ", "the last shapes make one profile; 'snug build' takes several"},
    {" useSpinWait ", "how a run waits is left to the driver"},
};

typedef struct parser {
    char **next; /* the arguments not yet read, up to a NULL */
    trtexec_options *theirs;
    char **own; /* a command line for `parse_options` */
    int own_count;
} parser;

static void ignore(const char *name, const char *reason) {
    for (size_t i = 0; i < COUNT_OF(excuses); i++) {
        reason = strstr(excuses[i].names, format(" %s ", name)) ? excuses[i].reason : reason;
    }
    show_warning(NULL, as_line(format("ignoring --%s: %s", name, reason)));
}

static bool is_whole_number(const char *text) {
    return text != NULL && *text != '\0' && text[strspn(text, "0123456789")] == '\0';
}

static bool read_whole(const char *text, int64_t least, int64_t most, double *number) {
    return (parse_number(text, (double)least, (double)most, number) && *number == floor(*number)) ||
           reject("expected a whole number from %lld to %lld, not '%s'", (long long)least,
                  (long long)most, text);
}

static bool read_percentiles(const char *text, trtexec_options *theirs) {
    theirs->percentiles = keep(allocate(strlen(text) + 1, sizeof(double)));
    theirs->percentile_count = 0;
    for (char *rest = format("%s", text); rest != NULL; theirs->percentile_count++) {
        TRY(parse_number(strsep(&rest, ","), 0, 100,
                         &theirs->percentiles[theirs->percentile_count]));
    }
    return true;
}

static bool read_flag(parser *self, const trtexec_flag *rule, const char *value) {
    void *field = (char *)self->theirs + rule->offset;
    if (rule->kind == SWITCH || rule->kind == ALWAYS_SO) {
        if (rule->kind == SWITCH) {
            *(bool *)field = true;
        }
        return value == NULL || misuse("expected no value");
    }
    if (value == NULL && *self->next != NULL && strncmp(*self->next, "--", 2) != 0) {
        value = *self->next++;
    }
    TRY((value != NULL && *value != '\0') || misuse("expected a value"));
    switch (rule->kind) {
    case MODEL:
        self->own[self->own_count++] = format("%s%s", *value == '-' ? "./" : "", value);
        return true;
    case AMOUNT:
        if (rule->offset == FIELD(duration) && strtod(value, NULL) == UNTIL_INTERRUPTED) {
            return parse_number(value, UNTIL_INTERRUPTED, INT32_MAX, field);
        }
        return rule->offset == FIELD(iterations) ? read_whole(value, 0, INT32_MAX, field)
                                                 : parse_number(value, 0, INT32_MAX, field);
    case COUNT:
        return read_whole(value, 1, rule->offset == FIELD(streams) ? MOST_STREAMS : INT32_MAX,
                          field);
    case PERCENTILES:
        return read_percentiles(value, self->theirs);
    default:
        *(const char **)field = value;
        return true;
    }
}

static void pass_on(parser *self, const char *name, const char *value, bool takes_value) {
    value = value == NULL && takes_value && *self->next != NULL ? *self->next++ : value;
    const char *gpu = strcmp(name, "device") == 0 && is_whole_number(value) ? "cuda:" : "";
    self->own[self->own_count++] =
        value != NULL ? format("--%s=%s%s", name, gpu, value) : format("--%s", name);
}

static bool read_word(parser *self, char *word) {
    if (strncmp(word, "--", 2) != 0) {
        self->own[self->own_count++] = word;
        return true;
    }
    char *value = format("%s", word + 2);
    const char *name = strsep(&value, "=");
    /* trtexec's --threads takes no number, and Snug's does. */
    bool is_ours = strcmp(name, "threads") == 0 && (value != NULL || is_whole_number(*self->next));
    for (size_t i = 0; i < COUNT_OF(flags) && !is_ours; i++) {
        if (strcmp(name, flags[i].name) == 0) {
            return read_flag(self, &flags[i], value) ||
                   misuse("--%s: %s", name, latest_problem()->cause);
        }
    }
    bool takes_value;
    if (has_flag(FOR_EXEC, name, &takes_value)) {
        pass_on(self, name, value, takes_value);
    } else {
        ignore(name, "snug exec has no such flag");
    }
    return true;
}

/* TensorRT chooses among all the precisions that are allowed. Snug takes one. */
static bool choose_precision(const trtexec_options *theirs, snug_precision *precision) {
    bool half = theirs->fp16 || theirs->best;
    bool bytes = theirs->int8 || theirs->fp8;
    if (!bytes && !half && !theirs->bf16 && !theirs->no_tf32) {
        return true;
    }
    TRY(*precision == SNUG_PRECISION_DEFAULT ||
        misuse("give --precision or trtexec's flags for it, not both"));
    *precision = theirs->bf16 ? SNUG_PRECISION_BF16 : SNUG_PRECISION_FP32;
    *precision = half ? SNUG_PRECISION_FP16 : *precision;
    *precision = theirs->fp8 ? SNUG_PRECISION_FP8 : *precision;
    *precision = theirs->int8 ? SNUG_PRECISION_INT8 : *precision;
    const char *reason = format("the precision is %s", snug_precision_name(*precision));
    if (theirs->int8 && theirs->fp8) {
        ignore("fp8", reason);
    }
    if ((half || bytes) && theirs->bf16) {
        ignore("bf16", reason);
    }
    if (theirs->no_tf32 && *precision != SNUG_PRECISION_FP32) {
        ignore("noTF32", reason);
    }
    return true;
}

bool parse_trtexec(int count, char **arguments, options *given, trtexec_options *theirs) {
    *theirs = (trtexec_options){.iterations = 10, .warm_up_ms = 200, .duration = 3, .streams = 1};
    TRY(read_percentiles(DEFAULT_PERCENTILES, theirs));
    parser self = {arguments + 1, theirs, keep(allocate((size_t)count + 1, sizeof(char *))), 1};
    self.own[0] = arguments[0];
    while (*self.next != NULL) {
        TRY(read_word(&self, *self.next++));
    }
    TRY(parse_options(FOR_EXEC, self.own_count, self.own, given));
    given->engine.no_replay = theirs->no_graph;
    given->runtime.lanes = theirs->streams > 1 ? (int32_t)theirs->streams : 0;
    return choose_precision(theirs, &given->engine.precision);
}

void print_trtexec_flags(void) {
    table rows = {.alignments = "ll"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (flags[i].help != NULL) {
            add_row(&rows, format("  --%s%s", flags[i].name, flags[i].value), flags[i].help);
        }
    }
    add_row(&rows, "  --device=N", "--device cuda:N");
    print_table(&rows);
    puts("\nAny other flag is ignored with a warning, apart from Snug's own:\n");
}
