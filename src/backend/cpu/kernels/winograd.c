/* Planning and running Winograd's convolution, a block of tiles at a time.
 *
 * Each of the 36 points of a tile has a plane of inputs, one of weights and one of sums. */
#include "backend/cpu/kernels/gemm.h"

#define SIDE SN_WINOGRAD_INPUTS
#define OUTPUTS SN_WINOGRAD_OUTPUTS
#define PLANES (SIDE * SIDE)
#define TILE_OUTPUTS (OUTPUTS * OUTPUTS)
#define TAPS 9
#define PLANES_PER_TAP (PLANES / TAPS)

#define MOST_BLOCK_PATCHES 54
#define BLOCK_WEIGHTS 1024 /* floats in a plane */

/* With fewer channels on either side, the transforms cost more than they save. */
#define LEAST_CHANNELS 16

/* Cycles for a float of each transform. */
#define INPUT_CYCLES 20.0
#define WEIGHT_CYCLES 10.0
#define OUTPUT_CYCLES 16.0

static int64_t patches_along(int64_t size, int64_t dilation) {
    return SN_MIN(size, dilation) * sn_divide_up(sn_divide_up(size, dilation), OUTPUTS);
}

static int64_t patch_start(int64_t index, int64_t size, int64_t dilation) {
    int64_t grids = SN_MIN(size, dilation);
    return index % grids + index / grids * OUTPUTS * dilation;
}

/* An odd number of cache lines, so that the planes do not meet in the same sets of a cache. */
static int64_t plane_size(int64_t floats) {
    return (sn_divide_up(floats, SN_MAX_LANES) | 1) * SN_MAX_LANES;
}

static int64_t input_plane(const sn_winograd_step *plan) {
    return plane_size(plan->block_patches * plan->block_channels);
}

static double task_cycles(const sn_step *step, int64_t patches, int64_t panels) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    double channels = (double)kernel->channels;
    double columns = (double)(panels * kernel->panels.width);
    double blocks = (double)sn_divide_up(patches, MOST_BLOCK_PATCHES);
    double rows = (double)SN_MAX(patches, 4); /* fewer wait for their own sums */
    return rows * PLANES * channels * columns / 14 + blocks * channels * columns * WEIGHT_CYCLES +
           (double)patches * (channels * INPUT_CYCLES + columns * OUTPUT_CYCLES);
}

static bool is_handmade(const float *filter, int64_t length) {
    bool is_whole = true;
    bool is_uniform = true;
    float magnitude = 0;
    for (int64_t at = 0; at < length && (is_whole || is_uniform); at++) {
        float weight = fabsf(filter[at]);
        magnitude = magnitude == 0 ? weight : magnitude;
        is_whole &= weight == floorf(weight);
        is_uniform &= weight == 0 || weight == magnitude;
    }
    /* Pruning leaves filters of zeros, whose results are exact by any method. */
    return (is_whole || is_uniform) && magnitude != 0;
}

bool sn_has_handmade_filter(const float *weights, int64_t filters, int64_t length) {
    for (int64_t filter = 0; filter < filters; filter++) {
        if (is_handmade(weights + filter * length, length)) {
            return true;
        }
    }
    return false;
}

static bool applies(const sn_gemm_kernel *kernel, const sn_layer_images *images) {
    return images->y.kernel == 3 && images->x.kernel == 3 && images->y.stride == 1 &&
           images->x.stride == 1 && kernel->groups == 1 && !kernel->has_handmade_filter &&
           SN_MIN(kernel->channels, kernel->panels.columns) >= LEAST_CHANNELS;
}

snug_status sn_winograd_plan(sn_step *step, double cycles, sn_winograd_step *plan) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    plan->images = sn_layer_view(step);
    if (!applies(kernel, &plan->images) || step->node->quantised) {
        return SNUG_OK;
    }
    plan->patches[0] = plan->images.output.count;
    plan->patches[1] = patches_along(plan->images.output.height, plan->images.y.dilation);
    plan->patches[2] = patches_along(plan->images.output.width, plan->images.x.dilation);
    int64_t patches = sn_dims_product(plan->patches, 3);
    plan->grid = sn_layer_choose_grid(step, patches, kernel->panels.count, task_cycles);
    if (plan->grid.task_cycles >= cycles) {
        return SNUG_OK;
    }
    int64_t share = sn_divide_up(patches, plan->grid.row_parts);
    plan->blocks = sn_divide_up(share, MOST_BLOCK_PATCHES);
    plan->block_patches = sn_divide_up(share, plan->blocks);
    plan->spans = SN_MAX(1, kernel->panels.count / plan->grid.column_parts);
    int64_t parts =
        sn_divide_up(kernel->channels, SN_MAX(64, BLOCK_WEIGHTS / kernel->panels.width));
    plan->block_channels = sn_divide_up(kernel->channels, parts * SN_MAX_LANES) * SN_MAX_LANES;
    int workers = sn_grid_tasks(&plan->grid);
    size_t point = PLANES * sizeof(float);
    int64_t width = kernel->panels.width;
    step->variant = "winograd";
    SN_TRY(sn_cpu_add_workspace(step, workers, parts * input_plane(plan), point, &plan->inputs));
    SN_TRY(sn_cpu_add_workspace(step, workers, plane_size(plan->block_channels * width),
                                point / SIDE, &plan->weights));
    return sn_cpu_add_workspace(step, workers, plane_size(plan->block_patches * width), point,
                                &plan->sums);
}

/* Where a tile's first output lies. */
typedef struct corner {
    int64_t image, y, x;
} corner;

typedef struct winograd_task {
    const sn_routines *routines;
    const sn_gemm_kernel *kernel;
    const sn_winograd_step *plan;
    sn_gemm_addresses addresses;
    sn_activation activation;
    float *inputs, *weights, *sums;
    int64_t patch_count; /* of the current block */
    corner corners[MOST_BLOCK_PATCHES];
    bool has_zero_window[MOST_BLOCK_PATCHES];
    const float *input_rows[MOST_BLOCK_PATCHES];
    float *sum_rows[MOST_BLOCK_PATCHES];
} winograd_task;

/* The 6x6 pixels that a tile reads. */
static void find_pixels(const winograd_task *work, int64_t patch, const float *pixels[PLANES]) {
    const sn_winograd_step *plan = work->plan;
    const sn_image_view *source = &plan->images.source;
    corner at = work->corners[patch];
    const float *image = work->addresses.source + at.image * source->image;
    for (int row = 0; row < SIDE; row++) {
        int64_t y = at.y + row * plan->images.y.dilation - plan->images.y.pad_begin;
        for (int column = 0; column < SIDE; column++) {
            int64_t x = at.x + column * plan->images.x.dilation - plan->images.x.pad_begin;
            bool inside = sn_pixel_inside(source, y, x);
            pixels[row * SIDE + column] =
                inside ? image + y * source->row + x * source->pixel : work->addresses.zeros;
        }
    }
}

/* How many of a tile's outputs along an axis lie within the picture. It may be zero or less. */
static int64_t outputs_along(int64_t first, int64_t size, int64_t dilation) {
    return SN_MIN(OUTPUTS, sn_divide_up(size - first, dilation));
}

static bool is_zero_pixel(const winograd_task *work, const float *pixel) {
    for (int64_t at = 0; at < work->kernel->channels && pixel != work->addresses.zeros; at++) {
        if (pixel[at] != 0) {
            return false;
        }
    }
    return true;
}

/* True if some output reads nothing but zeros, while the tile as a whole reads more. */
static bool finds_zero_window(const winograd_task *work, corner at, const float *const *pixels) {
    /* Every window holds one of the four pixels in the middle. */
    const float *const *middle = pixels + 2 * SIDE + 2;
    if (!is_zero_pixel(work, middle[0]) && !is_zero_pixel(work, middle[1]) &&
        !is_zero_pixel(work, middle[SIDE]) && !is_zero_pixel(work, middle[SIDE + 1])) {
        return false;
    }
    uint64_t occupied = 0; /* a bit for each pixel */
    for (int pixel = 0; pixel < PLANES; pixel++) {
        occupied |= (uint64_t)!is_zero_pixel(work, pixels[pixel]) << pixel;
    }
    const uint64_t window = 7U | 7U << SIDE | 7U << 2 * SIDE;
    const sn_layer_images *images = &work->plan->images;
    int64_t height = outputs_along(at.y, images->output.height, images->y.dilation);
    int64_t width = outputs_along(at.x, images->output.width, images->x.dilation);
    for (int64_t y = 0; y < height && occupied != 0; y++) {
        for (int64_t x = 0; x < width; x++) {
            if ((occupied >> (y * SIDE + x) & window) == 0) {
                return true;
            }
        }
    }
    return false;
}

static void transform_input(winograd_task *work, int64_t patch) {
    const sn_winograd_step *plan = work->plan;
    const sn_image_view *source = &plan->images.source;
    const float *pixels[PLANES];
    find_pixels(work, patch, pixels);
    int64_t plane = input_plane(plan);
    float *planes = work->inputs + patch * plan->block_channels;
    for (int64_t first = 0; first < source->channels; first += plan->block_channels) {
        work->routines->winograd_input(planes, plane, pixels, first,
                                       SN_MIN(plan->block_channels, source->channels - first));
        planes += PLANES * plane;
    }
    work->has_zero_window[patch] = finds_zero_window(work, work->corners[patch], pixels);
}

/* Weights are transformed a row of planes at a time, which fits the first cache. Each plane
 * fetches a part of the next block of them. */
static void multiply_panel(const winograd_task *work, int64_t panel) {
    const sn_winograd_step *plan = work->plan;
    const sn_panels *panels = &work->kernel->panels;
    int64_t channels = work->kernel->channels;
    int64_t width = sn_panel_width(panels, panel);
    int64_t tap = channels * width;
    int64_t weight_plane = plane_size(plan->block_channels * panels->width);
    int64_t sum_plane = plane_size(plan->block_patches * panels->width);
    const float *taps = work->addresses.weights + panel * panels->width * channels * TAPS;
    sn_gemm_block block = {
        .sources = work->input_rows,
        .taps = 1,
        .ahead_parts = PLANES_PER_TAP,
        .outputs = work->sum_rows,
        .rows = work->patch_count,
        .columns = width,
    };
    for (int64_t first = 0; first < channels; first += plan->block_channels) {
        block.depth = SN_MIN(plan->block_channels, channels - first);
        int64_t next = first + block.depth < channels ? (first + block.depth) * width : TAPS * tap;
        for (int point = 0; point < PLANES; point++) {
            if (point % SIDE == 0) {
                work->routines->winograd_weights(work->weights, weight_plane, point / SIDE,
                                                 taps + first * width, tap, block.depth * width);
            }
            int64_t ahead = next + point / PLANES_PER_TAP * tap +
                            point % PLANES_PER_TAP * block.depth * width / PLANES_PER_TAP;
            block.weights = work->weights + point % SIDE * weight_plane;
            block.ahead = (uintptr_t)taps + (size_t)ahead * sizeof(float);
            block.column = point * sum_plane;
            work->routines->multiply(&block);
            block.offset += input_plane(plan);
        }
        block.addends = (const float *const *)work->sum_rows;
    }
}

/* Between them, the planes at the four corners take in every pixel, in each of their columns.
 * A plane next to the middle takes in every weight of a column. */
static bool has_finite_sums(const winograd_task *work, const sn_winograd_patch *patch) {
    const float *sums = patch->planes;
    int64_t plane = patch->plane;
    float corners = sums[0] + sums[(SIDE - 1) * plane] + sums[(PLANES - SIDE) * plane] +
                    sums[(PLANES - 1) * plane];
    return isfinite(corners + work->routines->reduce_row(SN_REDUCE_SUM, sums + (SIDE + 1) * plane,
                                                         patch->columns));
}

/* Computes a tile's outputs in one panel from their own windows, and ignores its planes. */
static void convolve_directly(const winograd_task *work, int64_t index, int64_t panel,
                              const sn_winograd_patch *patch) {
    const float *pixels[PLANES];
    find_pixels(work, index, pixels);
    const float *sources[TAPS * TILE_OUTPUTS];
    const float *addends[TILE_OUTPUTS];
    float *outputs[TILE_OUTPUTS];
    int64_t rows = patch->height * patch->width;
    for (int64_t row = 0; row < rows; row++) {
        int64_t y = row / patch->width;
        int64_t x = row % patch->width;
        for (int tap = 0; tap < TAPS; tap++) {
            sources[tap * rows + row] = pixels[(y + tap / 3) * SIDE + x + tap % 3];
        }
        if (patch->addend != NULL) {
            addends[row] = patch->addend + y * patch->addend_row + x * patch->addend_pixel;
        }
        outputs[row] = patch->output + y * patch->output_row + x * patch->output_pixel;
    }
    const sn_gemm_kernel *kernel = work->kernel;
    const sn_clamp clamp = sn_activation_clamp(&patch->activation);
    work->routines->multiply(&(sn_gemm_block){
        .sources = sources,
        .pitch = rows,
        .taps = TAPS,
        .depth = kernel->channels,
        .weights = work->addresses.weights + panel * kernel->panels.width * kernel->channels * TAPS,
        .bias = patch->bias,
        .addends = patch->addend != NULL ? addends : NULL,
        .outputs = outputs,
        .rows = rows,
        .columns = patch->columns,
        .clamp = &clamp,
    });
    for (int64_t row = 0; row < rows && !clamp.suffices; row++) {
        work->routines->activate(&patch->activation, outputs[row], patch->columns);
    }
}

static void finish_panel(const winograd_task *work, int64_t panel) {
    const sn_winograd_step *plan = work->plan;
    const sn_panels *panels = &work->kernel->panels;
    int64_t column = panel * panels->width;
    sn_winograd_patch patch = {
        .plane = plane_size(plan->block_patches * panels->width),
        .bias = work->addresses.bias + column,
        .columns = sn_panel_columns(panels, panel),
        .addend_row = plan->images.residual.row * plan->images.y.dilation,
        .addend_pixel = plan->images.residual.pixel * plan->images.x.dilation,
        .output_row = plan->images.output.row * plan->images.y.dilation,
        .output_pixel = plan->images.output.pixel * plan->images.x.dilation,
        .activation = work->activation,
    };
    for (int64_t index = 0; index < work->patch_count; index++) {
        corner at = work->corners[index];
        patch.height = outputs_along(at.y, plan->images.output.height, plan->images.y.dilation);
        patch.width = outputs_along(at.x, plan->images.output.width, plan->images.x.dilation);
        if (patch.height <= 0 || patch.width <= 0) {
            continue;
        }
        patch.planes = work->sum_rows[index];
        patch.output = work->addresses.output +
                       sn_pixel_offset(&plan->images.output, at.image, at.y, at.x) + column;
        if (work->addresses.residual != NULL) {
            patch.addend = work->addresses.residual +
                           sn_pixel_offset(&plan->images.residual, at.image, at.y, at.x) + column;
        }
        if (work->has_zero_window[index] || !has_finite_sums(work, &patch)) {
            convolve_directly(work, index, panel, &patch);
        } else {
            work->routines->winograd_output(&patch);
        }
    }
}

static void enter_block(winograd_task *work, int64_t first, int64_t count) {
    const sn_winograd_step *plan = work->plan;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(plan->patches, 3, first);
    work->patch_count = count;
    for (int64_t patch = 0; patch < count; patch++, sn_cpu_cursor_advance(&cursor)) {
        work->corners[patch] = (corner){
            cursor.at[0],
            patch_start(cursor.at[1], plan->images.output.height, plan->images.y.dilation),
            patch_start(cursor.at[2], plan->images.output.width, plan->images.x.dilation),
        };
        work->input_rows[patch] = work->inputs + patch * plan->block_channels;
        work->sum_rows[patch] = work->sums + patch * work->kernel->panels.width;
        transform_input(work, patch);
    }
}

static void run_tasks(const void *context, sn_cpu_queue *queue, int worker) {
    const sn_cpu_job *job = context;
    const sn_gemm_step *gemm = job->step->state;
    const sn_winograd_step *plan = &gemm->winograd;
    winograd_task work = {
        .routines = sn_cpu_routines(job->step),
        .kernel = job->step->kernel->state,
        .plan = plan,
        .addresses = sn_gemm_bind(job),
        .activation = gemm->activation,
        .inputs = sn_cpu_share(job->frame, job->step, plan->inputs, worker),
        .weights = sn_cpu_share(job->frame, job->step, plan->weights, worker),
        .sums = sn_cpu_share(job->frame, job->step, plan->sums, worker),
    };
    int64_t entered = -1;
    for (int64_t piece = 0; sn_cpu_take(queue, &piece);) {
        int64_t block = piece / plan->spans;
        int64_t index = block / plan->blocks;
        sn_index_range patches = sn_index_range_part(sn_grid_rows(&plan->grid, index), plan->blocks,
                                                     block % plan->blocks);
        if (patches.first != entered) {
            enter_block(&work, patches.first, patches.end - patches.first);
            entered = patches.first;
        }
        sn_index_range panels = sn_index_range_part(sn_grid_columns(&plan->grid, index),
                                                    plan->spans, piece % plan->spans);
        for (int64_t panel = panels.first; panel < panels.end; panel++) {
            multiply_panel(&work, panel);
            finish_panel(&work, panel);
        }
    }
}

void sn_winograd_launch(const sn_step *step, const sn_frame *frame) {
    const sn_winograd_step *plan = &((const sn_gemm_step *)step->state)->winograd;
    sn_grid_run(&plan->grid, plan->blocks * plan->spans, run_tasks, step, frame);
}
