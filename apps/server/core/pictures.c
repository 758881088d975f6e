/* Sets picture inputs up, and decodes a request's files side by side. */
#include "core/pictures.h"

#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/host_pool.h"
#include "support/picture/graph.h"

/* In one request. */
#define MAX_PICTURES 1024

#define BATCHED_RANK 4

/* The outputs of a picture input, in the order in which they follow each other in the signature. */
enum {
    OUTPUT_SCALE,
    OUTPUT_OFFSET,
    OUTPUTS_PER_INPUT
};

/* ---- Loading ---- */

static bool check_size(const port *input, const picture_format *format) {
    extent size = format->options.size;
    snug_shape made = {format->rank, {-1, -1, -1, -1}};
    made.dims[format->axes.height] = size.height > 0 ? (int64_t)size.height : -1;
    made.dims[format->axes.width] = size.width > 0 ? (int64_t)size.width : -1;
    TRY(size.height == 0 || size.width == 0 || check_picture_size(size.height, size.width));
    return shapes_agree(&made, &input->shape) ||
           reject("the size is %zux%zu, but the input is %s", size.height, size.width,
                  spell_shape(&input->shape).text);
}

static bool add_geometry_outputs(signature *form, size_t input) {
    static const char *const suffixes[] = {[OUTPUT_SCALE] = "scale", [OUTPUT_OFFSET] = "offset"};
    ports *list = &form->derived;
    port *items = reallocarray(list->items, list->count + OUTPUTS_PER_INPUT, sizeof *items);
    TRY(obtained(items));
    list->items = items;
    for (int i = 0; i < OUTPUTS_PER_INPUT; i++) {
        char *name;
        TRY(asprintf(&name, "%s.%s", form->inputs.items[input].name, suffixes[i]) >= 0 ||
            obtained(NULL));
        items[list->count++] = (port){name,
                                      .index = input,
                                      .dtype = SNUG_FLOAT32,
                                      .shape = {2, {-1, 2}},
                                      .reshape.rank = -1,
                                      .is_derived = true};
    }
    return true;
}

/* With several devices, a batch may run on another than the one that holds its pictures. */
static bool add_picture_input(const config_parameter *parameter, const scheduler *queue,
                              signature *form) {
    const char *name = parameter->key + strlen(PICTURE_PARAMETER);
    port *input = (port *)port_named(&form->inputs, name);
    TRY(input != NULL || reject("the model has no such input"));
    TRY(input->picture == NULL || reject("it is given more than once"));
    picture_input *added = input->picture = calloc(1, sizeof *added);
    picture_options options;
    snug_port described = {.name = name, .dtype = input->dtype, .shape = input->shape};
    TRY(obtained(added) && read_picture_options(parameter->text, &options) &&
        settle_picture_format(&options, &described, spell_shape(&input->shape).text,
                              &added->format) &&
        check_size(input, &added->format) &&
        add_geometry_outputs(form, (size_t)(input - form->inputs.items)));
    if (queue->instance_count > 1 || queue->instances->place->info.is_host ||
        !format_suits_picture_engine(&added->format)) {
        return true;
    }
    added->place = queue->instances->place;
    snug_runtime *runtime = added->place->runtime;
    return (load_picture_engine(runtime, &added->format, false, &added->pixel_engine) &&
            load_picture_engine(runtime, &added->format, true, &added->plane_engine)) ||
           check_for_loss(added->place);
}

bool add_picture_inputs(const model_config *config, const scheduler *queue, signature *form) {
    for (size_t i = 0; i < config->parameter_count; i++) {
        const config_parameter *parameter = &config->parameters[i];
        if (strncmp(parameter->key, PICTURE_PARAMETER, strlen(PICTURE_PARAMETER)) == 0) {
            parameter->source->is_used = true;
            TRY(add_picture_input(parameter, queue, form) ||
                reject_in("parameter", parameter->key));
        }
    }
    return true;
}

void release_picture_inputs(signature *form) {
    for (size_t i = 0; i < form->inputs.count; i++) {
        picture_input *input = form->inputs.items[i].picture;
        if (input != NULL) {
            snug_engine_release(input->pixel_engine);
            snug_engine_release(input->plane_engine);
            free(input);
        }
    }
}

/* ---- One picture, on a thread of the pool ---- */

/* The pictures of one input. */
typedef struct picture_group {
    const picture_input *kind;
    const job *work;
    atomic_size_t held; /* host memory of the request, with the tensors made so far */
    atomic_bool has_failed;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t is_done;
    size_t unfinished;
    problem failure; /* the first */
} picture_group;

typedef struct picture_task {
    worker_task task;
    picture_group *group;
    size_t index;
    span file;
    snug_tensor tensor;
    decoded_picture *result;
} picture_task;

/* A picture that is too large for the budget to resize is left to the host. */
static bool make_on_device(picture_task *self, const picture *image, const picture_fit *fit) {
    const picture_input *kind = self->group->kind;
    piece *memory = &self->result->tensor;
    TRY(allocate_piece(kind->place, bytes_of(&self->tensor), memory));
    snug_tensor tensor = self->tensor;
    tensor.data = memory->data;
    tensor.location = SNUG_DEVICE;
    snug_engine *engine = image->has_planes ? kind->plane_engine : kind->pixel_engine;
    if (!run_picture_engine(engine, &kind->format, image, fit, &tensor)) {
        free_piece(memory);
        return false;
    }
    return true;
}

static bool make_tensor(picture_task *self, picture *image) {
    const picture_input *kind = self->group->kind;
    decoded_picture *result = self->result;
    picture_fit fit;
    TRY(kind->place != NULL ? decode_to_planes(self->file, image)
                            : decode_picture(self->file, image));
    TRY(plan_picture(&kind->format, image, &self->tensor, &fit));
    result->scale[0] = (float)fit_scale(&fit.columns);
    result->scale[1] = (float)fit_scale(&fit.rows);
    result->offset[0] = (float)fit_offset(&fit.columns);
    result->offset[1] = (float)fit_offset(&fit.rows);
    if (kind->place != NULL && suits_picture_engine(&kind->format, image, &fit)) {
        if (make_on_device(self, image, &fit)) {
            return true;
        }
        TRY(latest_problem()->kind == PROBLEM_TOO_LARGE);
    }
    if (image->has_planes) {
        buffer_release(&image->samples);
        TRY(decode_picture(self->file, image));
    }
    TRY(buffer_reserve(&result->memory, bytes_of(&self->tensor)));
    self->group->held += result->memory.capacity;
    self->tensor.data = result->memory.data;
    result->tensor = (piece){.data = result->memory.data, .bytes = bytes_of(&self->tensor)};
    return fill_picture_tensor(&kind->format, image, &fit, &self->tensor);
}

static void finish_task(picture_task *self, bool succeeded) {
    picture_group *group = self->group;
    pthread_mutex_lock(&group->lock);
    if (!succeeded && !group->has_failed) {
        record_problem(latest_problem()->kind, "picture %zu: %s", self->index,
                       latest_problem()->cause);
        group->failure = *latest_problem();
        group->has_failed = true;
    }
    if (--group->unfinished == 0) {
        pthread_cond_signal(&group->is_done);
    }
    pthread_mutex_unlock(&group->lock);
}

static void run_task(worker_task *task) {
    picture_task *self = (picture_task *)task;
    picture image = {0};
    pool_swap_held(self->group->held);
    bool done = self->group->has_failed ||
                (is_still_wanted(self->group->work) && make_tensor(self, &image));
    buffer_release(&image.samples);
    finish_task(self, done);
}

/* ---- One input ---- */

static bool count_files(const infer_request *request, const request_input *input, size_t *count) {
    const snug_shape *shape = &input->tensor.shape;
    const signature *form = request->form;
    bool is_bytes = input->tensor.dtype == DTYPE_BYTES;
    *count = is_bytes || shape->rank > 1 ? (size_t)shape->dims[0] : 1;
    size_t most = form->limits_batch && form->max_batch_size < MAX_PICTURES
                      ? (size_t)form->max_batch_size
                      : MAX_PICTURES;
    most = input->source->picture->format.rank == BATCHED_RANK ? most : 1;
    return (*count >= 1 && *count <= most) ||
           reject("there are %zu pictures: expected 1 to %zu", *count, most);
}

static bool split_files(const request_input *input, picture_task *tasks, size_t count) {
    span rest = {input->bytes.data, input->bytes.bytes};
    for (size_t i = 0; i < count; i++) {
        if (input->tensor.dtype == DTYPE_BYTES) {
            TRY(take_element(&rest, &tasks[i].file));
        } else {
            tasks[i].file = (span){input->bytes.data + i * (rest.size / count), rest.size / count};
        }
    }
    return input->tensor.dtype != DTYPE_BYTES || rest.size == 0 ||
           reject("%zu bytes follow its %zu elements", rest.size, count);
}

static bool run_tasks(worker_pool *threads, const infer_request *request, request_input *input,
                      picture_task *tasks) {
    picture_group group = {.kind = input->source->picture,
                           .work = &request->work,
                           .held = pool_swap_held(0),
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .is_done = PTHREAD_COND_INITIALIZER,
                           .unfinished = input->picture_count};
    for (size_t i = 0; i < input->picture_count; i++) {
        tasks[i] = (picture_task){
            {run_task, NULL}, &group, i, tasks[i].file, .result = &input->pictures[i]};
        if (!submit_task(threads, &tasks[i].task)) {
            finish_task(&tasks[i], false);
        }
    }
    pthread_mutex_lock(&group.lock);
    while (group.unfinished > 0) {
        pthread_cond_wait(&group.is_done, &group.lock);
    }
    pthread_mutex_unlock(&group.lock);
    pool_swap_held(group.held);
    return !group.has_failed || reject_again(&group.failure);
}

static bool stack_pictures(request_input *input, const picture_task *tasks) {
    snug_shape shape = tasks[0].tensor.shape;
    for (size_t i = 0; i < input->picture_count; i++) {
        TRY(shapes_agree(&tasks[i].tensor.shape, &shape) ||
            reject("picture %zu makes %s, but the first %s: give the parameter a size", i,
                   spell_shape(&tasks[i].tensor.shape).text, spell_shape(&shape).text));
        input->pieces[i] = input->pictures[i].tensor;
    }
    if (shape.rank == BATCHED_RANK) {
        shape.dims[0] = (int64_t)input->picture_count;
    }
    input->tensor.dtype = input->source->dtype;
    input->holds_files = false;
    return set_input_shape(input, &shape);
}

static bool decode_input(worker_pool *threads, const infer_request *request, request_input *input) {
    size_t count;
    TRY(count_files(request, input, &count) && bring_to_host(&input->bytes, &input->owned));
    input->pictures = calloc(count, sizeof *input->pictures);
    input->pieces = calloc(count, sizeof *input->pieces);
    TRY(obtained(input->pictures) && obtained(input->pieces));
    input->picture_count = count;
    picture_task *tasks = calloc(count, sizeof *tasks);
    bool done = obtained(tasks) && split_files(input, tasks, count) &&
                run_tasks(threads, request, input, tasks) && stack_pictures(input, tasks);
    free(tasks);
    return done;
}

bool decode_pictures(worker_pool *threads, infer_request *request) {
    for (request_input *input = request->inputs; input < request->inputs + request->input_count;
         input++) {
        TRY(!input->holds_files || decode_input(threads, request, input) ||
            reject_in("input", input->source->name));
    }
    request->work.decoding_ns = now_ns() - request->work.arrival;
    return true;
}

bool fetch_picture_output(const infer_request *request, request_output *output) {
    const request_input *input = &request->inputs[output->source->index];
    bool is_scale =
        (output->source - request->form->derived.items) % OUTPUTS_PER_INPUT == OUTPUT_SCALE;
    TRY(input->picture_count > 0 ||
        reject("input '%s' came as a tensor, not as pictures", input->source->name));
    for (size_t i = 0; i < input->picture_count; i++) {
        const decoded_picture *made = &input->pictures[i];
        buffer_add(&output->owned, is_scale ? made->scale : made->offset, sizeof made->scale);
    }
    output->tensor.shape = (snug_shape){2, {(int64_t)input->picture_count, 2}};
    output->bytes = (piece){.data = output->owned.data, .bytes = output->owned.size};
    return !output->owned.failed;
}
