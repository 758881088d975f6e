/* docs/operators.md lists exactly the operators that import accepts.
 * `build/test_operator_page --write` brings the list up to date. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "onnx/rewrite.h"
#include "support/check.h"

#define PAGE SNUG_SOURCE_DIR "/docs/operators.md"
#define MARK "<!-- The rest is written by `build/test_operator_page --write`. -->\n"

static bool writes;

static int compare_names(const void *a, const void *b) {
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

static void append_table(sn_text *page) {
    SN_VECTOR(const char *) names = {0};
    assert_ok(sn_vector_push(&names, "Constant"));
    for (size_t i = 0; sn_onnx_op_name(i) != NULL; i++) {
        const char *name = sn_onnx_op_name(i);
        if (sn_onnx_op((sn_bytes){0}, (sn_bytes){(const uint8_t *)name, strlen(name)}) != NULL) {
            assert_ok(sn_vector_push(&names, name));
        }
    }
    qsort((void *)names.items, names.count, sizeof *names.items, compare_names);
    sn_text_append(page, "\n| | operators |\n|---|---");
    const char *previous = "";
    for (size_t i = 0; i < names.count; previous = names.items[i++]) {
        if (names.items[i][0] != previous[0]) {
            sn_text_append(page, "%s|\n| %c | %s", i > 0 ? " " : "", names.items[i][0],
                           names.items[i]);
        } else if (strcmp(names.items[i], previous) != 0) {
            sn_text_append(page, ", %s", names.items[i]);
        }
    }
    sn_text_append(page, " |\n");
    sn_vector_release(&names);
}

static void the_page_is_current(void **state) {
    (void)state;
    sn_blob *old = NULL;
    assert_ok(sn_file_read(PAGE, &old));
    const char *mark = memmem(old->data, old->size, MARK, strlen(MARK));
    assert_non_null(mark);
    sn_text page = {0};
    sn_text_append(&page, "%.*s" MARK, (int)(mark - (const char *)old->data), (char *)old->data);
    append_table(&page);
    bool current = page.length == old->size && memcmp(page.chars, old->data, old->size) == 0;
    if (writes) {
        assert_ok(sn_file_write(PAGE, &(sn_span){page.chars, page.length}, 1));
    }
    sn_text_release(&page);
    sn_blob_release(old);
    if (!current && !writes) {
        fail_msg("%s is out of date: run build/test_operator_page --write", PAGE);
    }
}

int main(int count, char **arguments) {
    writes = count == 2 && strcmp(arguments[1], "--write") == 0;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_is_current)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
