/* Each buffer is a box: its lifetime runs across, and its place in the scratch runs up. */
#include "formats/plan_svg.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "support/memory.h"
#include "support/text.h"

#define PAGE_WIDTH 1100
#define PAGE_HEIGHT 620
#define PLOT_LEFT 90
#define PLOT_RIGHT 1070
#define PLOT_TOP 80
#define PLOT_BOTTOM 560
#define FONT_SIZE 12
#define GLYPH_WIDTH 7.5
#define MOST_TICKS 8
#define HEADROOM 1.04
#define BOUND_COLOUR "#c62828"

typedef struct drawing {
    FILE *file;
    double steps; /* across the plot */
    double bytes; /* up the plot */
} drawing;

static double x_of(const drawing *page, double step) {
    return PLOT_LEFT + step / page->steps * (PLOT_RIGHT - PLOT_LEFT);
}

static double y_of(const drawing *page, double offset) {
    return PLOT_BOTTOM - offset / page->bytes * (PLOT_BOTTOM - PLOT_TOP);
}

static void draw_text(const drawing *page, double x, double y, const char *style,
                      const char *text) {
    fprintf(page->file, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, style, as_xml(text));
}

static void draw_level(const drawing *page, double offset, const char *style) {
    double y = y_of(page, offset);
    fprintf(page->file, "<line x1=\"%d\" x2=\"%d\" y1=\"%.2f\" y2=\"%.2f\" %s/>\n", PLOT_LEFT,
            PLOT_RIGHT, y, y, style);
}

/* The first of 1, 2, 5, 10, 20 and so on that gives few enough ticks. */
static size_t step_interval(double steps) {
    static const size_t leads[] = {1, 2, 5};
    for (size_t power = 1;; power *= 10) {
        for (size_t i = 0; i < COUNT_OF(leads); i++) {
            if ((double)(leads[i] * power * MOST_TICKS) >= steps) {
                return leads[i] * power;
            }
        }
    }
}

static void draw_axes(const drawing *page) {
    uint64_t interval = (uint64_t)exp2(ceil(log2(fmax(page->bytes / MOST_TICKS, 1))));
    for (uint64_t offset = 0; (double)offset <= page->bytes; offset += interval) {
        draw_level(page, (double)offset, offset == 0 ? "stroke=\"#444\"" : "stroke=\"#e4e4e4\"");
        draw_text(page, PLOT_LEFT - GLYPH_WIDTH, y_of(page, (double)offset) + FONT_SIZE / 3.0,
                  "text-anchor=\"end\"", size_text(offset));
    }
    for (size_t step = 0; (double)step < page->steps; step += step_interval(page->steps)) {
        draw_text(page, x_of(page, (double)step + 0.5), PLOT_BOTTOM + 1.5 * FONT_SIZE,
                  "text-anchor=\"middle\"", format("%zu", step));
    }
    draw_text(page, PLOT_LEFT - GLYPH_WIDTH, PLOT_TOP - FONT_SIZE, "text-anchor=\"end\"", "offset");
    draw_text(page, (PLOT_LEFT + PLOT_RIGHT) / 2.0, PLOT_BOTTOM + 3.5 * FONT_SIZE,
              "text-anchor=\"middle\"", "time, in steps");
}

static const char *step_name(const snug_plan_report *plan, int32_t step) {
    if (step < 0 || (size_t)step >= plan->step_count) {
        return step < 0 ? "the start" : "the end";
    }
    return format("step %d, %s", step, plan->step_names[step]);
}

static void draw_buffer(const drawing *page, const snug_plan_report *plan, size_t index) {
    static const char *const fills[] = {"#9ecae1", "#a1d99b", "#fdd49e", "#bcbddc", "#99d8c9"};
    const snug_plan_buffer *buffer = &plan->buffers[index];
    double left = x_of(page, fmax(buffer->first_step, 0));
    double width = x_of(page, fmin(buffer->last_step + 1.0, page->steps)) - left;
    double top = y_of(page, (double)(buffer->offset + buffer->bytes));
    double height = y_of(page, (double)buffer->offset) - top;
    const char *details = format(
        "%s: %s at offset %" PRIu64 ", from %s to %s", buffer->name, size_text(buffer->bytes),
        buffer->offset, step_name(plan, buffer->first_step), step_name(plan, buffer->last_step));
    fprintf(page->file,
            "<rect class=\"buffer\" x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\" "
            "fill=\"%s\" stroke=\"#456\" stroke-width=\"0.4\"><title>%s</title></rect>\n",
            left, top, width, height, fills[index % COUNT_OF(fills)], as_xml(details));
    if (height > 1.5 * FONT_SIZE && width > GLYPH_WIDTH * (double)strlen(as_line(buffer->name))) {
        draw_text(page, left + width / 2, top + height / 2 + FONT_SIZE / 3.0,
                  "text-anchor=\"middle\" pointer-events=\"none\"", buffer->name);
    }
}

static void draw_summary(const drawing *page, const char *title, const snug_plan_report *plan,
                         const snug_need *need) {
    draw_text(page, PLOT_LEFT, 2.5 * FONT_SIZE, "font-size=\"16\" font-weight=\"bold\"", title);
    draw_text(page, PLOT_LEFT, 4.5 * FONT_SIZE, "",
              format("%zu buffers over %zu steps in %s of scratch (solid line)%s",
                     plan->buffer_count, plan->step_count, size_text(need->scratch),
                     need->complete ? "" : ", up to the first size that depends on data"));
    draw_text(page, PLOT_RIGHT, 4.5 * FONT_SIZE, "text-anchor=\"end\" fill=\"" BOUND_COLOUR "\"",
              format("lower bound: %s (dashed line)", size_text(need->live)));
    draw_level(page, (double)need->scratch, "stroke=\"#222\"");
    draw_level(page, (double)need->live,
               "id=\"lower-bound\" stroke=\"" BOUND_COLOUR
               "\" stroke-width=\"2\" stroke-dasharray=\"8 5\"");
}

void write_plan_svg(FILE *file, const char *title, const snug_plan_report *plan,
                    const snug_need *need) {
    drawing page = {.file = file,
                    .steps = fmax((double)plan->step_count, 1),
                    .bytes = fmax((double)need->scratch, 1) * HEADROOM};
    fprintf(file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"%d\">\n"
            "<rect width=\"%d\" height=\"%d\" fill=\"white\"/>\n",
            PAGE_WIDTH, PAGE_HEIGHT, PAGE_WIDTH, PAGE_HEIGHT, FONT_SIZE, PAGE_WIDTH, PAGE_HEIGHT);
    draw_axes(&page);
    for (size_t i = 0; i < plan->buffer_count; i++) {
        draw_buffer(&page, plan, i);
    }
    draw_summary(&page, title, plan, need);
    fputs("</svg>\n", file);
}
