/* DFT and STFT of float32, by Stockham's mixed-radix FFT.
 *
 * There is a stage for each prime factor of the length, so a transform takes the length times the
 * sum of those factors. Several signals go through together, as the innermost axis of the arrays,
 * which keeps the loops long enough for vectors. */
#include <string.h>

#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

#define BLOCK_SIGNALS 16

typedef struct fft_step {
    double signal_cost;
    sn_share twiddles; /* one for all workers: the cosines of every root of unity, then the sines */
    sn_share spectra;  /* two, between which the stages alternate */
} fft_step;

typedef struct fft_job {
    const sn_step *step;
    const sn_frame *frame;
    sn_fourier_args args;
    sn_tensor signals[2]; /* where each begins in the output, and in the input */
} fft_job;

/* [length][signals] complex numbers. */
typedef struct spectrum {
    float *real;
    float *imaginary;
} spectrum;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "DFT") || sn_node_is(node, "STFT")) && sn_cpu_all_float32(node);
}

static int64_t least_factor(int64_t number) {
    for (int64_t factor = 2; factor * factor <= number; factor++) {
        if (number % factor == 0) {
            return factor;
        }
    }
    return number;
}

static snug_status describe(const sn_step *step, const sn_frame *frame, fft_job *job) {
    *job = (fft_job){.step = step, .frame = frame};
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, fourier, &job->args));
    unsigned leading = (1u << (job->args.output.rank - 2)) - 1;
    job->signals[0] = sn_tensor_pick_axes(&job->args.output, leading);
    job->signals[1] = sn_tensor_pick_axes(&job->args.input, leading);
    sn_tensors_collapse(job->signals, SN_COUNT_OF(job->signals));
    return SNUG_OK;
}

static snug_status plan(sn_step *step) {
    fft_job job;
    SN_TRY(describe(step, NULL, &job));
    int64_t length = job.args.length;
    int64_t factor_sum = 0;
    for (int64_t rest = length; rest > 1; rest /= least_factor(rest)) {
        factor_sum += least_factor(rest);
    }
    /* The reference sums over the samples alone, and not over the zeros that pad them. */
    if (factor_sum > 8 * job.args.input.dims[job.args.input.rank - 2] + 64) {
        return sn_cpu_decline("a short signal that is padded to an awkward length");
    }
    fft_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->signal_cost = (double)length * (double)(8 + factor_sum);
    int64_t signals = sn_tensor_count(&job.signals[0]);
    int workers = sn_cpu_workers(step->kernel->device, signals, state->signal_cost);
    SN_TRY(sn_cpu_add_workspace(step, 1, length, 2 * sizeof(float), &state->twiddles));
    return sn_cpu_add_workspace(step, workers, length,
                                (size_t)SN_MIN(signals, BLOCK_SIGNALS) * 4 * sizeof(float),
                                &state->spectra);
}

/* Of a Hermitian input, the mirrored half is counted by doubling: only the real result is kept. */
static void load_signals(const fft_job *job, const float *first, int64_t count, spectrum to) {
    const sn_fourier_args *args = &job->args;
    const sn_tensor *input = &args->input;
    int axis = input->rank - 2;
    int64_t given =
        SN_MIN(input->dims[axis], args->hermitian ? args->length / 2 + 1 : args->length);
    int64_t pitch = sn_last_stride(&job->signals[1]);
    bool is_complex = input->dims[axis + 1] == 2;
    for (int64_t n = 0; n < given; n++) {
        float weight = sn_is_present(&args->window) ? (float)sn_get(&args->window, n, 0, 0, 0) : 1;
        weight *= args->hermitian && n > 0 && 2 * n != args->length ? 2 : 1;
        for (int64_t signal = 0; signal < count; signal++) {
            const float *sample = first + signal * pitch + n * input->strides[axis];
            to.real[n * count + signal] = weight * sample[0];
            to.imaginary[n * count + signal] =
                is_complex ? weight * sample[input->strides[axis + 1]] : 0;
        }
    }
    size_t padding = (size_t)((args->length - given) * count) * sizeof(float);
    memset(to.real + given * count, 0, padding);
    memset(to.imaginary + given * count, 0, padding);
}

/* Before a stage, `from` holds [done][radix][width]: the transforms, `done` long, of each of
 * radix x width interleaved parts. It joins them in sets of `radix` into [done x radix][width]. */
static void run_stage(const float *twiddles, int64_t length, int64_t done, int64_t radix,
                      int64_t signals, spectrum from, spectrum to) {
    int64_t parts = length / (done * radix);
    int64_t width = parts * signals;
    for (int64_t frequency = 0, source = 0; frequency < done * radix; frequency++) {
        float *real = to.real + frequency * width;
        float *imaginary = to.imaginary + frequency * width;
        const float *from_real = from.real + source * radix * width;
        const float *from_imaginary = from.imaginary + source * radix * width;
        memcpy(real, from_real, (size_t)width * sizeof *real);
        memcpy(imaginary, from_imaginary, (size_t)width * sizeof *imaginary);
        for (int64_t term = 1, root = 0; term < radix; term++) {
            root += frequency * parts;
            root -= root >= length ? length : 0;
            float cosine = twiddles[root];
            float sine = twiddles[length + root];
            from_real += width;
            from_imaginary += width;
#pragma omp simd
            for (int64_t at = 0; at < width; at++) {
                real[at] += from_real[at] * cosine - from_imaginary[at] * sine;
                imaginary[at] += from_real[at] * sine + from_imaginary[at] * cosine;
            }
        }
        source = source + 1 < done ? source + 1 : 0;
    }
}

static void store_signals(const fft_job *job, spectrum from, int64_t count, float *first) {
    const sn_tensor *output = &job->args.output;
    int axis = output->rank - 2;
    float scale = job->args.inverse ? 1 / (float)job->args.length : 1;
    for (int64_t part = 0; part < output->dims[axis + 1]; part++) {
        const float *values = part == 0 ? from.real : from.imaginary;
        for (int64_t signal = 0; signal < count; signal++) {
            float *line = first + signal * sn_last_stride(&job->signals[0]) +
                          part * output->strides[axis + 1];
            for (int64_t n = 0; n < output->dims[axis]; n++) {
                line[n * output->strides[axis]] = scale * values[n * count + signal];
            }
        }
    }
}

static void transform_run(const void *context, const sn_cpu_cursor *start, int64_t count,
                          int worker) {
    const fft_job *job = context;
    const fft_step *state = job->step->state;
    const float *twiddles = sn_cpu_share(job->frame, job->step, state->twiddles, 0);
    float *memory = sn_cpu_share(job->frame, job->step, state->spectra, worker);
    int64_t length = job->args.length;
    int64_t size = length * count;
    const spectrum spectra[2] = {{memory, memory + size}, {memory + 2 * size, memory + 3 * size}};
    int current = 0;
    load_signals(job, sn_floats_at(&job->signals[1], start), count, spectra[current]);
    for (int64_t done = 1; done < length; current = 1 - current) {
        int64_t radix = least_factor(length / done);
        run_stage(twiddles, length, done, radix, count, spectra[current], spectra[1 - current]);
        done *= radix;
    }
    store_signals(job, spectra[current], count, sn_floats_at(&job->signals[0], start));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const fft_step *state = step->state;
    fft_job job;
    SN_TRY(describe(step, frame, &job));
    int64_t length = job.args.length;
    float *twiddles = sn_cpu_share(frame, step, state->twiddles, 0);
    double unit = (job.args.inverse ? SN_TURN : -SN_TURN) / (double)length;
    for (int64_t root = 0; root < length; root++) {
        twiddles[root] = (float)cos(unit * (double)root);
        twiddles[length + root] = (float)sin(unit * (double)root);
    }
    sn_cpu_each_run(frame->device, &job.signals[0], BLOCK_SIGNALS, state->signal_cost,
                    transform_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_fft = {
    .name = "fft",
    .accepts = accepts,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
