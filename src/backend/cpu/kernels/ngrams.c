/* CountGrams. A row's places are hashed by their tokens, so an n-gram is looked for only where its
 * first token is. */
#include "backend/cpu/kernels/reference.h"

#define NO_PLACE (-1)

typedef struct gram_step {
    int bucket_bits;
    sn_share chains; /* each bucket's first place, and then each place's next */
} gram_step;

typedef struct gram_job {
    const sn_step *step;
    const sn_frame *frame;
    sn_count_grams_args args;
} gram_job;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "CountGrams");
}

static double row_cost(const sn_count_grams_args *args) {
    return 30 * (double)(args->tokens.dims[1] + args->grams.dims[0]) + (double)args->output.dims[1];
}

static snug_status plan(sn_step *step) {
    gram_step *state = step->state;
    sn_count_grams_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, NULL, count_grams, &args));
    int64_t places = args.tokens.dims[1];
    state->bucket_bits = 65 - __builtin_clzll((uint64_t)places);
    int workers = sn_cpu_workers(step->kernel->device, args.tokens.dims[0], row_cost(&args));
    return sn_cpu_add_workspace(step, workers, ((int64_t)1 << state->bucket_bits) + places,
                                sizeof(int64_t), &state->chains);
}

static uint64_t bucket_of(const gram_step *state, int64_t token) {
    return (uint64_t)token * 0x9e3779b97f4a7c15U >> (64 - state->bucket_bits);
}

/* With how many spacings the n-gram occurs from this place on. */
static int64_t occurrences_at(const sn_count_grams_args *args, int64_t row, int64_t place,
                              int64_t gram) {
    int64_t start = sn_int_at(&args->grams, gram, SN_GRAM_START);
    int64_t length = sn_int_at(&args->grams, gram, SN_GRAM_LENGTH);
    int64_t most_skipped = length > 1 ? args->most_skipped : 0;
    int64_t count = 0;
    for (int64_t skipped = 0;
         skipped <= most_skipped && place + (length - 1) * (skipped + 1) < args->tokens.dims[1];
         skipped++) {
        int64_t same = 0;
        while (same < length && sn_int_at(&args->tokens, row, place + same * (skipped + 1)) ==
                                    sn_int_at(&args->pool, start + same, 0)) {
            same++;
        }
        count += same == length;
    }
    return count;
}

static void count_row(const gram_job *job, int64_t row, int64_t *firsts) {
    const sn_count_grams_args *args = &job->args;
    const gram_step *state = job->step->state;
    int64_t *nexts = firsts + ((int64_t)1 << state->bucket_bits);
    for (int64_t *first = firsts; first < nexts; first++) {
        *first = NO_PLACE;
    }
    for (int64_t place = 0; place < args->tokens.dims[1]; place++) {
        int64_t *first = &firsts[bucket_of(state, sn_int_at(&args->tokens, row, place))];
        nexts[place] = *first;
        *first = place;
    }
    int64_t gram = 0;
    for (int64_t column = 0; column < args->output.dims[1]; column++) {
        double total = 0;
        for (;
             gram < args->grams.dims[0] && sn_int_at(&args->grams, gram, SN_GRAM_COLUMN) == column;
             gram++) {
            int64_t token = sn_int_at(&args->pool, sn_int_at(&args->grams, gram, SN_GRAM_START), 0);
            int64_t count = 0;
            for (int64_t at = firsts[bucket_of(state, token)]; at != NO_PLACE; at = nexts[at]) {
                count += occurrences_at(args, row, at, gram);
            }
            total = sn_add_occurrences(args, gram, count, total);
        }
        sn_put(&args->output, row, column, 0, 0, total);
    }
}

static void count_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const gram_job *job = context;
    const gram_step *state = job->step->state;
    for (int64_t row = begin; row < end; row++) {
        count_row(job, row, sn_cpu_share(job->frame, job->step, state->chains, worker));
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    gram_job job = {.step = step, .frame = frame};
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, count_grams, &job.args));
    sn_cpu_parallel(frame->device, job.args.tokens.dims[0], row_cost(&job.args), count_rows, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_ngrams = {
    .name = "ngrams",
    .accepts = accepts,
    .plan = plan,
    .step_state_size = sizeof(gram_step),
    .launch = launch,
};
