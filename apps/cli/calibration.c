/* Reads calibration requests from a folder, and reports on the result. */
#include "calibration.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "bindings.h"
#include "inputs.h"
#include "report.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

#define EXTENSIONS " .npy .pb .jpg .jpeg .png .webp "
#define RANKED_LAYERS 10

typedef struct calibration_source {
    snug_calibration_data data;
    const picture_options *picture;
    const char **paths; /* of files, or of folders with a file for each input */
    snug_shape *shapes; /* or else, for noise */
    void **held;        /* the data of the latest request */
    size_t held_count;
    size_t latest; /* the index of that request */
    const char *failure;
} calibration_source;

static void drop_request(calibration_source *source) {
    for (size_t i = 0; i < source->held_count; i++) {
        free(source->held[i]);
    }
    free(source->held);
    source->held = NULL;
    source->held_count = 0;
}

static bool is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static const char *known_extension(const char *name) {
    const char *extension = strrchr(name, '.');
    return extension != NULL && strcasestr(EXTENSIONS, format(" %s ", extension)) != NULL
               ? extension
               : NULL;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* The visible entries, in the order of their names. */
static bool list_folder(const char *folder, text_list *names) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    TRY(count >= 0 || fail("cannot read the folder '%s': %s", folder, strerror(errno)));
    *names = (text_list){keep(allocate((size_t)count, sizeof(char *))), (size_t)count};
    for (int i = 0; i < count; i++) {
        names->items[i] = format("%s", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return true;
}

/* In a request's own folder, a file is named after its input. */
static bool find_file(const char *folder, const char *input, const char **path) {
    text_list names;
    TRY(list_folder(folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *extension = known_extension(names.items[i]);
        if (extension != NULL && strcmp(names.items[i], format("%s%s", input, extension)) == 0) {
            *path = format("%s/%s", folder, names.items[i]);
            return true;
        }
    }
    return fail("%s: expected a file named after input '%s', such as %s.npy", folder, input, input);
}

static bool read_one(const calibration_source *source, size_t index, const snug_port *input,
                     size_t count, snug_tensor *tensor) {
    const char *path = source->paths[index];
    if (is_folder(path)) {
        TRY(find_file(path, input->name, &path));
    } else {
        TRY(count == 1 ||
            fail("%s: the model has %zu inputs, so each request must be a folder with "
                 "a file named after each",
                 path, count));
    }
    bool is_picture_file;
    return read_tensor_file(path, source->picture, input, tensor, &is_picture_file);
}

static bool make_noise(const calibration_source *source, const snug_port *input, size_t index,
                       snug_tensor *tensor) {
    *tensor = (snug_tensor){.dtype = input->dtype, .shape = source->shapes[index]};
    TRY(allocate_tensor(tensor));
    make_up(tensor, index);
    return true;
}

static bool read_request(void *user, size_t index, const snug_port *inputs, size_t count,
                         snug_tensor *tensors) {
    calibration_source *source = user;
    drop_request(source);
    source->held = allocate(count, sizeof *source->held);
    source->latest = index;
    bool was_read = true;
    for (size_t i = 0; i < count && was_read; i++) {
        was_read = source->paths != NULL ? read_one(source, index, &inputs[i], count, &tensors[i])
                                         : make_noise(source, &inputs[i], i, &tensors[i]);
        source->held[source->held_count++] = tensors[i].data;
    }
    source->failure = was_read ? NULL : format("%s", latest_problem()->cause);
    return was_read;
}

static calibration_source *new_source(void) {
    calibration_source *source = keep(allocate(1, sizeof *source));
    source->data =
        (snug_calibration_data){.size = sizeof source->data, .read = read_request, .user = source};
    return source;
}

bool list_calibration_files(const options *given, const snug_calibration_data **data) {
    text_list names;
    TRY(list_folder(given->calibrate, &names));
    calibration_source *source = new_source();
    source->picture = &given->picture;
    source->paths = names.items;
    source->data.tolerance = given->calibration_tolerance;
    for (size_t i = 0; i < names.count; i++) {
        const char *path = format("%s/%s", given->calibrate, names.items[i]);
        if (known_extension(names.items[i]) != NULL || is_folder(path)) {
            source->paths[source->data.count++] = path;
        }
    }
    *data = &source->data;
    return source->data.count > 0 ||
           fail("the folder '%s' has nothing to calibrate with: expected .npy, .pb, JPEG, PNG or "
                "WebP files",
                given->calibrate);
}

const snug_calibration_data *calibration_noise(const model *loaded, request asked) {
    calibration_source *source = new_source();
    source->data.count = 1;
    source->data.tolerance = 1e9; /* what is timed should not depend on the noise */
    source->shapes = keep(allocate(loaded->info.input_count, sizeof *source->shapes));
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        source->shapes[i] = asked.shapes[i].shape;
    }
    return &source->data;
}

bool blame_calibration_file(const snug_calibration_data *data) {
    const calibration_source *source = data != NULL ? data->user : NULL;
    const char *cause = latest_problem()->cause;
    if (source != NULL && source->paths != NULL &&
        strstr(cause, format("calibration request %zu:", source->latest)) != NULL) {
        return fail("%s; that request is %s", cause, source->paths[source->latest]);
    }
    return false;
}

bool end_calibration(const snug_calibration_data *data) {
    if (data == NULL) {
        return true;
    }
    calibration_source *source = data->user;
    drop_request(source);
    return source->failure == NULL || fail("%s", source->failure);
}

/* ---- Reports ---- */

static snug_calibration_report report_of(const model *loaded) {
    snug_calibration_report report = SNUG_INIT(snug_calibration_report);
    return snug_engine_calibration(loaded->engine, &report) == SNUG_OK
               ? report
               : (snug_calibration_report){0};
}

void add_calibration_row(table *summary, const model *loaded) {
    const snug_calibration_report report = report_of(loaded);
    size_t quantized = 0;
    for (size_t i = 0; i < report.layer_count; i++) {
        quantized += report.layers[i].quantized;
    }
    if (report.request_count > 0) {
        add_row(summary, "calibration",
                format("%zu request%s; %zu of %zu layers quantised; %.2g from fp32, in relative L2",
                       report.request_count, report.request_count == 1 ? "" : "s", quantized,
                       report.layer_count, report.distance));
    }
}

void add_ranking_rows(table *summary, const model *loaded) {
    const snug_calibration_report report = report_of(loaded);
    for (size_t i = 0; i < report.layer_count && i < RANKED_LAYERS; i++) {
        const snug_calibrated_layer *layer = &report.layers[i];
        add_row(summary, i == 0 ? "loses most" : "",
                format("%.4f %s%s", layer->loss, layer->name,
                       layer->quantized ? "" : " (left in floating point)"));
    }
}

json_t *calibration_json(const model *loaded) {
    const snug_calibration_report report = report_of(loaded);
    if (report.request_count == 0) {
        return json_null();
    }
    json_t *layers = json_array();
    for (size_t i = 0; i < report.layer_count; i++) {
        const snug_calibrated_layer *layer = &report.layers[i];
        json_array_append_new(layers,
                              json_pack("{so sf sb sf sf}", "name", text_json(layer->name), "loss",
                                        layer->loss, "quantized", layer->quantized, "low",
                                        (double)layer->low, "high", (double)layer->high));
    }
    return json_pack("{sI sf so}", "requests", (json_int_t)report.request_count, "distance",
                     report.distance, "layers", layers);
}
