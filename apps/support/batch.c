/* Gathers a batch's inputs, runs it, and shares its outputs out by rows. */
#include "support/batch.h"

#include <stdlib.h>

#include "support/clock.h"
#include "support/host_pool.h"
#include "support/protocol.h"

/* Memory that a run needs of its own: on the host or on the GPU, never both. */
typedef struct staging {
    buffer on_host;
    piece on_device;
} staging;

typedef struct batch_output {
    staging own;
    piece written; /* where the run put it */
    piece target;  /* where a member that runs alone wants it, if anywhere */
    snug_shape shape;
} batch_output;

struct batch_results {
    atomic_int references;
    int64_t rows;
    size_t count;
    batch_output items[];
};

/* One run in progress. */
typedef struct batch {
    const batch_runner *with;
    batch_member *members;
    bool is_merged;
    bool stays_on_device;
    batch_results *outcome;
    size_t held; /* these two are for the output allocator, which may run on another thread */
    problem refusal;
} batch;

int64_t count_mergeable_rows(const signature *form, const batch_input *inputs) {
    for (size_t i = 0; i < form->inputs.count; i++) {
        const snug_shape *shape = &inputs[i].shape;
        if (form->inputs.items[i].has_default || shape->rank <= 0 ||
            shape->dims[0] != inputs[0].shape.dims[0]) {
            return 0;
        }
    }
    return form->has_independent_rows && form->inputs.count > 0 ? inputs[0].shape.dims[0] : 0;
}

bool can_merge(const signature *form, const batch_member *a, const batch_member *b) {
    TRY(a->rows > 0 && b->rows > 0);
    for (size_t i = 0; i < form->inputs.count; i++) {
        snug_shape any_rows = a->inputs[i].shape;
        any_rows.dims[0] = -1;
        TRY(shapes_agree(&any_rows, &b->inputs[i].shape));
    }
    return true;
}

/* `gpu` is NULL for the host. */
static bool stage(staging *own, device *gpu, size_t bytes, piece *memory) {
    if (gpu != NULL && bytes > 0) {
        TRY(allocate_piece(gpu, bytes, &own->on_device));
        *memory = own->on_device;
        return true;
    }
    TRY(buffer_reserve(&own->on_host, bytes));
    *memory = (piece){.data = own->on_host.data, .bytes = bytes};
    return true;
}

static void release_staging(staging *own) {
    buffer_release(&own->on_host);
    free_piece(&own->on_device);
}

static bool is_reachable(const batch *self, piece memory) {
    return memory.holder == NULL || memory.holder == self->with->place;
}

static void point_tensor(snug_tensor *tensor, piece memory) {
    tensor->data = memory.data;
    tensor->location = memory.holder != NULL ? SNUG_DEVICE : SNUG_HOST;
}

/* ---- Inputs ---- */

#define FOR_PIECES(part, self, index)                                                              \
    for (const batch_member *member = (self)->members; member != NULL; member = member->next)      \
        for (const piece *part = member->inputs[index].pieces;                                     \
             part < member->inputs[index].pieces + member->inputs[index].piece_count; part++)

/* Kernels count on a boolean being 0 or 1, and a client may send any byte. */
static void normalise_booleans(piece memory) {
    for (size_t i = 0; i < memory.bytes; i++) {
        memory.data[i] = (char)(memory.data[i] != 0);
    }
}

static bool gather_input(const batch *self, size_t index, staging *own, piece *memory) {
    bool is_boolean = self->with->form->inputs.items[index].dtype == SNUG_BOOL;
    device *gpu = is_boolean ? NULL : self->with->place;
    size_t bytes = 0;
    size_t count = 0;
    FOR_PIECES (part, self, index) {
        TRY(!__builtin_add_overflow(bytes, part->bytes, &bytes) || obtained(NULL));
        gpu = part->holder == gpu ? gpu : NULL;
        *memory = *part;
        count++;
    }
    if (count == 1 && !is_boolean && is_reachable(self, *memory)) {
        return true;
    }
    TRY(stage(own, gpu, bytes, memory));
    piece next = *memory;
    FOR_PIECES (part, self, index) {
        TRY(copy_piece(next, *part));
        next.data += part->bytes;
    }
    if (is_boolean) {
        normalise_booleans(*memory);
    }
    return true;
}

static bool bind_inputs(const batch *self, staging *gathered) {
    const ports *inputs = &self->with->form->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        snug_tensor tensor = {.dtype = inputs->items[i].dtype,
                              .shape = self->members->inputs[i].shape};
        piece memory = {0};
        TRY(gather_input(self, i, &gathered[i], &memory));
        point_tensor(&tensor, memory);
        if (self->is_merged) {
            tensor.shape.dims[0] = self->outcome->rows;
        }
        TRY(accepted(snug_context_set_input(self->with->context, inputs->items[i].engine_name,
                                            tensor.shape.rank >= 0 ? &tensor : NULL)));
    }
    return true;
}

/* ---- Outputs ---- */

static bool place_output(const batch *self, size_t index, size_t bytes, snug_tensor *tensor) {
    batch_output *output = &self->outcome->items[index];
    const batch_runner *with = self->with;
    output->shape = tensor->shape;
    output->target.bytes = bytes;
    TRY(!self->is_merged ||
        (tensor->shape.rank > 0 && tensor->shape.dims[0] == self->outcome->rows) ||
        reject_as(PROBLEM_INTERNAL, "output %zu does not divide into the requests' rows", index));
    TRY(self->is_merged || with->host->place_output == NULL ||
        with->host->place_output(self->members, index, &output->shape, &output->target));
    output->written = output->target;
    if (output->target.data == NULL || !is_reachable(self, output->target)) {
        device *gpu = self->stays_on_device && !with->place->info.is_host ? with->place : NULL;
        TRY(stage(&output->own, gpu, bytes, &output->written) ||
            reject_as(latest_problem()->kind, "an output: %s", latest_problem()->cause));
    }
    point_tensor(tensor, output->written);
    return true;
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    batch *self = user;
    size_t outside = pool_swap_held(self->held);
    if (self->refusal.kind == PROBLEM_NONE && !place_output(self, index, bytes, tensor)) {
        self->refusal = *latest_problem();
    }
    self->held = pool_swap_held(outside);
    return self->refusal.kind == PROBLEM_NONE;
}

piece member_output(const batch_member *member, size_t index, snug_shape *shape) {
    const batch_output *output = &member->outcome->items[index];
    piece rows = output->written;
    *shape = output->shape;
    if (member->first_row >= 0) {
        size_t row_bytes = rows.bytes / (size_t)member->outcome->rows;
        rows.data += row_bytes * (size_t)member->first_row;
        rows.bytes = row_bytes * (size_t)member->rows;
        shape->dims[0] = member->rows;
    }
    return rows;
}

/* Copies the member's rows to where it wants them, unless the run wrote them there. */
static bool deliver(const batch *self, batch_member *member) {
    for (size_t i = 0; i < self->outcome->count; i++) {
        snug_shape shape;
        piece rows = member_output(member, i, &shape);
        piece target = self->outcome->items[i].target;
        if (self->is_merged && self->with->host->place_output != NULL) {
            target.bytes = rows.bytes;
            TRY(self->with->host->place_output(member, i, &shape, &target));
        }
        bool is_there = target.data == rows.data && target.holder == rows.holder;
        TRY(target.data == NULL || is_there || copy_piece(target, rows));
    }
    return true;
}

void release_results(batch_results *outcome) {
    if (outcome != NULL && atomic_fetch_sub(&outcome->references, 1) == 1) {
        for (size_t i = 0; i < outcome->count; i++) {
            release_staging(&outcome->items[i].own);
        }
        free(outcome);
    }
}

/* ---- The run ---- */

static bool number_rows(batch *self) {
    int64_t *rows = &self->outcome->rows;
    self->stays_on_device = true;
    for (batch_member *member = self->members; member != NULL; member = member->next) {
        member->first_row = self->is_merged ? *rows : -1;
        self->stays_on_device &= member->stays_on_device;
        TRY(!__builtin_add_overflow(*rows, member->rows, rows) ||
            reject("the batch has too many rows"));
    }
    return true;
}

static bool gather_and_run(batch *self) {
    const batch_runner *with = self->with;
    batch_times times = {.began = now_ns()};
    staging *gathered = calloc(with->form->inputs.count + 1, sizeof *gathered);
    TRY(obtained(gathered));
    bool done = number_rows(self) && bind_inputs(self, gathered);
    times.gathered = now_ns();
    snug_context_set_output_allocator(with->context, allocate_output, self);
    self->held = pool_swap_held(0);
    done = done && with->host->run(with, self->members);
    pool_swap_held(self->held);
    times.ran = now_ns();
    for (size_t i = 0; i < with->form->inputs.count; i++) {
        release_staging(&gathered[i]);
    }
    free(gathered);
    for (batch_member *member = self->members; member != NULL; member = member->next) {
        member->times = times;
    }
    return self->refusal.kind == PROBLEM_NONE ? done : reject_again(&self->refusal);
}

static void settle_failed(const batch_runner *with, batch_member *member) {
    member->outcome = NULL;
    member->failure = *latest_problem();
    with->host->settle(with, member);
}

static void share_out(const batch *self) {
    const batch_runner *with = self->with;
    with->host->count_run(with, self->members);
    for (batch_member *member = self->members, *next; member != NULL; member = next) {
        next = member->next;
        member->outcome = self->outcome;
        if (deliver(self, member)) {
            self->outcome->references++;
            with->host->settle(with, member);
        } else {
            settle_failed(with, member);
        }
    }
}

/* Settles all the members, or else none. */
static bool run_together(const batch_runner *with, batch_member *members) {
    size_t count = with->form->engine_output_count;
    batch self = {with, members, .is_merged = members->next != NULL,
                  .outcome = calloc(1, sizeof(batch_results) + count * sizeof(batch_output))};
    TRY(obtained(self.outcome));
    self.outcome->references = 1;
    self.outcome->count = count;
    size_t outside = pool_swap_held(members->held);
    bool done = gather_and_run(&self);
    size_t held = pool_swap_held(outside);
    members->held = done && !self.is_merged ? held : members->held;
    if (done) {
        share_out(&self);
    }
    release_results(self.outcome);
    return done;
}

/* Settles the members that are no longer wanted, and returns the others. */
static batch_member *drop_unwanted(const batch_runner *with, batch_member *members) {
    for (batch_member **link = &members; *link != NULL && with->host->is_wanted != NULL;) {
        batch_member *member = *link;
        if (with->host->is_wanted(member)) {
            link = &member->next;
        } else {
            *link = member->next;
            settle_failed(with, member);
        }
    }
    return members;
}

/* A batch that failed does not say whose fault it was, so each member runs again alone. */
static void run_apart(const batch_runner *with, batch_member *members) {
    if (members->next == NULL) {
        settle_failed(with, members);
        return;
    }
    for (batch_member *member = members, *next; member != NULL; member = next) {
        next = member->next;
        member->next = NULL;
        run_batch(with, member);
    }
}

static bool was_stopped(void) {
    snug_status status = latest_problem()->status;
    return status == SNUG_DEADLINE_EXCEEDED || status == SNUG_CANCELLED;
}

void run_batch(const batch_runner *with, batch_member *members) {
    do {
        if (run_together(with, members)) {
            return;
        }
        if (!was_stopped() || with->host->is_wanted == NULL) {
            run_apart(with, members);
            return;
        }
        members = drop_unwanted(with, members);
    } while (members != NULL);
}
