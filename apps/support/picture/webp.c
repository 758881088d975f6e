/* Decodes WebP through libwebp. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "support/picture/picture.h"

static bool check_status(VP8StatusCode status) {
    return status == VP8_STATUS_OK ||
           (status == VP8_STATUS_OUT_OF_MEMORY
                ? obtained(NULL)
                : reject("the WebP cannot be read: the file is %s",
                         status == VP8_STATUS_NOT_ENOUGH_DATA ? "truncated" : "damaged"));
}

static bool find_orientation(const WebPData *file, picture *result) {
    WebPDemuxer *chunks = WebPDemux(file);
    WebPChunkIterator exif;
    bool valid = true;
    if (chunks != NULL && WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) {
        valid = read_orientation((span){(const char *)exif.chunk.bytes, exif.chunk.size}, result);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPDemuxDelete(chunks);
    return valid;
}

bool decode_webp(span file, picture *result) {
    WebPData data = {(const uint8_t *)file.start, file.size};
    WebPDecoderConfig config;
    TRY(WebPInitDecoderConfig(&config) ||
        reject_as(PROBLEM_INTERNAL, "libwebp is not the version that Snug was built with"));
    TRY(check_status(WebPGetFeatures(data.bytes, data.size, &config.input)));
    TRY(!config.input.has_animation || reject("the WebP is an animation: expected one picture"));
    TRY(allocate_picture(result, (size_t)config.input.height, (size_t)config.input.width, 1));
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){.rgba = (uint8_t *)result->samples.data,
                                            .stride = (int)row_bytes(result),
                                            .size = result->samples.size};
    return check_status(WebPDecode(data.bytes, data.size, &config)) &&
           find_orientation(&data, result);
}
