/* snug cache: lists and prunes what Snug keeps on disk. */
#include <string.h>
#include <time.h>

#include "commands.h"
#include "report.h"
#include "support/memory.h"
#include "support/text.h"

static const char *kind_name(snug_cache_kind kind) {
    static const char *const names[] = {
        [SNUG_CACHE_ENGINE] = "engine",
        [SNUG_CACHE_KERNEL] = "kernel",
        [SNUG_CACHE_TUNING] = "tuning",
    };
    return (size_t)kind < COUNT_OF(names) ? names[kind] : "other";
}

static const char *time_text(time_t seconds) {
    struct tm local;
    char text[64];
    bool known =
        localtime_r(&seconds, &local) != NULL && strftime(text, sizeof text, "%F %R", &local);
    return known ? format("%s", text) : "?";
}

static void print_total(const snug_cache_listing *listing) {
    printf("%s: %zu %s, %s\n", as_line(listing->folder), listing->count,
           listing->count == 1 ? "entry" : "entries", size_text(listing->bytes));
}

static void print_entries(const snug_cache_listing *listing) {
    table rows = {.alignments = "llrl"};
    add_row(&rows, "kind", "last used", "size", "what");
    for (size_t i = 0; i < listing->count; i++) {
        const snug_cache_entry *entry = &listing->entries[i];
        add_row(&rows, kind_name(entry->kind), time_text(entry->last_use), size_text(entry->bytes),
                entry->label[0] != '\0' ? entry->label : basename(entry->path));
    }
    print_table(&rows);
    putchar('\n');
}

static json_t *listing_json(const snug_cache_listing *listing) {
    json_t *entries = json_array();
    for (size_t i = 0; i < listing->count; i++) {
        const snug_cache_entry *entry = &listing->entries[i];
        json_array_append_new(
            entries, json_pack("{ss so so sI sI}", "kind", kind_name(entry->kind), "path",
                               text_json(entry->path), "label", text_json(entry->label), "bytes",
                               (json_int_t)entry->bytes, "last_use", (json_int_t)entry->last_use));
    }
    return json_pack("{so sI so}", "folder", text_json(listing->folder), "bytes",
                     (json_int_t)listing->bytes, "entries", entries);
}

bool cache_command(const options *given) {
    bool prunes = strcmp(given->operand, "prune") == 0;
    TRY(prunes || strcmp(given->operand, "list") == 0 ||
        misuse("expected list or prune, not '%s'", given->operand));
    const char *folder = given->runtime.cache_dir;
    uint64_t freed = 0;
    TRY(!prunes || accepted(snug_cache_prune(folder, given->runtime.cache_limit, &freed)));
    snug_cache_listing *listing = NULL;
    TRY(accepted(snug_cache_list(folder, &listing)));
    if (given->json) {
        json_t *document = listing_json(listing);
        if (prunes) {
            json_object_set_new(document, "freed", json_integer((json_int_t)freed));
        }
        print_json(document);
    } else {
        if (prunes) {
            printf("freed %s\n", size_text(freed));
        } else if (listing->count > 0) {
            print_entries(listing);
        }
        print_total(listing);
    }
    snug_free(listing);
    return true;
}
