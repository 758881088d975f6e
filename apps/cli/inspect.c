/* snug inspect: what a model takes, gives and needs, without running it. */
#include <string.h>

#include "commands.h"
#include "formats/plan_svg.h"
#include "report.h"
#include "shapes.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/text.h"

/* A line of the memory table. */
typedef struct memory_row {
    request asked;
    bool is_known; /* false if an input's shape is undecided */
    snug_need need;
    snug_shape *bounds; /* the largest shape of each output; NULL for a profile */
} memory_row;

typedef struct inspection {
    memory_row *shapes;
    size_t shape_count;
    memory_row *profiles; /* each at its maximum */
    memory_row engine;
    snug_engine_stats stats;
    const char *graph;
} inspection;

static memory_row begin_row(const model *loaded, request asked) {
    return (memory_row){asked, check_decided(loaded, asked), SNUG_INIT(snug_need), NULL};
}

static bool measure_need(const model *loaded, request asked, memory_row *row) {
    *row = begin_row(loaded, asked);
    return row->is_known && accepted(snug_engine_memory_for(loaded->engine, asked.shapes,
                                                            loaded->info.input_count, &row->need));
}

static bool measure_bounds(const model *loaded, memory_row *row) {
    row->bounds = keep(allocate(loaded->info.output_count, sizeof *row->bounds));
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        TRY(accepted(snug_engine_output_bound(loaded->engine, row->asked.shapes,
                                              loaded->info.input_count, i, &row->bounds[i])));
    }
    return true;
}

static bool measure_shapes(const model *loaded, const options *given, inspection *found) {
    request *requests;
    TRY(read_requests(loaded, &given->shapes, &requests, &found->shape_count));
    if (given->shapes.count == 0 && given->svg == NULL && !check_decided(loaded, requests[0])) {
        found->shape_count = 0;
    }
    found->shapes = keep(allocate(found->shape_count, sizeof *found->shapes));
    for (size_t i = 0; i < found->shape_count; i++) {
        follow_named_axes(loaded, requests[i]);
        TRY(measure_need(loaded, requests[i], &found->shapes[i]));
        TRY(measure_bounds(loaded, &found->shapes[i]));
    }
    return true;
}

static bool measure_profiles(const model *loaded, inspection *found) {
    size_t count = loaded->info.profile_count;
    found->profiles = keep(allocate(count, sizeof *found->profiles));
    found->engine = begin_row(loaded, usual_request(loaded));
    for (size_t i = 0; i < count; i++) {
        memory_row *row = &found->profiles[i];
        *row = begin_row(loaded, default_request(loaded, &loaded->info.profiles[i], true));
        TRY(!row->is_known ||
            accepted(snug_engine_memory_for_profile(loaded->engine, i, &row->need)));
        found->engine.is_known = found->engine.is_known && row->is_known;
    }
    return !found->engine.is_known ||
           accepted(snug_engine_memory(loaded->engine, &found->engine.need));
}

static bool read_graph(const model *loaded, inspection *found) {
    char *text = NULL;
    TRY(accepted(snug_engine_dump(loaded->engine, &text)));
    found->graph = format("%s", text);
    snug_free(text);
    return true;
}

/* The scratch of a plan, and the most bytes that are alive in it. */
static snug_need need_of(const snug_plan_report *plan, bool is_complete) {
    snug_need need = {.complete = is_complete};
    uint64_t *change = keep(allocate(plan->step_count + 2, sizeof *change));
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const snug_plan_buffer *placed = &plan->buffers[i];
        uint64_t end = placed->offset + placed->bytes;
        need.scratch = end > need.scratch ? end : need.scratch;
        change[placed->first_step] += placed->bytes;
        change[placed->last_step + 1] -= placed->bytes;
    }
    uint64_t alive = 0;
    for (size_t step = 0; step <= plan->step_count; step++) {
        alive += change[step];
        need.live = alive > need.live ? alive : need.live;
    }
    return need;
}

/* What the budget leaves beside the weights, which take whole pages. */
static bool find_room(const model *loaded, const snug_need *need, uint64_t *room) {
    snug_memory memory = SNUG_INIT(snug_memory);
    TRY(accepted(snug_runtime_memory(loaded->runtime, &memory)));
    uint64_t limit = memory.budget > 0 ? memory.budget : UINT64_MAX;
    uint64_t weights = memory.weights > need->weights ? memory.weights : need->weights;
    *room = limit > weights ? limit - weights : 0;
    return true;
}

static bool draw_plan(const model *loaded, const memory_row *row, const char *path) {
    uint64_t room = 0;
    snug_plan_report *plan = NULL;
    TRY(find_room(loaded, &row->need, &room));
    TRY(accepted(snug_engine_plan_report_within(loaded->engine, row->asked.shapes,
                                                loaded->info.input_count, room, &plan)));
    const snug_need need = need_of(plan, row->need.complete);
    FILE *file;
    bool created = create_file(path, &file);
    if (created) {
        const char *title =
            format("%s, %s%s", basename(loaded->path), request_text(loaded, row->asked),
                   need.scratch < row->need.scratch ? ", split or tiled for the budget" : "");
        write_plan_svg(file, title, plan, &need);
    }
    snug_free(plan);
    return created && finish_file(path, file);
}

static void add_ports(table *summary, const char *kind, const snug_port *ports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        add_row(summary, kind,
                format("%s: %s %s", ports[i].name, snug_dtype_name(ports[i].dtype),
                       port_shape_text(&ports[i])));
    }
}

static void add_profile(table *summary, size_t index, const snug_profile *profile) {
    for (size_t i = 0; i < profile->range_count; i++) {
        const snug_profile_range *range = &profile->ranges[i];
        add_row(summary, i == 0 ? format("profile %zu", index) : "",
                format("%s: min %s, opt %s, max %s", range->input, shape_text(&range->min),
                       shape_text(&range->opt), shape_text(&range->max)));
    }
}

static void print_summary(const model *loaded, const inspection *found) {
    const snug_engine_info *info = &loaded->info;
    table summary = begin_summary(loaded);
    add_ports(&summary, "input", loaded->inputs, info->input_count);
    add_ports(&summary, "output", loaded->outputs, info->output_count);
    add_row(&summary, "nodes",
            format("%zu imported; %zu on the device after fusion, %zu for shapes on the host",
                   info->imported_nodes, info->device_nodes, info->host_nodes));
    add_row(&summary, "weights", size_text(found->stats.weights));
    add_row(&summary, "sizes",
            format("%s; a batch %s be split to fit a budget",
                   info->data_dependent ? "depend on the data" : "follow from the inputs' shapes",
                   info->splits_batches ? "can" : "cannot"));
    if (info->batch_obstacle != NULL) {
        add_row(&summary, "not split", format("%s", info->batch_obstacle));
    }
    for (size_t i = 0; i < info->profile_count; i++) {
        add_profile(&summary, i, &info->profiles[i]);
    }
    print_table(&summary);
}

static void add_need(table *rows, const char *topic, const char *shapes, const memory_row *row) {
    const snug_need *need = &row->need;
    if (row->is_known) {
        add_row(rows, topic, shapes, size_text(need->scratch), size_text(need->live),
                size_text(need->least), size_text(need->scratch + need->weights),
                need->complete ? "" : "and more, which depends on the data");
    } else {
        add_row(rows, topic, shapes, "-", "-", "-", "-", "follows each request: see --shape");
    }
}

static void print_memory(const model *loaded, const inspection *found) {
    table rows = {.alignments = "llrrrrl"};
    add_row(&rows, "memory", "inputs", "scratch", "lower bound", "split and tiled", "with weights",
            "");
    for (size_t i = 0; i < found->shape_count; i++) {
        add_need(&rows, "shape", request_text(loaded, found->shapes[i].asked), &found->shapes[i]);
    }
    for (size_t i = 0; i < loaded->info.profile_count; i++) {
        const memory_row *row = &found->profiles[i];
        add_need(&rows, format("profile %zu", i), request_text(loaded, row->asked), row);
    }
    add_need(&rows, "engine", "the largest", &found->engine);
    putchar('\n');
    print_table(&rows);
}

static void print_bounds(const model *loaded, const inspection *found) {
    table rows = {.alignments = "ll"};
    add_row(&rows, "inputs", "outputs, at most");
    for (size_t i = 0; i < found->shape_count; i++) {
        const memory_row *row = &found->shapes[i];
        add_row(&rows, request_text(loaded, row->asked), outputs_text(loaded, row->bounds));
    }
    putchar('\n');
    print_table(&rows);
}

static void print_graph(const char *graph) {
    for (char *rest = format("\n%s", graph); rest != NULL && *rest != '\0';) {
        puts(as_line(strsep(&rest, "\n")));
    }
}

static json_t *ports_json(const snug_port *ports, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *shape = shape_json(&ports[i].shape);
        for (int axis = 0; axis < ports[i].shape.rank; axis++) {
            if (ports[i].dim_names[axis] != NULL) {
                json_array_set_new(shape, (size_t)axis, text_json(ports[i].dim_names[axis]));
            }
        }
        json_array_append_new(list,
                              json_pack("{so ss so}", "name", text_json(ports[i].name), "dtype",
                                        snug_dtype_name(ports[i].dtype), "shape", shape));
    }
    return list;
}

static json_t *profile_json(const snug_profile *profile) {
    json_t *ranges = json_object();
    for (size_t i = 0; i < profile->range_count; i++) {
        const snug_profile_range *range = &profile->ranges[i];
        json_object_set_new(ranges, as_unicode(range->input),
                            json_pack("{so so so}", "min", shape_json(&range->min), "opt",
                                      shape_json(&range->opt), "max", shape_json(&range->max)));
    }
    return ranges;
}

static json_t *need_json(const memory_row *row) {
    if (!row->is_known) {
        return json_null();
    }
    return json_pack("{sI sI sI sI sb}", "scratch", (json_int_t)row->need.scratch, "least",
                     (json_int_t)row->need.least, "live", (json_int_t)row->need.live, "weights",
                     (json_int_t)row->need.weights, "complete", row->need.complete);
}

static json_t *rows_json(const model *loaded, const memory_row *rows, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *row = need_json(&rows[i]);
        if (rows[i].is_known) {
            json_object_set_new(row, "inputs", request_json(loaded, rows[i].asked));
        }
        if (rows[i].bounds != NULL) {
            json_object_set_new(row, "output_bounds", outputs_json(loaded, rows[i].bounds));
        }
        json_array_append_new(list, row);
    }
    return list;
}

static json_t *findings_json(const model *loaded, const inspection *found) {
    const snug_engine_info *info = &loaded->info;
    json_t *document = begin_json(loaded);
    json_t *profiles = json_array();
    for (size_t i = 0; i < info->profile_count; i++) {
        json_array_append_new(profiles, profile_json(&info->profiles[i]));
    }
    json_object_set_new(document, "inputs", ports_json(loaded->inputs, info->input_count));
    json_object_set_new(document, "outputs", ports_json(loaded->outputs, info->output_count));
    json_object_set_new(document, "nodes",
                        json_pack("{sI sI sI}", "imported", (json_int_t)info->imported_nodes,
                                  "device", (json_int_t)info->device_nodes, "host",
                                  (json_int_t)info->host_nodes));
    json_object_set_new(document, "weights", json_integer((json_int_t)found->stats.weights));
    json_object_set_new(document, "data_dependent", json_boolean(info->data_dependent));
    json_object_set_new(document, "splits_batches", json_boolean(info->splits_batches));
    json_object_set_new(document, "batch_obstacle",
                        info->batch_obstacle != NULL ? text_json(info->batch_obstacle)
                                                     : json_null());
    json_object_set_new(document, "profiles", profiles);
    json_object_set_new(document, "memory",
                        json_pack("{so so so}", "shapes",
                                  rows_json(loaded, found->shapes, found->shape_count), "profiles",
                                  rows_json(loaded, found->profiles, info->profile_count), "engine",
                                  need_json(&found->engine)));
    if (found->graph != NULL) {
        json_object_set_new(document, "graph", text_json(found->graph));
    }
    return document;
}

bool inspect_command(const model *loaded, const options *given) {
    inspection found = {.stats = SNUG_INIT(snug_engine_stats)};
    TRY(measure_shapes(loaded, given, &found) && measure_profiles(loaded, &found));
    TRY(accepted(snug_engine_statistics(loaded->engine, &found.stats)));
    TRY(!given->graph || read_graph(loaded, &found));
    TRY(given->svg == NULL || draw_plan(loaded, &found.shapes[0], given->svg));
    if (given->json) {
        print_json(findings_json(loaded, &found));
        return true;
    }
    print_summary(loaded, &found);
    print_memory(loaded, &found);
    if (loaded->info.data_dependent && found.shape_count > 0) {
        print_bounds(loaded, &found);
    }
    if (found.graph != NULL) {
        print_graph(found.graph);
    }
    return true;
}
