/* Reads sizes and precisions as users write them. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/arguments.h"

/* Zero if it is no unit. "MB" is decimal; "MiB" and a bare "M" are binary. */
static uint64_t unit_size(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0) {
        return 1;
    }
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (prefix == NULL || !(decimal || unit[1] == '\0' || strcasecmp(unit + 1, "iB") == 0)) {
        return 0;
    }
    uint64_t size = 1;
    for (const char *step = prefixes; step <= prefix; step++) {
        size *= decimal ? 1000 : 1024;
    }
    return size;
}

snug_status snug_parse_size(const char *text, uint64_t *bytes) {
    SN_REQUIRE(text);
    SN_REQUIRE(bytes);
    /* Not strtod, which follows the locale and takes signs, exponents and "inf". */
    const char *at = text + strspn(text, " ");
    long double number = 0;
    long double divisor = 1;
    bool has_digits = false;
    for (bool in_fraction = false; isdigit((unsigned char)*at) || (*at == '.' && !in_fraction);
         at++) {
        if (*at == '.') {
            in_fraction = true;
            continue;
        }
        number = number * 10 + (*at - '0');
        divisor *= in_fraction ? 10 : 1;
        has_digits = true;
    }
    uint64_t unit = unit_size(at + strspn(at, " "));
    long double size = number * (long double)unit / divisor;
    if (!has_digits || unit == 0 || !(size < 0x1p63L)) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "'%s' is not a size: expected one such as 512MiB, 4GB or 1048576", text);
    }
    *bytes = (uint64_t)size;
    return SNUG_OK;
}

static const char *const precision_names[] = {"default", "fp32", "tf32", "fp16",
                                              "bf16",    "int8", "fp8"};

const char *snug_precision_name(snug_precision precision) {
    return (size_t)precision < SN_COUNT_OF(precision_names) ? precision_names[precision]
                                                            : "unknown";
}

snug_status snug_parse_precision(const char *text, snug_precision *precision) {
    SN_REQUIRE(text);
    SN_REQUIRE(precision);
    for (size_t i = 0; i < SN_COUNT_OF(precision_names); i++) {
        if (strcasecmp(text, precision_names[i]) == 0) {
            *precision = (snug_precision)i;
            return SNUG_OK;
        }
    }
    return sn_fail(SNUG_INVALID_ARGUMENT,
                   "unknown precision '%s': expected fp32, tf32, fp16, bf16, int8 or fp8", text);
}
