/* ScatterElements of float32 by int64 indices, plain or adding. One thread takes a whole line along
 * the axis, in order, so the last of equal indices wins. */
#include "backend/cpu/kernels/runs.h"
#include "backend/scatter.h"
#include "ops/rules.h"

enum {
    DATA,
    INDICES,
    UPDATES
};

/* Lines that advance together, where they are neighbours in memory. */
#define BLOCK_LINES 1024

typedef struct scatter_job {
    sn_tensor starts[3]; /* of the lines: in the output, the indices and the updates */
    int64_t steps[3];
    int64_t length;
    int64_t size; /* of the output's axis */
    bool adds;
    int32_t *fault;
} scatter_job;

static bool adds(const sn_node *node) {
    return strcmp(sn_node_string(node, "reduction", "none"), "add") == 0;
}

static bool accepts(const sn_device *device, const sn_node *node) {
    return sn_node_is(node, "ScatterElements") && sn_scatter_accepts(device, node) &&
           node->outputs[0]->type.dtype == SNUG_FLOAT32 &&
           node->inputs[INDICES]->type.dtype == SNUG_INT64 &&
           (adds(node) || strcmp(sn_node_string(node, "reduction", "none"), "none") == 0);
}

/* Makes an index count from the front. False, with a fault raised, if it is out of range. */
static inline bool resolve(const scatter_job *job, int64_t *index) {
    *index += *index < 0 ? job->size : 0;
    if (*index < 0 || *index >= job->size) {
        *job->fault = SN_FAULT_INDEX;
        return false;
    }
    return true;
}

static void scatter_line(const scatter_job *job, float *output, const int64_t *indices,
                         const float *updates) {
    for (int64_t turn = 0; turn < job->length; turn++) {
        int64_t index = indices[turn * job->steps[INDICES]];
        float update = updates[turn * job->steps[UPDATES]];
        if (resolve(job, &index)) {
            float *to = output + index * job->steps[DATA];
            *to = job->adds ? *to + update : update;
        }
    }
}

static void scatter_run(const void *context, const sn_cpu_cursor *start, int64_t count,
                        int worker) {
    (void)worker;
    const scatter_job *job = context;
    const sn_tensor *starts = job->starts;
    float *output = sn_floats_at(&starts[DATA], start);
    const int64_t *indices = (const int64_t *)sn_bytes_at(&starts[INDICES], start);
    const float *updates = sn_floats_at(&starts[UPDATES], start);
    if (count == 1) {
        scatter_line(job, output, indices, updates);
        return;
    }
    const int64_t pitches[] = {sn_last_stride(&starts[DATA]), sn_last_stride(&starts[INDICES]),
                               sn_last_stride(&starts[UPDATES])};
    /* Indices that were expanded name whole slices. */
    bool has_slices = pitches[INDICES] == 0 && pitches[DATA] == 1 && pitches[UPDATES] == 1;
    for (int64_t turn = 0; turn < job->length; turn++) {
        const float *from = updates + turn * job->steps[UPDATES];
        for (int64_t line = 0; line < count; line++) {
            int64_t index = indices[turn * job->steps[INDICES] + line * pitches[INDICES]];
            if (!resolve(job, &index)) {
                continue;
            }
            float *to = output + index * job->steps[DATA] + line * pitches[DATA];
            if (has_slices && !job->adds) {
                memcpy(to, from, (size_t)count * sizeof *to);
                break;
            }
            *to = job->adds ? *to + from[line * pitches[UPDATES]] : from[line * pitches[UPDATES]];
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor data = sn_bind(frame, &step->inputs[DATA]);
    sn_tensor tensors[] = {sn_bind(frame, &step->outputs[0]),
                           sn_bind(frame, &step->inputs[INDICES]),
                           sn_bind(frame, &step->inputs[UPDATES])};
    if (tensors[DATA].data != data.data) {
        sn_cpu_copy(frame->device, &tensors[DATA], &data);
    }
    int axis = sn_node_axis(step->node, 0, data.rank);
    scatter_job job = {.length = tensors[UPDATES].dims[axis],
                       .size = data.dims[axis],
                       .adds = adds(step->node),
                       .fault = frame->fault};
    /* The updates may cover only a corner of the other axes. */
    memcpy(tensors[DATA].dims, tensors[UPDATES].dims, sizeof data.dims);
    for (int index = DATA; index <= UPDATES; index++) {
        job.starts[index] = sn_tensor_pick_axes(&tensors[index], ~(1u << axis));
        job.steps[index] = tensors[index].strides[axis];
    }
    sn_tensors_collapse(job.starts, SN_COUNT_OF(job.starts));
    int64_t together = sn_last_stride(&job.starts[DATA]) == 1 ? BLOCK_LINES : 1;
    sn_cpu_each_run(frame->device, job.starts, together, 5 * (double)job.length, scatter_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_scatter_elements = {
    .name = "scatter",
    .accepts = accepts,
    .prepare = sn_scatter_prepare,
    .arrange = sn_scatter_arrange,
    .launch = launch,
};
