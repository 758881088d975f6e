/* The steps that copy bands between scratch and streamed ports. A transfer is two steps with the
 * same operands, so its buffer stays alive while other steps run in between. */
#include "plan/tiling.h"

static sn_streamer *streamer_of(const sn_step *step, const sn_frame *frame) {
    return (sn_streamer *)frame->bases[SN_MAX(step->inputs[0].space, step->outputs[0].space)];
}

/* Graphs can hold neither the events nor the host's part in a transfer. */
static snug_status plan_transfer(sn_step *step) {
    step->calls_library = true;
    return SNUG_OK;
}

static snug_status launch_start(const sn_step *step, const sn_frame *frame) {
    sn_streamer *streamer = streamer_of(step, frame);
    return streamer->start(streamer, step, frame);
}

static snug_status launch_finish(const sn_step *step, const sn_frame *frame) {
    sn_streamer *streamer = streamer_of(step, frame);
    return streamer->finish(streamer, step, frame);
}

static const sn_kernel_class start_class = {
    .name = "start transfer", .plan = plan_transfer, .launch = launch_start};
static const sn_kernel_class finish_class = {
    .name = "finish transfer", .plan = plan_transfer, .launch = launch_finish};
static const sn_kernel start_kernel = {.kind = &start_class};
static const sn_kernel finish_kernel = {.kind = &finish_class};

static snug_status draft(sn_tracer *tracer, const sn_kernel *kernel, const sn_transfer *transfer) {
    const sn_template_step step = {
        .kernel = kernel, .name = transfer->to->name, .input_count = 1, .output_count = 1};
    return sn_draft_step(tracer, &step, (sn_slot *[]){transfer->from, transfer->to});
}

snug_status sn_start_upload(sn_tracer *tracer, sn_slot *window, sn_transfer *upload) {
    upload->from = window;
    SN_TRY(sn_add_scratch_like(tracer, window, SN_LAYOUT_ROW_MAJOR, &upload->to));
    return draft(tracer, &start_kernel, upload);
}

snug_status sn_start_download(sn_tracer *tracer, sn_slot *window, sn_slot *rows,
                              sn_transfer *download) {
    *download = (sn_transfer){rows, window};
    SN_TRY(sn_need_on_device(tracer, rows));
    /* A view of a port or of the weights is copied too, so that the other end is scratch. */
    if (sn_root_buffer(rows->buffer)->space != SN_SPACE_SCRATCH ||
        !sn_slot_has_layout(tracer, rows, SN_LAYOUT_ROW_MAJOR)) {
        SN_TRY(sn_add_scratch_like(tracer, rows, SN_LAYOUT_ROW_MAJOR, &download->from));
        SN_TRY(sn_draft_copy(tracer, download->from, rows));
    }
    sn_root_buffer(download->from->buffer)->exposed = true;
    return draft(tracer, &start_kernel, download);
}

snug_status sn_finish_transfer(sn_tracer *tracer, sn_transfer *transfer) {
    const sn_transfer started = *transfer;
    *transfer = (sn_transfer){0};
    return started.to != NULL ? draft(tracer, &finish_kernel, &started) : SNUG_OK;
}

snug_status sn_fetch_whole(sn_tracer *tracer, sn_slot *slot) {
    if (!sn_slot_is_streamed(slot)) {
        return SNUG_OK;
    }
    sn_transfer upload = {0};
    SN_TRY(sn_start_upload(tracer, slot, &upload));
    const sn_slot *fetched = upload.to;
    SN_TRY(sn_finish_transfer(tracer, &upload));
    *slot = *fetched;
    return SNUG_OK;
}
