/* snug check: whether a model is supported, and whether a precision gives fp32's answers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bindings.h"
#include "calibration.h"
#include "check/search.h"
#include "commands.h"
#include "inputs.h"
#include "report.h"
#include "support/memory.h"
#include "support/text.h"

#define DEFAULT_WINDOW ((uint64_t)256 << 20)
#define MOST_NODES_NAMED 10
#define REFERENCE_KERNEL "elements"
#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:"

static const double tolerances[] = {
    [SNUG_PRECISION_FP32] = 1e-4, [SNUG_PRECISION_TF32] = 5e-3, [SNUG_PRECISION_FP16] = 1.5e-2,
    [SNUG_PRECISION_BF16] = 1e-1, [SNUG_PRECISION_INT8] = 2e-1, [SNUG_PRECISION_FP8] = 2e-1};

static void print_report(const options *given, table *rows, json_t *document) {
    if (given->json) {
        free(rows->cells);
        print_json(document);
    } else {
        json_decref(document);
        print_table(rows);
    }
}

/* Reports the failure just recorded, or the survey's missing operators, and is false. */
static bool report_unsupported(const options *given, const snug_survey *survey) {
    const char *names = NULL;
    json_t *missing = json_array();
    table rows = {.alignments = "ll"};
    add_row(&rows, "model", given->operand);
    add_row(&rows, "supported", "no");
    for (size_t i = 0; survey != NULL && i < survey->missing_count; i++) {
        const snug_missing_operator *op = &survey->missing[i];
        names = i > 0 ? format("%s, %s", names, op->name) : op->name;
        add_row(
            &rows, "missing",
            format("%s, in %zu node%s", op->name, op->node_count, op->node_count == 1 ? "" : "s"));
        json_array_append_new(missing, json_pack("{so sI}", "name", text_json(op->name), "nodes",
                                                 (json_int_t)op->node_count));
    }
    if (names != NULL) {
        add_row(&rows, "hint",
                "export the model without them, or use Snug as ONNX Runtime's provider, which "
                "leaves them to ONNX Runtime");
        record_problem(PROBLEM_INVALID, "%s: unsupported operators: %s", given->operand, names);
    }
    print_report(given, &rows,
                 json_pack("{so sb so so}", "model", text_json(given->operand), "supported", false,
                           "reason", text_json(latest_problem()->cause), "unsupported_operators",
                           missing));
    return false;
}

static const char *shell_word(const char *text) {
    if (text[strspn(text, SHELL_SAFE)] == '\0') {
        return text;
    }
    const char *word = "";
    for (char *rest = format("%s", text); rest != NULL;) {
        const char *part = strsep(&rest, "'");
        word = format("%s'%s'%s", word, part, rest != NULL ? "\\'" : "");
    }
    return word;
}

static const char *hint_text(const findings *found, snug_precision precision) {
    const char *flags = "";
    for (size_t i = 0; i < found->pins.count; i++) {
        flags = format("%s --fp32-node %s", flags, shell_word(found->pins.items[i]));
    }
    if (found->pins.count > 0) {
        return format("the outputs agree with%s", flags);
    }
    if (found->first == NULL) {
        return "no inner value shows the cause, so it may lie in a fused kernel: try --no-fusion";
    }
    if (found->at_first.found == PARTS_BY_CHOICE) {
        return "all before it agrees; this node ranks or selects, which small errors can tip, so "
               "judge the model by its own measure on real inputs";
    }
    return format(
        "--fp32-node %s is not enough, nor are the next few nodes that part: try --precision %s",
        shell_word(found->first->node), precision == SNUG_PRECISION_TF32 ? "fp32" : "tf32");
}

static json_t *difference_json(const char *name, const difference *found) {
    return json_pack("{so ss so sf sI sI so so}", "name", text_json(name), "verdict",
                     verdict_name(found->found), "error",
                     isfinite(found->error) ? json_real(found->error) : json_null(), "largest",
                     found->largest, "overflows", (json_int_t)found->overflows, "fp32_overflows",
                     (json_int_t)found->fp32_overflows, "shape", shape_json(&found->shape),
                     "fp32_shape", shape_json(&found->fp32_shape));
}

static json_t *first_json(const findings *found) {
    if (found->first == NULL) {
        return json_null();
    }
    json_t *first = difference_json(found->first->name, &found->at_first);
    json_object_set_new(first, "node", text_json(found->first->node));
    json_object_set_new(first, "op", text_json(found->first->op));
    return first;
}

static json_t *describe_findings(const trial *setting, const findings *found, table *rows) {
    const model *loaded = setting->loaded;
    bool agrees = found->worst == AGREES;
    json_t *outputs = json_array();
    json_t *pins = json_array();
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        const char *name = loaded->outputs[i].name;
        add_row(rows, "output", format("%s: %s", name, difference_text(&found->outputs[i])));
        json_array_append_new(outputs, difference_json(name, &found->outputs[i]));
    }
    add_row(rows, "verdict",
            format("%s %s fp32, at a tolerance of %g", snug_precision_name(loaded->info.precision),
                   agrees ? "agrees with" : "parts from", setting->tolerance));
    if (found->first != NULL) {
        add_row(rows, "first node",
                format("%s (%s): %s", found->first->node, found->first->op,
                       difference_text(&found->at_first)));
    }
    const char *hint = agrees ? NULL : hint_text(found, loaded->info.precision);
    if (hint != NULL) {
        add_row(rows, "hint", hint);
    }
    for (size_t i = 0; i < found->pins.count; i++) {
        json_array_append_new(pins, text_json(found->pins.items[i]));
    }
    return json_pack("{sb sf so so so so sI}", "agrees", agrees, "tolerance", setting->tolerance,
                     "outputs", outputs, "first", first_json(found), "fp32_nodes", pins, "hint",
                     hint != NULL ? text_json(hint) : json_null(), "builds",
                     (json_int_t)found->builds);
}

/* Names the nodes that ran on their operators' reference kernels, which are far slower. */
static json_t *describe_reference_kernels(const trial *setting, table *rows) {
    json_t *nodes = json_array();
    for (size_t i = 0; i < setting->kernel_count; i++) {
        const snug_kernel_time *step = &setting->kernels[i];
        if (json_array_size(nodes) < MOST_NODES_NAMED) {
            add_row(rows, "slow",
                    format("%s (%s) runs on a reference kernel", step->node, step->op));
        }
        json_array_append_new(
            nodes, json_pack("{so so}", "node", text_json(step->node), "op", text_json(step->op)));
    }
    if (setting->kernel_count > MOST_NODES_NAMED) {
        add_row(
            rows, "slow",
            format("so do %zu more, which --json lists", setting->kernel_count - MOST_NODES_NAMED));
    }
    return nodes;
}

/* Without `found`, `excuse` says why nothing was compared. */
static bool report_supported(const options *given, const trial *setting, const findings *found,
                             const char *excuse) {
    const model *loaded = setting->loaded;
    table rows = begin_summary(loaded);
    json_t *document = begin_json(loaded);
    add_row(&rows, "supported", "yes");
    add_row(&rows, "request", request_text(loaded, setting->asked));
    json_object_set_new(document, "reference_kernels", describe_reference_kernels(setting, &rows));
    if (found == NULL) {
        add_row(&rows, "verdict", format("not compared: %s", excuse));
    }
    json_object_update_new(
        document, json_pack("{sb s[] so so so}", "supported", true, "unsupported_operators",
                            "inputs", request_json(loaded, setting->asked), "comparison",
                            found != NULL ? describe_findings(setting, found, &rows) : json_null(),
                            "reason", found != NULL ? json_null() : text_json(excuse)));
    print_report(given, &rows, document);
    if (found == NULL || found->worst == AGREES) {
        return true;
    }
    return fail("%s parts from fp32%s", snug_precision_name(loaded->info.precision),
                found->first != NULL ? format(" at node '%s'", found->first->node) : "");
}

/* Keeps the steps on a reference kernel, each node once however often a loop has run it. A layer
 * that no library takes has that name among its launches. */
static void keep_reference_kernels(trial *setting, const snug_kernel_time *steps, size_t count) {
    json_t *seen = json_object();
    setting->kernels = keep(allocate(count, sizeof *setting->kernels));
    for (const snug_kernel_time *step = steps; step < steps + count; step++) {
        const char *key = as_unicode(format("%s %s", step->op, step->node));
        size_t name = strcspn(step->kernel, " ");
        if (memmem(step->kernel, name, REFERENCE_KERNEL, strlen(REFERENCE_KERNEL)) != NULL &&
            json_object_get(seen, key) == NULL) {
            json_object_set_new(seen, key, json_null());
            setting->kernels[setting->kernel_count++] =
                (snug_kernel_time){.node = format("%s", step->node), .op = format("%s", step->op)};
        }
    }
    json_decref(seen);
}

static bool run_and_compare(const options *given, trial *setting, const snug_tensor *files) {
    const model *loaded = setting->loaded;
    const snug_kernel_time *steps = NULL;
    size_t count = 0;
    snug_status status = snug_context_time_kernels(loaded->context, &steps, &count);
    TRY(accepted(status) || (status == SNUG_INVALID_ARGUMENT && fail_with_made_up(loaded, files)));
    keep_reference_kernels(setting, steps, count);
    if (loaded->info.precision == SNUG_PRECISION_FP32) {
        snug_precision wanted = given->engine.precision;
        bool lacks = wanted != SNUG_PRECISION_DEFAULT && wanted != SNUG_PRECISION_FP32;
        return report_supported(given, setting, NULL,
                                lacks ? format("it runs, but %s has no %s and computes in fp32",
                                               loaded->device.device, snug_precision_name(wanted))
                                      : "it runs in fp32; --precision names another to compare");
    }
    findings found;
    return compare_precisions(setting, &found) && report_supported(given, setting, &found, NULL);
}

/* Calibration has compared the engine with fp32 already, and ranked its layers. */
static bool report_calibrated(const options *given, const model *loaded, double distance) {
    TRY(given->inputs.count + given->shapes.count == 0 ||
        misuse("a calibrated model is judged on its calibration requests: leave out --input and "
               "--shape"));
    double tolerance = given->tolerance > 0 ? given->tolerance : tolerances[SNUG_PRECISION_INT8];
    bool agrees = distance <= tolerance;
    table rows = begin_summary(loaded);
    add_row(&rows, "supported", "yes");
    add_ranking_rows(&rows, loaded);
    add_row(&rows, "verdict",
            format("the quantised model %s fp32, at a tolerance of %g",
                   agrees ? "agrees with" : "parts from", tolerance));
    json_t *document = begin_json(loaded);
    json_object_update_new(document, json_pack("{sb s[] so s{sb sf}}", "supported", true,
                                               "unsupported_operators", "calibration",
                                               calibration_json(loaded), "comparison", "agrees",
                                               agrees, "tolerance", tolerance));
    print_report(given, &rows, document);
    return agrees || fail("the quantised model parts from fp32: a lower --calibration-tolerance "
                          "leaves more layers in floating point");
}

static bool check_loaded(const options *given, trial *setting) {
    const model *loaded = setting->loaded;
    snug_calibration_report calibration = SNUG_INIT(snug_calibration_report);
    TRY(accepted(snug_engine_calibration(loaded->engine, &calibration)));
    if (calibration.request_count > 0) {
        return report_calibrated(given, loaded, calibration.distance);
    }
    snug_tensor *files;
    request *requests;
    size_t count;
    TRY(read_inputs(loaded, given, &files) &&
        read_requests(loaded, &given->shapes, &requests, &count));
    TRY(count == 1 || misuse("--shape names an input twice: check takes one request"));
    setting->asked = requests[0];
    setting->tolerance =
        given->tolerance > 0 ? given->tolerance : tolerances[loaded->info.precision];
    setting->window = given->window > 0 ? given->window : DEFAULT_WINDOW;
    TRY(adopt_files(loaded, files, setting->asked));
    if (!check_decided(loaded, setting->asked)) {
        bool asks_only_for_support = given->engine.precision == SNUG_PRECISION_DEFAULT &&
                                     given->inputs.count + given->shapes.count == 0;
        return asks_only_for_support &&
               report_supported(given, setting, NULL, latest_problem()->cause);
    }
    bindings held;
    bool done = bind_tensors(loaded, files, setting->asked, false, &held);
    setting->inputs = held.on_host;
    done = done && run_and_compare(given, setting, files);
    release_bindings(loaded, &held);
    return done;
}

/* The search's engines are of no use later, so nothing goes to the cache and nothing is tuned. */
static bool check_surveyed(const options *given, const snug_survey *survey) {
    options passing = *given;
    passing.runtime.no_cache = true;
    passing.engine.no_tuning = true;
    model loaded = {0};
    trial setting = {.loaded = &loaded, .survey = survey};
    bool done = read_engine_options(&passing, &setting.wishes) && open_device(&passing, &loaded);
    if (done && !load_engine(&loaded, &setting.wishes)) {
        done = loaded.load_status == SNUG_UNSUPPORTED && report_unsupported(given, NULL);
    }
    done = done && check_loaded(given, &setting);
    close_model(&loaded);
    return done;
}

bool check_command(const options *given) {
    snug_survey *survey = NULL;
    snug_status status = snug_survey_model(given->operand, &survey);
    if (!accepted(status)) {
        return status == SNUG_UNSUPPORTED && report_unsupported(given, NULL);
    }
    bool done = survey->missing_count > 0 ? report_unsupported(given, survey)
                                          : check_surveyed(given, survey);
    snug_free(survey);
    return done;
}
