/* WebP, through libwebp. An animation gives its first frame. */
#include "decoders.h"

#include <webp/demux.h>

static bool refuse_damage(decoding *job) {
    return refuse(job, "cannot decode the WebP file: it is damaged or cut short");
}

static void note_chunk(decoding *job, const WebPDemuxer *container, const char *name,
                       void (*note)(decoding *job, const uint8_t *bytes, size_t size)) {
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(container, name, 1, &found))
        note(job, found.chunk.bytes, found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
}

static bool read_pixels(WebPAnimDecoder *decoder, decoding *job) {
    picture *picture = &job->picture;
    uint8_t *canvas;
    int milliseconds;
    if (!decoder || !WebPAnimDecoderGetNext(decoder, &canvas, &milliseconds))
        return refuse_damage(job);
    if (!decoding_allocate(job, 4))
        return false;
    memcpy(picture->pixels, canvas, (size_t)picture->width * (size_t)picture->height * 4);
    note_chunk(job, WebPAnimDecoderGetDemuxer(decoder), "EXIF", note_exif);
    note_chunk(job, WebPAnimDecoderGetDemuxer(decoder), "XMP ", note_xmp);
    return true;
}

bool decode_webp(decoding *job) {
    WebPData data = {job->bytes, job->size};
    WebPDemuxer *container = WebPDemux(&data);
    if (!container)
        return refuse_damage(job);
    size_t width = WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH);
    size_t height = WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT);
    WebPDemuxDelete(container);
    if (!decoding_set_size(job, width, height))
        return false;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, NULL);
    bool decoded = read_pixels(decoder, job);
    WebPAnimDecoderDelete(decoder);
    return decoded;
}
