/* Decides how many rows each node of a stretch has done after each turn.
 *
 * The stretch's results grow by one band a turn, and their demand passes backwards through the row
 * maps. A node far from the results thus runs ahead of them by its share of the receptive field.
 * It gains that lead in turns of its own before the first band, so no band is taller than usual. */
#include "plan/tiling.h"

#define NO_PACE INT64_MIN

/* The turns before the first band are at most this many for each band, and a few more. */
#define MOST_LEAD_PER_BAND 4
#define LEAD_FOR_FREE 64

/* Rounding to whole rows would change a lower band too much. */
#define FEWEST_EVEN_ROWS 4

sn_band_region sn_region_for(const sn_deferred_node *self, sn_row_range rows) {
    const sn_row_map *map = &self->map;
    int64_t height = self->input_height;
    int64_t fewest_rows = SN_MAX(map->before + map->after + map->input_step, 1);
    int64_t first_read = rows.begin / map->output_step * map->input_step - map->before;
    int64_t steps_before = SN_MAX(SN_MIN(first_read, height - fewest_rows), 0) / map->input_step;
    int64_t groups = (rows.end + map->output_step - 1) / map->output_step;
    int64_t end_read =
        SN_MAX(groups * map->input_step + map->after, steps_before * map->input_step + fewest_rows);
    int64_t steps_after = SN_MIN(SN_MAX(height - end_read, 0) / map->input_step,
                                 (self->height - rows.end) / map->output_step);
    return (sn_band_region){
        {steps_before * map->input_step, height - steps_after * map->input_step},
        {steps_before * map->output_step, self->height - steps_after * map->output_step},
    };
}

static bool gives_results(const sn_deferred_node *self) {
    bool gives = self->output_count == 0;
    for (int i = 0; i < self->output_count; i++) {
        gives |= self->outputs[i].is_exported;
    }
    return gives;
}

/* A pace is the rows that are due, as if the picture went on above its top. */
static int64_t pace_of_input(const sn_deferred_node *self, const sn_banded_input *input) {
    const sn_row_map *map = &self->map;
    int64_t groups = self->pace / map->output_step + (self->pace % map->output_step > 0);
    return input->is_mapped ? groups * map->input_step + map->after : self->pace;
}

static void demand_inputs(const sn_deferred_node *self) {
    const sn_band_region region =
        sn_region_for(self, (sn_row_range){SN_MAX(self->wanted - 1, 0), self->wanted});
    for (int i = 0; i < self->node->input_count; i++) {
        const sn_banded_input *input = &self->inputs[i];
        if (sn_banded_source(input) == NULL) {
            continue;
        }
        sn_deferred_node *producer = sn_banded_source(input)->producer;
        producer->pace = SN_MAX(producer->pace, pace_of_input(self, input));
        if (self->wanted > 0) {
            producer->wanted = SN_MAX(producer->wanted, sn_rows_of_input(&region, input).end);
        }
    }
}

/* Of a result with this height. The product of two heights may not fit an integer. */
static int64_t rows_of_bands(const sn_stretch *stretch, int64_t bands, int64_t height) {
    int64_t covered = bands * stretch->band_rows;
    if (covered >= stretch->scale_rows) {
        return height;
    }
    return (int64_t)((double)height * (double)covered / (double)stretch->scale_rows);
}

/* Sets each node's `wanted` for when this many bands are done. True if any node has work by then.
 */
static bool pass_demand_back(const sn_stretch *stretch, int64_t bands) {
    for (size_t index = 0; index < stretch->count; index++) {
        stretch->nodes[index]->pace = NO_PACE;
        stretch->nodes[index]->wanted = 0;
    }
    bool has_work = false;
    for (size_t index = stretch->count; index-- > 0;) {
        sn_deferred_node *self = stretch->nodes[index];
        if (gives_results(self)) {
            self->pace = SN_MAX(self->pace, rows_of_bands(stretch, bands, self->height));
        }
        self->pace = SN_MIN(self->pace, self->height);
        self->wanted = SN_MAX(self->wanted, self->pace);
        has_work |= self->wanted > 0;
        demand_inputs(self);
    }
    return has_work;
}

/* Where a band is whole rows of the lowest value, all bands but the outer ones have the same
 * shapes, and a back end has few kernels to choose and to tune. */
static void even_out(sn_stretch *stretch) {
    int64_t lowest = INT64_MAX;
    for (size_t index = 0; index < stretch->count; index++) {
        lowest = SN_MIN(lowest, stretch->nodes[index]->height);
    }
    int64_t rows = (lowest + stretch->bands / 2) / stretch->bands;
    bool is_even = rows >= FEWEST_EVEN_ROWS;
    stretch->band_rows = is_even ? rows : 1;
    stretch->scale_rows = is_even ? lowest : stretch->bands;
    stretch->bands = (stretch->scale_rows + stretch->band_rows - 1) / stretch->band_rows;
}

snug_status sn_schedule_bands(sn_tracer *tracer, sn_stretch *stretch) {
    even_out(stretch);
    int64_t lead = 0;
    while (lead < MOST_LEAD_PER_BAND * stretch->bands + LEAD_FOR_FREE &&
           pass_demand_back(stretch, -lead)) {
        lead++;
    }
    int64_t turns = stretch->turns = lead + stretch->bands;
    int64_t *ends = sn_arena_alloc(tracer->arena, stretch->count, (size_t)turns * sizeof *ends);
    if (ends == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t index = 0; index < stretch->count; index++) {
        stretch->nodes[index]->ends = ends + index * (size_t)turns;
    }
    for (int64_t turn = 0; turn < turns; turn++) {
        pass_demand_back(stretch, turn + 1 - lead);
        for (size_t index = 0; index < stretch->count; index++) {
            stretch->nodes[index]->ends[turn] = stretch->nodes[index]->wanted;
        }
    }
    for (size_t index = 0; index < stretch->slow_count; index++) {
        int64_t *slow = stretch->nodes[index]->ends;
        for (int64_t turn = 0; turn < turns; turn++) {
            slow[turn] = slow[SN_MIN((turn / stretch->period + 1) * stretch->period, turns) - 1];
        }
    }
    return SNUG_OK;
}
