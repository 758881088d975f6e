/* Reads and writes the .snug file. */
#include "store/file.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "store/file_model.h"

#define FORMAT_VERSION 1
#define SECTION_ALIGNMENT 4096
#define PIECE_ALIGNMENT 64

static const uint8_t magic[8] = {0x89, 'S', 'N', 'U', 'G', '\r', '\n', 0x1a};

/* These two lie in the file as they do in memory. */
typedef struct file_header {
    uint8_t magic[8];
    uint64_t version;
    sn_digest checksum; /* of all that follows it */
    uint64_t size;
    uint64_t section_count;
} file_header;

typedef struct section_entry {
    uint32_t type;
    uint32_t flags;
    uint64_t offset;
    uint64_t size;
} section_entry;

_Static_assert(sizeof(file_header) == 48 && sizeof(section_entry) == 24, "no padding");

enum {
    SECTION_SETTINGS = 1,
    SECTION_MODEL = 2,
    SECTION_EXTERNAL_DATA = 3,
    SECTION_ARITHMETIC = 4,  /* present only if it differs from the defaults */
    SECTION_EXTRAS = 5,      /* present only if there are any */
    SECTION_CALIBRATION = 6, /* present only for int8 and fp8; empty if the model is quantised */
    SECTION_COUNT = 6,
    SECTION_REQUIRED = 1 << 0, /* a reader that does not know the type must refuse the file */
};

static sn_digest checksum_of(const sn_blob *content) {
    size_t start = offsetof(file_header, size);
    return sn_digest_of((const uint8_t *)content->data + start, content->size - start);
}

bool sn_is_engine_file(const sn_blob *content) {
    return content->size > 4 &&
           memcmp(content->data, magic, SN_MIN(content->size, sizeof magic)) == 0;
}

sn_digest sn_engine_file_digest(const sn_blob *content) {
    return sn_digest_of(content->data, SN_MIN(content->size, sizeof(file_header)));
}

/* ---- Writing ---- */

/* With no data it only measures, so one routine both sizes the file and fills it. */
typedef struct section_writer {
    uint8_t *data;
    size_t at;
} section_writer;

static void put_at(const section_writer *out, size_t at, const void *bytes, size_t size) {
    if (out->data != NULL && size > 0) {
        memcpy(out->data + at, bytes, size);
    }
}

static void put(section_writer *out, const void *bytes, size_t size) {
    put_at(out, out->at, bytes, size);
    out->at += size;
}

static void put_number(section_writer *out, uint64_t number) {
    put(out, &number, sizeof number);
}

static void put_string(section_writer *out, const char *string) {
    put_number(out, strlen(string));
    put(out, string, strlen(string));
}

static void put_shape(section_writer *out, const snug_shape *shape) {
    put_number(out, (uint64_t)shape->rank);
    put(out, shape->dims, (size_t)shape->rank * sizeof(int64_t));
}

static void put_settings(section_writer *out, const sn_engine_file *file) {
    put_number(out, file->settings.precision);
    put_number(out, file->settings.profile_count);
    for (size_t i = 0; i < file->settings.profile_count; i++) {
        const snug_profile *profile = &file->settings.profiles[i];
        put_number(out, profile->range_count);
        for (size_t k = 0; k < profile->range_count; k++) {
            put_string(out, profile->ranges[k].input);
            put_shape(out, &profile->ranges[k].min);
            put_shape(out, &profile->ranges[k].opt);
            put_shape(out, &profile->ranges[k].max);
        }
    }
}

static void put_model(section_writer *out, const sn_engine_file *file) {
    out->at += sn_copy_model_aligned(file->model, out->data != NULL ? out->data + out->at : NULL);
}

static void put_pieces(section_writer *out, const sn_engine_file *file) {
    put_number(out, file->piece_count);
    for (size_t i = 0; i < file->piece_count; i++) {
        const sn_external_piece *piece = &file->pieces[i];
        put_string(out, piece->location);
        put_number(out, piece->offset);
        put_number(out, piece->content.size);
        out->at = sn_round_up(out->at, PIECE_ALIGNMENT);
        put(out, piece->content.data, piece->content.size);
    }
}

static void put_arithmetic(section_writer *out, const sn_engine_file *file) {
    put_number(out, file->settings.loop_limit);
    put_number(out, file->settings.fp32_node_count);
    for (size_t i = 0; i < file->settings.fp32_node_count; i++) {
        put_string(out, file->settings.fp32_nodes[i]);
    }
    if (file->settings.independent_rows) {
        put_number(out, 1);
    }
}

static void put_extras(section_writer *out, const sn_engine_file *file) {
    put(out, file->extras.data, file->extras.size);
}

static void put_calibration(section_writer *out, const sn_engine_file *file) {
    const sn_calibration *table = file->settings.calibration;
    if (table == NULL) {
        return;
    }
    put_number(out, table->request_count);
    put(out, &table->distance, sizeof table->distance);
    put_number(out, table->layer_count);
    for (size_t i = 0; i < table->layer_count; i++) {
        const snug_calibrated_layer *layer = &table->layers[i];
        const double reals[] = {layer->loss, layer->low, layer->high, layer->result_low,
                                layer->result_high};
        put_string(out, layer->name);
        put_number(out, layer->quantized);
        put(out, reals, sizeof reals);
    }
}

static bool has_section(const sn_engine_file *file, uint32_t type) {
    if (type == SECTION_CALIBRATION) {
        return sn_precision_is_quantized(file->settings.precision);
    }
    if (type == SECTION_ARITHMETIC) {
        return file->settings.loop_limit != 0 || file->settings.fp32_node_count != 0 ||
               file->settings.independent_rows;
    }
    return type != SECTION_EXTRAS || file->extras.size > 0;
}

static uint32_t count_sections(const sn_engine_file *file) {
    uint32_t count = 0;
    for (uint32_t type = 1; type <= SECTION_COUNT; type++) {
        count += has_section(file, type);
    }
    return count;
}

static void put_sections(section_writer *out, const sn_engine_file *file) {
    static void (*const fillers[])(section_writer *, const sn_engine_file *) = {
        [SECTION_SETTINGS] = put_settings,    [SECTION_MODEL] = put_model,
        [SECTION_EXTERNAL_DATA] = put_pieces, [SECTION_ARITHMETIC] = put_arithmetic,
        [SECTION_EXTRAS] = put_extras,        [SECTION_CALIBRATION] = put_calibration,
    };
    section_entry table[SECTION_COUNT];
    uint32_t count = count_sections(file);
    out->at = sizeof(file_header) + count * sizeof *table;
    for (uint32_t type = 1, index = 0; type <= SECTION_COUNT; type++) {
        if (!has_section(file, type)) {
            continue;
        }
        uint32_t flags = type == SECTION_EXTRAS ? 0 : SECTION_REQUIRED;
        size_t start = out->at = sn_round_up(out->at, SECTION_ALIGNMENT);
        fillers[type](out, file);
        table[index++] = (section_entry){type, flags, start, out->at - start};
    }
    put_at(out, sizeof(file_header), table, count * sizeof *table);
}

snug_status sn_engine_file_write(const sn_engine_file *file, const char *path) {
    section_writer measure = {0};
    put_sections(&measure, file);
    sn_blob *content;
    SN_TRY(sn_blob_create(measure.at, &content));
    section_writer out = {.data = memset(content->data, 0, content->size)};
    put_sections(&out, file);

    file_header *header = content->data;
    *header = (file_header){
        .version = FORMAT_VERSION, .size = content->size, .section_count = count_sections(file)};
    memcpy(header->magic, magic, sizeof magic);
    header->checksum = checksum_of(content);
    snug_status status = sn_file_write(path, &(sn_span){content->data, content->size}, 1);
    sn_blob_release(content);
    return status;
}

/* ---- Reading ---- */

typedef struct section_reader {
    sn_span section;
    size_t at;
    sn_arena *arena;
} section_reader;

static snug_status damaged(const char *how) {
    return sn_fail(SNUG_INVALID_MODEL, "the engine file is damaged: %s", how);
}

static snug_status take(section_reader *in, uint64_t size, sn_span *span) {
    if (size > in->section.size - in->at) {
        return damaged("a section ends early");
    }
    *span = (sn_span){(const uint8_t *)in->section.data + in->at, size};
    in->at += size;
    return SNUG_OK;
}

static snug_status take_number(section_reader *in, uint64_t *number) {
    sn_span span;
    SN_TRY(take(in, sizeof *number, &span));
    memcpy(number, span.data, sizeof *number);
    return SNUG_OK;
}

/* Reads a count and allocates that many items. Each takes at least a number of the section. */
static snug_status take_list(section_reader *in, size_t item_size, void **items, size_t *count) {
    uint64_t number;
    SN_TRY(take_number(in, &number));
    if (number > (in->section.size - in->at) / sizeof number) {
        return damaged("a list is longer than its section");
    }
    *count = number;
    *items = sn_arena_alloc(in->arena, SN_MAX(*count, 1), item_size);
    return *items != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status take_string(section_reader *in, const char **string) {
    uint64_t length;
    sn_span span;
    SN_TRY(take_number(in, &length));
    SN_TRY(take(in, length, &span));
    *string = sn_arena_string(in->arena, span.data, span.size);
    return *string != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status take_shape(section_reader *in, snug_shape *shape) {
    uint64_t rank;
    sn_span dims;
    SN_TRY(take_number(in, &rank));
    if (rank > SNUG_MAX_RANK) {
        return damaged("a profile has too many axes");
    }
    SN_TRY(take(in, rank * sizeof(int64_t), &dims));
    shape->rank = (int32_t)rank;
    memcpy(shape->dims, dims.data, dims.size);
    return SNUG_OK;
}

static snug_status take_profile(section_reader *in, snug_profile *profile) {
    void *items;
    SN_TRY(take_list(in, sizeof(snug_profile_range), &items, &profile->range_count));
    snug_profile_range *ranges = items;
    profile->ranges = ranges;
    for (size_t i = 0; i < profile->range_count; i++) {
        SN_TRY(take_string(in, &ranges[i].input));
        SN_TRY(take_shape(in, &ranges[i].min));
        SN_TRY(take_shape(in, &ranges[i].opt));
        SN_TRY(take_shape(in, &ranges[i].max));
    }
    return SNUG_OK;
}

static snug_status take_settings(section_reader *in, sn_settings *settings) {
    uint64_t precision;
    SN_TRY(take_number(in, &precision));
    if (precision > SNUG_PRECISION_FP8) {
        return damaged("its precision is unknown");
    }
    settings->precision = (snug_precision)precision;
    void *items;
    SN_TRY(take_list(in, sizeof(snug_profile), &items, &settings->profile_count));
    snug_profile *profiles = items;
    settings->profiles = profiles;
    for (size_t i = 0; i < settings->profile_count; i++) {
        SN_TRY(take_profile(in, &profiles[i]));
    }
    return SNUG_OK;
}

static snug_status take_arithmetic(section_reader *in, sn_settings *settings) {
    void *items;
    SN_TRY(take_number(in, &settings->loop_limit));
    SN_TRY(take_list(in, sizeof(char *), &items, &settings->fp32_node_count));
    const char **names = items;
    settings->fp32_nodes = names;
    for (size_t i = 0; i < settings->fp32_node_count; i++) {
        SN_TRY(take_string(in, &names[i]));
    }
    uint64_t independent_rows = 0;
    SN_TRY(in->at < in->section.size ? take_number(in, &independent_rows) : SNUG_OK);
    settings->independent_rows = independent_rows != 0;
    return SNUG_OK;
}

static snug_status take_reals(section_reader *in, double *reals, size_t count) {
    sn_span span;
    SN_TRY(take(in, count * sizeof *reals, &span));
    memcpy(reals, span.data, span.size);
    for (size_t i = 0; i < count; i++) {
        if (!(fabs(reals[i]) <= FLT_MAX)) {
            return damaged("a number of its calibration is out of range");
        }
    }
    return SNUG_OK;
}

static snug_status take_calibrated_layer(section_reader *in, snug_calibrated_layer *layer) {
    const char *name;
    uint64_t quantized;
    double reals[5];
    SN_TRY(take_string(in, &name));
    SN_TRY(take_number(in, &quantized));
    SN_TRY(take_reals(in, reals, SN_COUNT_OF(reals)));
    *layer = (snug_calibrated_layer){
        name,           reals[0], quantized != 0, (float)reals[1], (float)reals[2], (float)reals[3],
        (float)reals[4]};
    return SNUG_OK;
}

static snug_status take_calibration(section_reader *in, sn_settings *settings) {
    sn_calibration *table = sn_arena_alloc(in->arena, 1, sizeof *table);
    SN_TRY(table != NULL ? SNUG_OK : sn_fail_host_memory());
    settings->calibration = table;
    table->precision = settings->precision;
    uint64_t requests;
    void *items;
    SN_TRY(take_number(in, &requests));
    SN_TRY(take_reals(in, &table->distance, 1));
    SN_TRY(take_list(in, sizeof *table->layers, &items, &table->layer_count));
    table->request_count = requests;
    table->layers = items;
    for (size_t i = 0; i < table->layer_count; i++) {
        SN_TRY(take_calibrated_layer(in, &table->layers[i]));
    }
    return SNUG_OK;
}

static snug_status take_pieces(section_reader *in, sn_engine_file *file) {
    void *items;
    SN_TRY(take_list(in, sizeof(sn_external_piece), &items, &file->piece_count));
    sn_external_piece *pieces = items;
    file->pieces = pieces;
    for (size_t i = 0; i < file->piece_count; i++) {
        uint64_t offset;
        uint64_t size;
        sn_span padding;
        SN_TRY(take_string(in, &pieces[i].location));
        SN_TRY(take_number(in, &offset));
        SN_TRY(take_number(in, &size));
        SN_TRY(take(in, sn_round_up(in->at, PIECE_ALIGNMENT) - in->at, &padding));
        SN_TRY(take(in, size, &pieces[i].content));
        pieces[i].offset = offset;
    }
    return SNUG_OK;
}

static snug_status check_header(const sn_blob *content, file_header *header) {
    if (content->size < sizeof *header) {
        return sn_fail(SNUG_INVALID_MODEL, "the engine file is truncated within its header");
    }
    memcpy(header, content->data, sizeof *header);
    if (header->version != FORMAT_VERSION) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the engine file has format version %" PRIu64 ", but this release reads "
                       "version %d; build it again from the ONNX model",
                       header->version, FORMAT_VERSION);
    }
    if (header->size > content->size) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the engine file is truncated: it has %zu of its %" PRIu64 " bytes",
                       content->size, header->size);
    }
    sn_digest checksum = checksum_of(content);
    if (memcmp(&checksum, &header->checksum, sizeof checksum) != 0) {
        return damaged("its checksum does not match");
    }
    if (header->section_count > (content->size - sizeof *header) / sizeof(section_entry)) {
        return damaged("its table of sections does not fit");
    }
    return SNUG_OK;
}

/* Records a section in `sections`, by type, if the type is known. */
static snug_status locate_section(const sn_blob *content, size_t index, sn_span *sections) {
    const uint8_t *bytes = content->data;
    section_entry entry;
    memcpy(&entry, bytes + sizeof(file_header) + index * sizeof entry, sizeof entry);
    if (entry.offset % SECTION_ALIGNMENT != 0 || entry.offset > content->size ||
        entry.size > content->size - entry.offset) {
        return damaged("a section is misplaced");
    }
    if (entry.type == 0 || entry.type > SECTION_COUNT) {
        return entry.flags & SECTION_REQUIRED
                   ? sn_fail(SNUG_UNSUPPORTED,
                             "the engine file needs a newer release of Snug (section type %" PRIu32
                             ")",
                             entry.type)
                   : SNUG_OK;
    }
    if (sections[entry.type].data != NULL) {
        return damaged("a section appears twice");
    }
    sections[entry.type] = (sn_span){bytes + entry.offset, entry.size};
    return SNUG_OK;
}

snug_status sn_engine_file_parse(const sn_blob *content, sn_arena *arena, sn_engine_file *file) {
    file_header header;
    SN_TRY(check_header(content, &header));
    sn_span sections[SECTION_COUNT + 1] = {{0}};
    for (size_t i = 0; i < header.section_count; i++) {
        SN_TRY(locate_section(content, i, sections));
    }
    for (int type = 1; type <= SECTION_EXTERNAL_DATA; type++) {
        if (sections[type].data == NULL) {
            return damaged("a section is missing");
        }
    }
    *file = (sn_engine_file){.model = sections[SECTION_MODEL], .extras = sections[SECTION_EXTRAS]};
    if (sections[SECTION_ARITHMETIC].data != NULL) {
        SN_TRY(take_arithmetic(&(section_reader){sections[SECTION_ARITHMETIC], 0, arena},
                               &file->settings));
    }
    SN_TRY(take_settings(&(section_reader){sections[SECTION_SETTINGS], 0, arena}, &file->settings));
    if (sections[SECTION_CALIBRATION].size > 0) {
        SN_TRY(take_calibration(&(section_reader){sections[SECTION_CALIBRATION], 0, arena},
                                &file->settings));
    }
    return take_pieces(&(section_reader){sections[SECTION_EXTERNAL_DATA], 0, arena}, file);
}
