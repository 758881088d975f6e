/* Opens a model, and remembers enough to save it later without holding its bytes: the digest of
 * the file and of each piece of external data. Saving reads them again and compares. */
#include "store/source.h"

#include <string.h>
#include <sys/stat.h>

#include "onnx/import.h"
#include "onnx/metadata.h"
#include "store/file.h"
#include "store/file_folder.h"
#include "store/file_kind.h"

typedef struct external_record {
    const char *location;
    size_t offset;
    size_t length;
    sn_digest digest;
} external_record;

struct sn_source {
    sn_arena arena;
    char *path;       /* NULL for memory, whose content is never dropped */
    sn_blob *content; /* or NULL */
    sn_digest digest;
    sn_folder folder;
    bool imported;
    SN_VECTOR(external_record) records; /* in the order of reading */
    bool is_engine_file;
    sn_engine_file file; /* its spans last as long as the content */
    sn_settings settings;
    snug_metadata metadata;
    sn_extra_outputs exposure;
};

static sn_digest digest_of_file(const sn_blob *content) {
    return sn_is_engine_file(content) ? sn_engine_file_digest(content)
                                      : sn_digest_of(content->data, content->size);
}

static snug_status check_unchanged(sn_digest found, sn_digest expected, const char *name) {
    if (!sn_digests_equal(found, expected)) {
        return sn_fail(SNUG_IO_ERROR, "'%s' has changed since the model was loaded", name);
    }
    return SNUG_OK;
}

static snug_status read_again(const sn_source *source, sn_blob **content) {
    SN_TRY(sn_file_read(source->path, content));
    snug_status status = check_unchanged(digest_of_file(*content), source->digest, source->path);
    if (status != SNUG_OK) {
        sn_blob_release(*content);
        *content = NULL;
    }
    return status;
}

/* ---- External data during import ---- */

typedef struct piece_index {
    sn_source *source;
    sn_map pieces; /* by piece_key: what a .snug file holds, or what was read from the folder */
} piece_index;

static sn_digest piece_key(const char *location, size_t offset, size_t length) {
    const sn_digest parts[] = {sn_digest_of(location, strlen(location)), {offset, length}};
    return sn_digest_of(parts, sizeof parts);
}

static snug_status record_piece(piece_index *index, const char *location, size_t offset,
                                const sn_blob *data) {
    sn_source *source = index->source;
    sn_digest key = piece_key(location, offset, data->size);
    if (sn_map_get(&index->pieces, &key, sizeof key) != NULL) {
        return SNUG_OK;
    }
    sn_digest digest = sn_digest_of(data->data, data->size);
    if (source->imported) {
        SN_TRY(
            check_unchanged(digest, source->records.items[index->pieces.count].digest, location));
    } else {
        const external_record record = {sn_arena_string(&source->arena, location, strlen(location)),
                                        offset, data->size, digest};
        SN_TRY(record.location != NULL ? sn_vector_push(&source->records, record)
                                       : sn_fail_host_memory());
    }
    return sn_map_put(&index->pieces, &key, sizeof key, source);
}

static snug_status read_from_folder(void *user, const char *location, size_t offset, size_t length,
                                    sn_blob **data, sn_digest *file) {
    piece_index *index = user;
    sn_blob *blob;
    SN_TRY(sn_folder_read(&index->source->folder, location, offset, length, &blob, file));
    snug_status status = record_piece(index, location, offset, blob);
    if (status != SNUG_OK) {
        sn_blob_release(blob);
        return status;
    }
    *data = blob;
    return SNUG_OK;
}

static snug_status read_from_engine_file(void *user, const char *location, size_t offset,
                                         size_t length, sn_blob **data, sn_digest *file) {
    const piece_index *index = user;
    sn_digest key = piece_key(location, offset, length);
    const sn_span *content = sn_map_get(&index->pieces, &key, sizeof key);
    if (content == NULL || content->size != length) {
        return sn_fail(SNUG_INVALID_MODEL, "the engine file lacks the external data '%.200s'",
                       location);
    }
    *file = sn_digest_of(location, strlen(location));
    sn_blob *whole = index->source->content;
    /* Import may normalise what it gets, so it gets no part of a copy that is kept for saving. */
    if (index->source->path != NULL) {
        size_t start = (size_t)((const char *)content->data - (const char *)whole->data);
        return sn_blob_slice(whole, start, length, data);
    }
    SN_TRY(sn_blob_create(length, data));
    memcpy((*data)->data, content->data, length);
    return SNUG_OK;
}

/* ---- Importing ---- */

static snug_status import_engine_file(piece_index *index, sn_model **model) {
    sn_blob *content = index->source->content;
    const sn_engine_file *file = &index->source->file;
    for (size_t i = 0; i < file->piece_count; i++) {
        const sn_external_piece *piece = &file->pieces[i];
        sn_digest key = piece_key(piece->location, piece->offset, piece->content.size);
        SN_TRY(sn_map_put(&index->pieces, &key, sizeof key, (void *)&piece->content));
    }
    sn_blob *onnx;
    size_t start = (size_t)((const char *)file->model.data - (const char *)content->data);
    SN_TRY(sn_blob_slice(content, start, file->model.size, &onnx));
    snug_status status =
        sn_onnx_import(onnx, &(sn_external_reader){read_from_engine_file, index, onnx},
                       &index->source->exposure, model);
    sn_blob_release(onnx);
    return status;
}

static snug_status check_content(sn_source *source) {
    snug_status status = source->is_engine_file
                             ? sn_engine_file_parse(source->content, &source->arena, &source->file)
                             : sn_refuse_foreign_file(source->content);
    if (status != SNUG_OK) {
        sn_source_drop_content(source);
    }
    return status;
}

void sn_source_expose(sn_source *source, const sn_extra_outputs *exposure) {
    source->exposure = *exposure;
}

snug_status sn_source_import(sn_source *source, sn_model **model) {
    if (source->content == NULL) {
        SN_TRY(read_again(source, &source->content));
        SN_TRY(check_content(source));
    }
    piece_index index = {.source = source};
    const sn_external_reader from_folder = {read_from_folder, &index, NULL};
    snug_status status =
        source->is_engine_file
            ? import_engine_file(&index, model)
            : sn_onnx_import(source->content, source->path != NULL ? &from_folder : NULL,
                             &source->exposure, model);
    sn_map_release(&index.pieces, NULL);
    if (!source->imported) {
        source->imported = status == SNUG_OK;
        source->records.count = source->imported ? source->records.count : 0;
    }
    return status;
}

void sn_source_drop_content(sn_source *source) {
    if (source->path != NULL) {
        sn_blob_release(source->content);
        source->content = NULL;
    }
}

/* ---- Opening ---- */

static snug_status read_metadata(sn_source *source) {
    sn_span model = source->is_engine_file
                        ? source->file.model
                        : (sn_span){source->content->data, source->content->size};
    return sn_onnx_read_metadata((sn_bytes){model.data, model.size}, &source->arena,
                                 &source->metadata);
}

static snug_status identify(sn_source *source) {
    source->is_engine_file = sn_is_engine_file(source->content);
    SN_TRY(check_content(source));
    source->digest = digest_of_file(source->content);
    source->settings = source->file.settings;
    return read_metadata(source);
}

/* Exporters overwrite ONNX files in place, so only a .snug file stays mapped. An ONNX file is just
 * hashed for now, since the cache may well have its engine. */
static snug_status read_lightly(sn_source *source, const char *path) {
    SN_TRY(sn_file_map(path, &source->content));
    if (sn_is_engine_file(source->content)) {
        return SNUG_OK;
    }
    SN_TRY(read_metadata(source));
    sn_blob_release(source->content);
    source->content = NULL;
    return sn_digest_of_file(path, &source->digest);
}

static snug_status open_path(sn_source *source, const char *path, bool lightly) {
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode)) {
        return sn_fail(SNUG_INVALID_MODEL, "%s: this is a folder; " SN_EXPECTED_FILE, path);
    }
    SN_TRY_IN(sn_refuse_oversized_file(path), "%s", path);
    SN_TRY(lightly ? read_lightly(source, path) : sn_file_read(path, &source->content));
    SN_TRY_IN(sn_real_path(path, &source->path), "%s", path);
    SN_TRY_IN(sn_folder_of(path, &source->folder), "%s", path);
    SN_TRY_IN(source->content != NULL ? identify(source) : SNUG_OK, "%s", path);
    return SNUG_OK;
}

static snug_status open_memory(sn_source *source, const void *bytes, size_t size) {
    SN_TRY(sn_blob_create(size, &source->content));
    if (size > 0) {
        memcpy(source->content->data, bytes, size);
    }
    return identify(source);
}

static snug_status hand_over(snug_status status, sn_source *opened, sn_source **source) {
    if (status != SNUG_OK) {
        sn_source_release(opened);
        return status;
    }
    *source = opened;
    return SNUG_OK;
}

snug_status sn_source_open(const char *path, bool lightly, sn_source **source) {
    sn_source *opened = sn_alloc(1, sizeof *opened);
    return opened != NULL ? hand_over(open_path(opened, path, lightly), opened, source)
                          : sn_fail_host_memory();
}

snug_status sn_source_open_memory(const void *bytes, size_t size, sn_source **source) {
    sn_source *opened = sn_alloc(1, sizeof *opened);
    return opened != NULL ? hand_over(open_memory(opened, bytes, size), opened, source)
                          : sn_fail_host_memory();
}

void sn_source_release(sn_source *source) {
    if (source == NULL) {
        return;
    }
    sn_arena_release(&source->arena);
    sn_free(source->path);
    sn_blob_release(source->content);
    sn_folder_release(&source->folder);
    sn_vector_release(&source->records);
    sn_free(source);
}

sn_digest sn_source_digest(const sn_source *source) {
    sn_digest digest = source->digest;
    for (size_t i = 0; i < source->records.count; i++) {
        const sn_digest pair[] = {digest, source->records.items[i].digest};
        digest = sn_digest_of(pair, sizeof pair);
    }
    return digest;
}

const char *sn_source_path(const sn_source *source) {
    return source->path;
}

const sn_settings *sn_source_settings(const sn_source *source) {
    return source->is_engine_file ? &source->settings : NULL;
}

const snug_metadata *sn_source_metadata(const sn_source *source) {
    return &source->metadata;
}

sn_span sn_source_extras(const sn_source *source) {
    return source->content != NULL ? source->file.extras : (sn_span){0};
}

/* ---- Saving ---- */

/* What must stay in memory until the file is written. */
typedef struct gathering {
    sn_arena arena;
    sn_blob *content;
    SN_VECTOR(sn_blob *) pieces;
} gathering;

static snug_status gather_pieces(const sn_source *source, gathering *held, sn_engine_file *file) {
    size_t count = source->records.count;
    sn_external_piece *pieces = sn_arena_alloc(&held->arena, SN_MAX(count, 1), sizeof *pieces);
    if (pieces == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_vector_reserve(&held->pieces, count));
    for (size_t i = 0; i < count; i++) {
        const external_record *record = &source->records.items[i];
        sn_blob *data;
        sn_digest identity;
        SN_TRY(sn_folder_read(&source->folder, record->location, record->offset, record->length,
                              &data, &identity));
        held->pieces.items[held->pieces.count++] = data;
        SN_TRY(check_unchanged(sn_digest_of(data->data, data->size), record->digest,
                               record->location));
        pieces[i] = (sn_external_piece){record->location, record->offset, {data->data, data->size}};
    }
    file->pieces = pieces;
    file->piece_count = count;
    return SNUG_OK;
}

static snug_status gather(const sn_source *source, gathering *held, sn_engine_file *file) {
    if (source->path != NULL) {
        SN_TRY(read_again(source, &held->content));
    } else {
        held->content = sn_blob_retain(source->content);
    }
    if (source->is_engine_file) {
        return sn_engine_file_parse(held->content, &held->arena, file);
    }
    file->model = (sn_span){held->content->data, held->content->size};
    return gather_pieces(source, held, file);
}

snug_status sn_source_save(const sn_source *source, const sn_settings *settings, sn_span extras,
                           const char *path) {
    gathering held = {0};
    sn_engine_file file = {0};
    snug_status status = gather(source, &held, &file);
    if (status == SNUG_OK) {
        file.settings = *settings;
        file.extras = extras.size > 0 ? extras : file.extras;
        status = sn_engine_file_write(&file, path);
    } else {
        sn_prefix_message("cannot save '%s'", path);
    }
    for (size_t i = 0; i < held.pieces.count; i++) {
        sn_blob_release(held.pieces.items[i]);
    }
    sn_vector_release(&held.pieces);
    sn_blob_release(held.content);
    sn_arena_release(&held.arena);
    return status;
}
