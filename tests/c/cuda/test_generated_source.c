/* Every function and conversion of a formula compiles for the GPU, and the cache keeps the code. */
#include "support/check.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/cuda/device/driver.h"
#include "backend/cuda/pointwise/cubin.h"
#include "backend/cuda/pointwise/source.h"
#include "base/file.h"
#include "base/text.h"
#include "ops/elementwise/pointwise.h"

#define CODE(code, arity, expression) SN_CODE_##code,

static const char small_kernel[] = "__global__ void clear(int *word) { *word = 0; }";

static void need_nvrtc(void) {
    if (sn_load_nvrtc() != SNUG_OK) {
        print_message("%s\n", snug_last_error());
        skip();
    }
}

/* Must come before the first compilation, which would load them if it could find them. */
static void the_builtins_are_loaded_with_nvrtc(void **state) {
    (void)state;
    need_nvrtc();
    int major = 0;
    int minor = 0;
    char file[64];
    sn_nvrtc.nvrtcVersion(&major, &minor);
    snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", major, minor);
    assert_non_null(dlopen(file, RTLD_NOW | RTLD_NOLOAD));
}

static void assert_compiles(const sn_formula *formula, int capability) {
    sn_pointwise_signature signature;
    char *source = NULL;
    sn_blob *cubin = NULL;
    assert_false(formula->overflowed);
    assert_ok(sn_pointwise_source(formula, sn_formula_dtype(formula, formula->count - 1),
                                  &signature, &source));
    assert_ok(sn_cubin_obtain(source, capability, NULL, &cubin));
    assert_memory_equal(cubin->data, "\177ELF", 4);
    sn_blob_release(cubin);
    sn_free(source);
}

/* The results are left unused, which spares the optimiser but not the front end. */
static void assert_functions_compile(const sn_code *codes, size_t count, snug_dtype dtype) {
    sn_formula formula = {0};
    int input = sn_formula_input(&formula, 0, dtype);
    int constant = sn_formula_real(&formula, -2.5, dtype);
    for (size_t i = 0; i < count; i++) {
        sn_formula_apply(&formula, codes[i], dtype, input, constant, input);
    }
    int less = sn_formula_apply(&formula, SN_CODE_LESS, SNUG_BOOL, input, constant, 0);
    sn_formula_apply(&formula, SN_CODE_SELECT, dtype, less, input, constant);
    assert_compiles(&formula, 90);
}

static void every_function_compiles(void **state) {
    (void)state;
    need_nvrtc();
    static const sn_code reals[] = {SN_REAL_FUNCTIONS(CODE)};
    static const sn_code integers[] = {SN_SHARED_INTEGER_FUNCTIONS(CODE) SN_BITWISE_FUNCTIONS(CODE)
                                           SN_COMPARISONS(CODE)};
    assert_functions_compile(reals, SN_COUNT_OF(reals), SNUG_FLOAT16);
    assert_functions_compile(reals, SN_COUNT_OF(reals), SNUG_FLOAT64);
    assert_functions_compile(integers, SN_COUNT_OF(integers), SNUG_INT16);
    assert_functions_compile(integers, SN_COUNT_OF(integers), SNUG_UINT64);
}

static void every_conversion_compiles(void **state) {
    (void)state;
    need_nvrtc();
    static const snug_dtype dtypes[] = {SNUG_FLOAT32, SNUG_UINT8,   SNUG_INT8,   SNUG_UINT16,
                                        SNUG_INT16,   SNUG_INT32,   SNUG_INT64,  SNUG_BOOL,
                                        SNUG_FLOAT16, SNUG_FLOAT64, SNUG_UINT32, SNUG_UINT64,
                                        SNUG_BFLOAT16};
    for (size_t from = 0; from < SN_COUNT_OF(dtypes); from++) {
        sn_formula formula = {0};
        int input = sn_formula_input(&formula, 0, dtypes[from]);
        for (size_t step = 1; step <= SN_COUNT_OF(dtypes); step++) {
            sn_formula_cast(&formula, input, dtypes[(from + step) % SN_COUNT_OF(dtypes)]);
        }
        assert_compiles(&formula, from % 2 == 0 ? 80 : 90);
    }
}

static void failures_are_told_apart(void **state) {
    (void)state;
    need_nvrtc();
    sn_blob *cubin = NULL;
    assert_fails(sn_cubin_obtain("int x = nonsense;", 90, NULL, &cubin), SNUG_INTERNAL_ERROR,
                 "nonsense");
    assert_fails(sn_cubin_obtain(small_kernel, 9990, NULL, &cubin), SNUG_DEVICE_UNAVAILABLE,
                 "cannot compile");
    assert_null(cubin);
}

static void assert_obtains(const char *cache_dir, const sn_blob *expected) {
    sn_blob *cubin = NULL;
    assert_ok(sn_cubin_obtain(small_kernel, 90, cache_dir, &cubin));
    assert_int_equal(cubin->size, expected->size);
    assert_memory_equal(cubin->data, expected->data, expected->size);
    sn_blob_release(cubin);
}

static void the_cache_gives_only_whole_code(void **state) {
    (void)state;
    need_nvrtc();
    char folder[] = "/tmp/snug-cubins-XXXXXX";
    assert_non_null(mkdtemp(folder));
    sn_blob *fresh = NULL;
    assert_ok(sn_cubin_obtain(small_kernel, 90, folder, &fresh));
    assert_null(fresh->parent);

    sn_blob *recalled = NULL;
    assert_ok(sn_cubin_obtain(small_kernel, 90, folder, &recalled));
    assert_non_null(recalled->parent); /* a slice of the file */
    assert_obtains(folder, fresh);

    sn_text path = {0};
    glob_t found;
    sn_text_append(&path, "%s/kernels/*", folder);
    assert_int_equal(glob(sn_text_peek(&path), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    const char *file = found.gl_pathv[0];
    ((char *)recalled->data)[recalled->size / 2] ^= 1;
    assert_ok(sn_file_write(file, &(sn_span){recalled->parent->data, recalled->parent->size}, 1));
    assert_obtains(folder, fresh);
    assert_int_equal(truncate(file, 7), 0);
    assert_obtains(folder, fresh);
    assert_obtains(file, fresh); /* not a folder, so nothing can be kept */

    assert_int_equal(unlink(file), 0);
    path.chars[path.length - 1] = '\0';
    assert_int_equal(rmdir(path.chars), 0);
    assert_int_equal(rmdir(folder), 0);
    globfree(&found);
    sn_text_release(&path);
    sn_blob_release(recalled);
    sn_blob_release(fresh);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_builtins_are_loaded_with_nvrtc),
        cmocka_unit_test(every_function_compiles),
        cmocka_unit_test(every_conversion_compiles),
        cmocka_unit_test(failures_are_told_apart),
        cmocka_unit_test(the_cache_gives_only_whole_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
