/* NonMaxSuppression (NMS) on float32, with rows shared among the threads. */
#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/sort.h"
#include "ops/select/select.h"

#define BOXES_TOGETHER 32

/* Kept boxes, by side, so that a candidate meets many at once. Unused places hold points. */
typedef struct box_group {
    float top[BOXES_TOGETHER];
    float left[BOXES_TOGETHER];
    float bottom[BOXES_TOGETHER];
    float right[BOXES_TOGETHER];
} box_group;

typedef struct nms_job {
    sn_cpu_job where;
    sn_suppression rule;
    int64_t rows;
    double cost;
    sn_share records;
    sn_share groups;
} nms_job;

static bool accepts_nms(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonMaxSuppression") &&
           node->inputs[SN_NMS_SCORES]->type.dtype == SNUG_FLOAT32;
}

static snug_status plan_nms(sn_step *step) {
    nms_job *job = sn_cpu_step_state(step, sizeof *job);
    if (job == NULL) {
        return sn_fail_host_memory();
    }
    sn_tensor inputs[SN_NMS_INPUTS] = {0};
    for (int i = 0; i < step->input_count; i++) {
        inputs[i] = step->inputs[i].tensor;
    }
    const int64_t *dims = inputs[SN_NMS_SCORES].dims;
    if (dims[2] > INT32_MAX) {
        return sn_cpu_decline("so many boxes");
    }
    job->rule = sn_read_suppression(step->node, inputs);
    int64_t limit = job->rule.limit;
    job->rows = dims[0] * dims[1];
    job->cost = 10 * (double)dims[2] + (double)limit * (double)limit;
    int workers = sn_cpu_workers(step->kernel->device, job->rows, job->cost);
    /* The workspace starts with each row's count, then each row's kept boxes. */
    sn_share results;
    SN_TRY(sn_cpu_add_workspace(step, 1, job->rows * (limit + 1), sizeof(int64_t), &results));
    SN_TRY(sn_cpu_add_workspace(step, workers, 2 * dims[2], sizeof(uint64_t), &job->records));
    return sn_cpu_add_workspace(step, workers, sn_divide_up(limit, BOXES_TOGETHER),
                                sizeof(box_group), &job->groups);
}

/* A vectorised test that errs on the side of yes. */
static bool may_overlap(const box_group *group, sn_box box, float threshold) {
    float area = (box.bottom - box.top) * (box.right - box.left);
    float share = 0.999f * threshold / (1 + threshold);
    int near = 0;
#pragma omp simd reduction(| : near)
    for (int i = 0; i < BOXES_TOGETHER; i++) {
        const sn_box other = {group->top[i], group->left[i], group->bottom[i], group->right[i]};
        float height = SN_MIN(box.bottom, other.bottom) - SN_MAX(box.top, other.top);
        float width = SN_MIN(box.right, other.right) - SN_MAX(box.left, other.left);
        float both = area + (other.bottom - other.top) * (other.right - other.left);
        near |= (height > 0) & (width > 0) & (height * width >= share * both);
    }
    return near != 0;
}

static bool overlaps_kept(const box_group *group, int64_t kept, sn_box box, float threshold) {
    for (; kept > 0; kept -= BOXES_TOGETHER, group++) {
        int suspects = may_overlap(group, box, threshold) ? BOXES_TOGETHER : 0;
        for (int i = 0; i < suspects; i++) {
            const sn_box other = {group->top[i], group->left[i], group->bottom[i], group->right[i]};
            if (sn_boxes_overlap(box, other, threshold)) {
                return true;
            }
        }
    }
    return false;
}

static void keep_box(box_group *groups, int64_t place, sn_box box) {
    box_group *group = &groups[place / BOXES_TOGETHER];
    int64_t i = place % BOXES_TOGETHER;
    if (i == 0) {
        memset(group, 0, sizeof *group);
    }
    group->top[i] = box.top;
    group->left[i] = box.left;
    group->bottom[i] = box.bottom;
    group->right[i] = box.right;
}

/* Sorts the boxes whose scores pass, from the best down, and returns their number. */
static int64_t rank_boxes(const sn_tensor *scores, int64_t row, const sn_suppression *rule,
                          uint64_t *records) {
    int64_t length = scores->dims[2];
    const float *from = (const float *)scores->data + sn_locate_index(scores, row * length);
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        float score = from[i * scores->strides[2]];
        if (sn_score_passes(rule, score)) {
            records[count++] = (uint64_t)~sn_key_of_float(score) << 32 | (uint64_t)i;
        }
    }
    sn_cpu_sort_records(records, records + length, count);
    return count;
}

static void suppress_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const nms_job *job = context;
    const sn_suppression *rule = &job->rule;
    const sn_step *step = job->where.step;
    const sn_frame *frame = job->where.frame;
    const sn_tensor boxes = sn_bind(frame, &step->inputs[SN_NMS_BOXES]);
    const sn_tensor scores = sn_bind(frame, &step->inputs[SN_NMS_SCORES]);
    uint64_t *records = sn_cpu_share(frame, step, job->records, worker);
    box_group *groups = sn_cpu_share(frame, step, job->groups, worker);
    int64_t *counts = sn_workspace(frame, step);
    for (int64_t row = begin; row < end; row++) {
        int64_t *kept = counts + job->rows + row * rule->limit;
        int64_t candidates = rank_boxes(&scores, row, rule, records);
        int64_t count = 0;
        for (int64_t i = 0; i < candidates && count < rule->limit; i++) {
            int64_t index = (uint32_t)records[i];
            sn_box box = sn_load_box(&boxes, row / scores.dims[1], index, rule->centred);
            if (!overlaps_kept(groups, count, box, rule->overlap_threshold)) {
                keep_box(groups, count, box);
                kept[count++] = index;
            }
        }
        counts[row] = count;
    }
}

static snug_status launch_nms(const sn_step *step, const sn_frame *frame) {
    nms_job job = *(const nms_job *)step->state;
    job.where = (sn_cpu_job){step, frame};
    sn_cpu_parallel(frame->device, job.rows, job.cost, suppress_rows, &job);
    const sn_running_total_args sums = {sn_workspace(frame, step), job.rows,
                                        sn_address(frame, &step->outputs[0])};
    sn_running_total_element(&sums, 0);
    if (step->outputs[1].tensor.dtype == SNUG_DTYPE_NONE) {
        return SNUG_OK;
    }
    const sn_list_kept_args list = {
        .output = sn_bind(frame, &step->outputs[1]),
        .kept = sums.counts + job.rows,
        .starts = sums.counts,
        .total = sums.total,
        .rows = job.rows,
        .classes = step->inputs[SN_NMS_SCORES].tensor.dims[1],
        .limit = job.rule.limit,
        .pitch = job.rule.limit,
    };
    for (int64_t row = 0; row < job.rows; row++) {
        int64_t end = row + 1 < job.rows ? sums.counts[row + 1] : *sums.total;
        for (int64_t place = 0; place < end - sums.counts[row]; place++) {
            sn_list_kept_element(&list, row * list.limit + place);
        }
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_nms = {
    .name = "suppression",
    .accepts = accepts_nms,
    .plan = plan_nms,
    .release_step = sn_cpu_release_step,
    .launch = launch_nms,
};
