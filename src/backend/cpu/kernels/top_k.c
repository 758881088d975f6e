/* TopK on float32, with rows shared among the threads. */
#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/sort.h"
#include "ops/select/select.h"

typedef struct top_k_job {
    sn_cpu_job where;
    sn_top_k_args tensors;
    int64_t rows;
    int64_t capacity; /* candidates gather up to this many, and are then cut back to k */
    double cost;
    sn_share records;
} top_k_job;

static bool accepts_top_k(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "TopK") && sn_cpu_all_float32(node);
}

static snug_status plan_top_k(sn_step *step) {
    top_k_job *job = sn_cpu_step_state(step, sizeof *job);
    if (job == NULL) {
        return sn_fail_host_memory();
    }
    const sn_tensor *input = &step->inputs[0].tensor;
    job->tensors = sn_top_k_tensors(step->node, input, &step->outputs[0].tensor,
                                    step->output_count > 1 ? &step->outputs[1].tensor : NULL);
    int64_t length = job->tensors.input.dims[input->rank - 1];
    if (length > INT32_MAX) {
        return sn_cpu_decline("rows this long");
    }
    job->rows = sn_tensor_count(input) / length;
    job->capacity = SN_MIN(2 * job->tensors.values.dims[input->rank - 1] + 16, length);
    job->cost = 4 * (double)length + 30 * (double)job->capacity;
    int workers = sn_cpu_workers(step->kernel->device, job->rows, job->cost);
    return sn_cpu_add_workspace(step, workers, 2 * job->capacity, sizeof(uint64_t), &job->records);
}

static void find_top(const top_k_job *job, const float *row, uint64_t *records) {
    const sn_tensor *input = &job->tensors.input;
    int last = input->rank - 1;
    int64_t k = job->tensors.values.dims[last];
    uint32_t flip = sn_node_int(job->where.step->node, "largest", 1) != 0 ? UINT32_MAX : 0;
    uint64_t bound = UINT64_MAX;
    int64_t count = 0;
    for (int64_t i = 0; i < input->dims[last]; i++) {
        uint64_t key = sn_key_of_float(row[i * input->strides[last]]) ^ flip;
        if (key >= bound) {
            continue;
        }
        if (count == job->capacity) {
            sn_cpu_sort_records(records, records + job->capacity, count);
            count = k;
            bound = records[k - 1] >> 32;
        }
        records[count++] = key << 32 | (uint64_t)i;
    }
    sn_cpu_sort_records(records, records + job->capacity, count);
}

static void top_k_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const top_k_job *job = context;
    const sn_tensor *input = &job->tensors.input;
    const sn_tensor *values = &job->tensors.values;
    const sn_tensor *indices = &job->tensors.indices;
    uint64_t *records = sn_cpu_share(job->where.frame, job->where.step, job->records, worker);
    int last = input->rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(input->dims, last, begin);
    for (int64_t row = begin; row < end; row++, sn_cpu_cursor_advance(&cursor)) {
        const float *from =
            (const float *)input->data + sn_cpu_cursor_offset(&cursor, input->strides);
        float *to = (float *)values->data + sn_cpu_cursor_offset(&cursor, values->strides);
        int64_t first_index = sn_cpu_cursor_offset(&cursor, indices->strides);
        find_top(job, from, records);
        for (int64_t i = 0; i < values->dims[last]; i++) {
            int64_t index = (uint32_t)records[i];
            to[i * values->strides[last]] = from[index * input->strides[last]];
            if (indices->data != NULL) {
                ((int64_t *)indices->data)[first_index + i * indices->strides[last]] = index;
            }
        }
    }
}

static snug_status launch_top_k(const sn_step *step, const sn_frame *frame) {
    top_k_job job = *(const top_k_job *)step->state;
    job.where = (sn_cpu_job){step, frame};
    job.tensors.input.data = sn_input_address(frame, step, 0);
    job.tensors.values.data = sn_address(frame, &step->outputs[0]);
    if (job.tensors.indices.dtype != SNUG_DTYPE_NONE) {
        job.tensors.indices.data = sn_address(frame, &step->outputs[1]);
    }
    sn_cpu_parallel(frame->device, job.rows, job.cost, top_k_rows, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_top_k = {
    .name = "top_k",
    .accepts = accepts_top_k,
    .plan = plan_top_k,
    .release_step = sn_cpu_release_step,
    .launch = launch_top_k,
};
