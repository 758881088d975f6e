/* Compares tensors, and puts the result into words. */
#include "check/difference.h"

#include <math.h>

#include "shapes.h"
#include "support/tensor.h"
#include "support/text.h"

static size_t count_not_finite(const snug_tensor *tensor, double *largest) {
    size_t count = 0;
    *largest = 0;
    for (size_t i = element_count(&tensor->shape); i-- > 0;) {
        double size = fabs(get_element(tensor, i));
        count += !isfinite(size);
        *largest = isfinite(size) && size > *largest ? size : *largest;
    }
    return count;
}

static void compare_elements(const snug_tensor *fp32, const snug_tensor *trial,
                             difference *result) {
    size_t count = element_count(&fp32->shape);
    bool are_real = is_real(fp32->dtype);
    double scale = result->largest > 0 ? result->largest : 1;
    double distance = 0;
    double norm = 0;
    size_t unequal = 0;
    for (size_t i = 0; i < count; i++) {
        double expected = get_element(fp32, i);
        double actual = get_element(trial, i);
        if (!are_real) {
            unequal += get_bits(fp32, i) != get_bits(trial, i);
        } else if (isfinite(expected) && isfinite(actual)) {
            distance += (actual - expected) / scale * ((actual - expected) / scale);
            norm += expected / scale * (expected / scale);
        } else if (expected != actual && !(isnan(expected) && isnan(actual))) {
            result->overflows += !isfinite(actual);
            distance = INFINITY;
        }
    }
    if (!are_real) {
        result->error = unequal > 0 ? (double)unequal / (double)count : 0;
    } else if (norm > 0) {
        result->error = sqrt(distance / norm);
    } else {
        result->error = distance > 0 ? INFINITY : 0;
    }
}

difference compare_tensors(const snug_tensor *fp32, const snug_tensor *trial, double tolerance) {
    difference result = {.error = INFINITY, .shape = trial->shape, .fp32_shape = fp32->shape};
    result.fp32_overflows = count_not_finite(fp32, &result.largest);
    bool aligned = same_shape(&fp32->shape, &trial->shape);
    if (aligned) {
        compare_elements(fp32, trial, &result);
    } else if (result.fp32_overflows == 0) {
        double largest;
        result.overflows = count_not_finite(trial, &largest);
    }
    if (result.overflows > 0) {
        result.found = PARTS_BY_OVERFLOW;
    } else if (result.error > tolerance) {
        result.found = aligned && is_real(fp32->dtype) ? PARTS_BY_ERROR : PARTS_BY_CHOICE;
    }
    return result;
}

const char *verdict_name(verdict found) {
    static const char *const names[] = {"agrees", "error", "choice", "overflow"};
    return names[found];
}

const char *difference_text(const difference *found) {
    if (found->found == PARTS_BY_OVERFLOW) {
        return format("%zu of %zu values are infinite or NaN, where fp32 reaches %.3g",
                      found->overflows, element_count(&found->shape), found->largest);
    }
    if (!same_shape(&found->shape, &found->fp32_shape)) {
        return format("the shape is %s, and %s in fp32", shape_text(&found->shape),
                      shape_text(&found->fp32_shape));
    }
    if (found->found == PARTS_BY_CHOICE) {
        return format("%.3g%% of the elements differ", 100 * found->error);
    }
    if (element_count(&found->shape) == 0) {
        return "empty in both, which shows little";
    }
    return format("error %.2g%s", found->error,
                  found->fp32_overflows > 0
                      ? format("; %zu values are not finite in fp32", found->fp32_overflows)
                      : "");
}
