/* Reads Triton's repository layout, and plain folders of model files. */
#include "core/layout.h"
#include "support/unicode.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_VERSION_DIGITS 18

/* Links may make a circle of folders. */
#define MAX_FOLDER_DEPTH 6

/* `path` is lent. Hidden entries are passed over. */
typedef bool (*visitor)(void *user, const char *name, const char *path, bool is_folder);

static bool visit_folder(const char *folder, visitor visit, void *user) {
    DIR *stream = opendir(folder);
    TRY(stream != NULL || reject("cannot read the folder %s: %m", folder));
    bool valid = true;
    for (const struct dirent *entry; valid && (entry = readdir(stream)) != NULL;) {
        if (entry->d_name[0] != '.') {
            buffer path = {0};
            buffer_print(&path, "%s/%s", folder, entry->d_name);
            struct stat status;
            bool is_folder = stat(buffer_text(&path), &status) == 0 && S_ISDIR(status.st_mode);
            valid = !path.failed && visit(user, entry->d_name, path.data, is_folder);
            buffer_release(&path);
        }
    }
    closedir(stream);
    return valid;
}

static bool is_model_file(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot != NULL && (strcasecmp(dot, ".onnx") == 0 || strcasecmp(dot, ".snug") == 0);
}

static bool add_model(void *user, const char *name, const char *path, bool is_folder) {
    listing *found = user;
    if (!is_folder && !is_model_file(name)) {
        return true;
    }
    listed_model *items = reallocarray(found->items, found->count + 1, sizeof *items);
    TRY(obtained(items));
    found->items = items;
    listed_model *model = &items[found->count++];
    *model = (listed_model){.name = public_name(name), .path = strdup(path), .is_file = !is_folder};
    TRY(obtained(model->name) && obtained(model->path));
    if (model->is_file) {
        *strrchr(model->name, '.') = '\0';
    }
    return true;
}

static int compare_models(const void *a, const void *b) {
    const listed_model *first = a;
    const listed_model *second = b;
    int order = strcmp(first->name, second->name);
    return order != 0 ? order : strcmp(first->path, second->path);
}

bool list_models(const char *repository, listing *found) {
    *found = (listing){0};
    TRY(visit_folder(repository, add_model, found));
    if (found->count > 0) {
        qsort(found->items, found->count, sizeof *found->items, compare_models);
    }
    return true;
}

void release_listing(listing *found) {
    for (size_t i = 0; i < found->count; i++) {
        free(found->items[i].name);
        free(found->items[i].path);
    }
    free(found->items);
}

static const char *last_part(const char *path) {
    return strrchr(path, '/') + 1;
}

bool find_listed(const listing *found, const char *name, const listed_model **model) {
    *model = NULL;
    for (size_t i = 0; i < found->count; i++) {
        const listed_model *item = &found->items[i];
        if (strcmp(item->name, name) == 0) {
            TRY(*model == NULL || reject("both %s and %s have this name: remove one",
                                         last_part((*model)->path), last_part(item->path)));
            *model = item;
        }
    }
    return *model != NULL || reject_as(PROBLEM_NOT_FOUND, "it is not in the repository");
}

int64_t parse_version(const char *text) {
    size_t digits = strspn(text, "0123456789");
    bool valid = digits > 0 && text[digits] == '\0' && (text[0] != '0' || digits == 1) &&
                 digits <= MAX_VERSION_DIGITS;
    return valid ? strtoll(text, NULL, 10) : -1;
}

/* Keeps the list in rising order. */
static bool add_version(void *user, const char *name, const char *path, bool is_folder) {
    (void)path;
    integers *list = user;
    int64_t version = is_folder ? parse_version(name) : -1;
    if (version < 0) {
        return true;
    }
    int64_t *items = reallocarray(list->items, list->count + 1, sizeof *items);
    TRY(obtained(items));
    list->items = items;
    size_t place = list->count++;
    for (; place > 0 && items[place - 1] > version; place--) {
        items[place] = items[place - 1];
    }
    items[place] = version;
    return true;
}

bool choose_versions(const listed_model *model, const serving_config *config, integers *chosen) {
    *chosen = (integers){0};
    TRY(model->is_file ? add_version(chosen, "1", model->path, true)
                       : visit_folder(model->path, add_version, chosen));
    /* An ensemble's version is an empty folder, which copying a repository often loses. */
    TRY(chosen->count > 0 || config->steps.step_count == 0 ||
        add_version(chosen, "1", model->path, true));
    TRY(chosen->count > 0 || reject("it has no version: expected a file such as 1/model.onnx"));
    for (size_t i = 0; i < config->versions.count; i++) {
        TRY(integers_include(chosen, config->versions.items[i]) ||
            reject("version_policy asks for version %lld, which has no folder",
                   (long long)config->versions.items[i]));
    }
    size_t kept = 0;
    for (size_t i = 0; i < chosen->count; i++) {
        bool is_recent = (int64_t)(chosen->count - i) <= config->latest_count;
        if (config->policy == VERSIONS_ALL || (config->policy == VERSIONS_LATEST && is_recent) ||
            integers_include(&config->versions, chosen->items[i])) {
            chosen->items[kept++] = chosen->items[i];
        }
    }
    chosen->count = kept;
    return kept > 0 || reject("version_policy leaves no version to serve");
}

static bool version_has(const listed_model *model, int64_t version, const char *name,
                        buffer *path) {
    path->size = 0;
    buffer_print(path, "%s/%lld/%s", model->path, (long long)version, name);
    struct stat status;
    TRY(stat(buffer_text(path), &status) == 0);
    if (S_ISDIR(status.st_mode)) { /* Triton's form for a model with external data */
        buffer_print(path, "/model.onnx");
    }
    return !path->failed;
}

static bool has_default_file(const listed_model *model, int64_t version, buffer *path) {
    return version_has(model, version, "model.onnx", path) ||
           version_has(model, version, "model.snug", path);
}

/* The ONNX file has the plan's name but for the extension, or else the usual name. */
static bool find_beside_plan(const listed_model *model, const char *plan, int64_t version,
                             buffer *path) {
    const char *dot = strrchr(plan, '.');
    size_t stem = dot != NULL && strchr(dot, '/') == NULL ? (size_t)(dot - plan) : strlen(plan);
    buffer name = {0};
    buffer_print(&name, "%.*s.onnx", (int)stem, plan);
    bool is_found =
        (!name.failed && version_has(model, version, name.data, path)) ||
        has_default_file(model, version, path) ||
        reject("Snug cannot read a TensorRT plan: put the ONNX file that %s was built from beside "
               "it, as %lld/%s",
               plan, (long long)version, buffer_text(&name));
    buffer_release(&name);
    return is_found;
}

bool find_model_file(const listed_model *model, const serving_config *config, int64_t version,
                     buffer *path) {
    if (model->is_file) {
        buffer_print(path, "%s", model->path);
        return !path->failed;
    }
    const char *name = config->model.model_filename;
    if (name == NULL ? config->is_for_tensorrt || version_has(model, version, "model.plan", path)
                     : config->is_for_tensorrt && !is_model_file(name)) {
        return find_beside_plan(model, name != NULL ? name : "model.plan", version, path);
    }
    return (name != NULL ? version_has(model, version, name, path)
                         : has_default_file(model, version, path)) ||
           reject("there is no file %lld/%s", (long long)version,
                  name != NULL ? name : "model.onnx");
}

typedef struct file_digest {
    uint64_t sum; /* a sum, since a folder lists its entries in any order */
    int depth;
} file_digest;

static bool add_to_digest(void *user, const char *name, const char *path, bool is_folder) {
    (void)name;
    file_digest *digest = user;
    struct stat status;
    int64_t facts[4] = {0};
    if (!is_folder && stat(path, &status) == 0) {
        facts[0] = status.st_size;
        facts[1] = status.st_mtim.tv_sec;
        facts[2] = status.st_mtim.tv_nsec;
        facts[3] = (int64_t)status.st_ino;
    }
    digest->sum += XXH3_64bits_withSeed(facts, sizeof facts, XXH3_64bits(path, strlen(path)));
    if (is_folder && digest->depth < MAX_FOLDER_DEPTH) {
        digest->depth++;
        visit_folder(path, add_to_digest, digest);
        digest->depth--;
    }
    return true;
}

uint64_t fingerprint_files(const listed_model *model) {
    file_digest digest = {0};
    add_to_digest(&digest, model->name, model->path, !model->is_file);
    return digest.sum | 1;
}

bool read_config_file(const listed_model *model, buffer *text) {
    buffer path = {0};
    buffer_print(&path, "%s/config.pbtxt", model->path);
    struct stat status;
    bool valid =
        !path.failed && (model->is_file || (lstat(path.data, &status) != 0 && errno == ENOENT) ||
                         buffer_add_file(text, path.data, MAX_CONFIG_BYTES));
    buffer_release(&path);
    return valid;
}
