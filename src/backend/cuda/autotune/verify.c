/* Compares answers at both ends of the output, where ragged tiles and padding meet. */
#include "backend/cuda/autotune/verify.h"

#include <math.h>

#include "backend/cuda/device/calls.h"
#include "ops/element.h"

/* A prime, so that the noise does not repeat along any axis. */
#define NOISE_COUNT 4099
#define END_COUNT 4096

/* Relative L2 distances. They allow for an extra rounding to bfloat16, and for tensor cores. */
#define TOLERANCE 2e-2
#define STRICT_TOLERANCE 1e-4

static void make_noise(snug_dtype dtype, void *memory) {
    const sn_tensor noise = {.data = memory, .dtype = dtype};
    uint32_t state = 1;
    for (int i = 0; i < NOISE_COUNT; i++) {
        state = state * 1664525U + 1013904223U;
        sn_store_real(&noise, i, ldexp(state, -31) - 1);
    }
}

static snug_status fill_bytes(sn_verifier *self, const sn_trial *trial, char *start, size_t size,
                              snug_dtype dtype) {
    sn_device *device = &trial->device->base;
    size_t done = SN_MIN(size, NOISE_COUNT * snug_dtype_size(dtype));
    if (size == 0) {
        return SNUG_OK;
    }
    /* A copy from pageable memory has read it when the call returns. */
    make_noise(dtype, self->noise);
    SN_TRY(sn_cuda_copy(device, trial->stream, start, self->noise, done));
    for (; done < size; done *= 2) {
        SN_TRY(sn_cuda_copy(device, trial->stream, start + done, start, SN_MIN(done, size - done)));
    }
    return SNUG_OK;
}

static snug_status fill(sn_verifier *self, const sn_trial *trial, sn_role role) {
    const sn_problem *problem = trial->problem;
    return fill_bytes(self, trial, trial->addresses.of[role], trial->writable_sizes[role],
                      role <= SN_ROLE_WEIGHTS ? problem->operand_dtype : problem->dtype);
}

/* The output is filled first, so that an algorithm cannot pass by writing nothing. That also
 * restores a residual which it lies over. */
static snug_status answer(sn_verifier *self, const sn_trial *trial, const sn_algorithm *algorithm,
                          char *ends) {
    sn_device *device = &trial->device->base;
    SN_TRY(fill(self, trial, SN_ROLE_OUTPUT));
    SN_TRY(sn_algorithm_launch(trial->device, trial->problem, algorithm, &trial->addresses,
                               trial->stream));
    size_t element = snug_dtype_size(trial->problem->dtype);
    size_t whole = trial->writable_sizes[SN_ROLE_OUTPUT];
    size_t size = SN_MIN(whole, END_COUNT * element);
    const char *output = trial->addresses.of[SN_ROLE_OUTPUT];
    SN_TRY(sn_cuda_copy(device, trial->stream, ends, output, size));
    SN_TRY(sn_cuda_copy(device, trial->stream, ends + size, output + whole - size, size));
    return sn_cuda_wait_stream(device, trial->stream);
}

snug_status sn_verifier_start(sn_verifier *verifier, const sn_trial *trial,
                              const sn_algorithm *first) {
    verifier->noise = sn_alloc(NOISE_COUNT, sizeof(float));
    verifier->expected = sn_alloc(END_COUNT, 2 * sizeof(float));
    verifier->actual = sn_alloc(END_COUNT, 2 * sizeof(float));
    if (verifier->noise == NULL || verifier->expected == NULL || verifier->actual == NULL) {
        return sn_fail_host_memory();
    }
    for (sn_role role = 0; role < SN_ROLE_OUTPUT; role++) {
        SN_TRY(fill(verifier, trial, role));
    }
    SN_TRY(
        fill_bytes(verifier, trial, trial->addresses.moments, trial->moments_size, SNUG_FLOAT32));
    return answer(verifier, trial, first, verifier->expected);
}

snug_status sn_verifier_check(sn_verifier *verifier, const sn_trial *trial,
                              const sn_algorithm *candidate) {
    /* Such a candidate would have the residual apart from its output, but here it is not. */
    void *const *addresses = trial->addresses.of;
    if (candidate->config.form == SN_FORM_BARE &&
        addresses[SN_ROLE_RESIDUAL] == addresses[SN_ROLE_OUTPUT]) {
        return SNUG_OK;
    }
    SN_TRY(answer(verifier, trial, candidate, verifier->actual));
    const sn_tensor expected = {.data = verifier->expected, .dtype = trial->problem->dtype};
    const sn_tensor actual = {.data = verifier->actual, .dtype = trial->problem->dtype};
    size_t whole = trial->writable_sizes[SN_ROLE_OUTPUT] / snug_dtype_size(actual.dtype);
    int64_t count = 2 * (int64_t)SN_MIN(whole, END_COUNT);
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < count; i++) {
        double wanted = sn_load_real(&expected, i);
        double difference = sn_load_real(&actual, i) - wanted;
        if (isfinite(wanted)) {
            error += difference * difference;
            norm += wanted * wanted;
        }
    }
    double tolerance = trial->problem->is_strict ? STRICT_TOLERANCE : TOLERANCE;
    if (error <= tolerance * tolerance * norm) {
        return SNUG_OK;
    }
    return sn_fail(SNUG_INTERNAL_ERROR, "its answer is off by %.2g", sqrt(error / norm));
}

void sn_verifier_release(sn_verifier *verifier) {
    sn_free(verifier->noise);
    sn_free(verifier->expected);
    sn_free(verifier->actual);
}
