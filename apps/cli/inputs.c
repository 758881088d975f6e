/* Matches files to inputs, and tells their formats apart by content. */
#include "inputs.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "formats/npy.h"
#include "shapes.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

#define EXPECTED_FILE "expected a .npy, .pb, JPEG, PNG or WebP file"

/* Names and paths may both hold equals signs, so the longest input name that fits decides. */
static bool split_argument(const model *loaded, const char *text, size_t *index,
                           const char **path) {
    *path = NULL;
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        size_t length = strlen(loaded->inputs[i].name);
        if (strncmp(text, loaded->inputs[i].name, length) == 0 && text[length] == '=' &&
            (*path == NULL || text + length >= *path)) {
            *index = i;
            *path = text + length + 1;
        }
    }
    if (*path != NULL) {
        return **path != '\0' || misuse("--input: expected a file after '%s'", text);
    }
    const char *sign = strchr(text, '=');
    bool is_path = sign == NULL || access(text, F_OK) == 0;
    *path = text;
    return find_input(loaded, is_path ? NULL : format("%.*s", (int)(sign - text), text), index);
}

static bool read_picture(span file, const picture_options *given, const snug_port *input,
                         snug_tensor *tensor) {
    picture image;
    picture_format wanted;
    picture_fit fit;
    bool converted = decode_picture(file, &image) &&
                     settle_picture_format(given, input, port_shape_text(input), &wanted) &&
                     plan_picture(&wanted, &image, tensor, &fit) && allocate_tensor(tensor) &&
                     fill_picture_tensor(&wanted, &image, &fit, tensor);
    buffer_release(&image.samples);
    return converted;
}

/* Copies, so that every input's data is freed the same way. */
static bool read_proto(const file_content *content, snug_tensor *tensor) {
    snug_tensor theirs = {0};
    TRY(accepted(snug_tensor_from_onnx(content->bytes, content->size, &theirs)));
    size_t bytes = element_count(&theirs.shape) * snug_dtype_size(theirs.dtype);
    *tensor = theirs;
    tensor->data = allocate(bytes, 1);
    if (bytes > 0) {
        memcpy(tensor->data, theirs.data, bytes);
    }
    snug_free(theirs.data);
    return true;
}

/* A TensorProto has no signature, so its file's name is what tells it from anything else. */
static bool read_array(const file_content *content, const char *path, snug_tensor *tensor) {
    if (starts_with(content, NPY_SIGNATURE)) {
        return read_npy(content->bytes, content->size, tensor);
    }
    TRY(content->size > 0 || fail("the file is empty: " EXPECTED_FILE));
    const char *extension = strrchr(path, '.');
    if (extension != NULL && strcasecmp(extension, ".pb") == 0) {
        return read_proto(content, tensor);
    }
    if (starts_with(content, "PK\x03\x04")) {
        return fail("this is a zip archive, such as .npz: " EXPECTED_FILE);
    }
    return fail("the format is unknown: " EXPECTED_FILE);
}

bool read_tensor_file(const char *path, const picture_options *given, const snug_port *input,
                      snug_tensor *tensor, bool *is_picture_file) {
    file_content content;
    TRY(read_file(path, &content));
    span file = {(const char *)content.bytes, content.size};
    *is_picture_file = is_picture(file);
    bool was_read = *is_picture_file ? read_picture(file, given, input, tensor)
                                     : read_array(&content, path, tensor);
    free(content.bytes);
    return was_read || fail_in(path);
}

static bool read_input(const model *loaded, const options *given, const char *text,
                       snug_tensor *tensors, bool *saw_picture) {
    size_t index;
    const char *path;
    TRY(split_argument(loaded, text, &index, &path));
    const snug_port *input = &loaded->inputs[index];
    snug_tensor *tensor = &tensors[index];
    TRY(tensor->data == NULL || misuse("--input: '%s' is given twice", input->name));

    bool is_picture_file = false;
    bool was_read = read_tensor_file(path, &given->picture, input, tensor, &is_picture_file);
    *saw_picture = *saw_picture || is_picture_file;
    if (tensor->data != NULL) {
        keep(tensor->data);
    }
    return was_read && (accepted(snug_context_set_input(loaded->context, input->name, tensor)) ||
                        fail_in(path));
}

bool read_inputs(const model *loaded, const options *given, snug_tensor **tensors) {
    *tensors = keep(allocate(loaded->info.input_count, sizeof **tensors));
    bool saw_picture = false;
    for (size_t i = 0; i < given->inputs.count; i++) {
        TRY(read_input(loaded, given, given->inputs.items[i], *tensors, &saw_picture));
    }
    return saw_picture || !given->picture.is_given || given->calibrate != NULL ||
           misuse("--size, --mean and the like apply to pictures, and no input is one");
}

bool adopt_files(const model *loaded, const snug_tensor *files, request asked) {
    request usual = usual_request(loaded);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        snug_shape *shape = &asked.shapes[i].shape;
        if (files[i].data != NULL) {
            TRY(same_shape(shape, &usual.shapes[i].shape) || same_shape(shape, &files[i].shape) ||
                misuse("--shape and --input disagree about '%s'", asked.shapes[i].input));
            *shape = files[i].shape;
        }
    }
    follow_named_axes(loaded, asked);
    return true;
}

bool fail_with_made_up(const model *loaded, const snug_tensor *files) {
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        if (files[i].data == NULL && (input->dtype == SNUG_INT32 || input->dtype == SNUG_INT64)) {
            return fail("%s; '%s' was filled with ones: if its values matter, give --input %s=FILE",
                        format("%s", latest_problem()->cause), input->name, input->name);
        }
    }
    return false;
}
