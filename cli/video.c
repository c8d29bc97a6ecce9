#include "video.h"

#include <errno.h>
#include <fcntl.h>
#include <picture.h>

enum { LINE_BYTES = 1024, PIPE_BYTES = 1 << 20 };

static const char signature[] = "YUV4MPEG2 ";

static int peek(FILE *file) {
    return ungetc(getc(file), file);
}

bool is_video(FILE *file) {
    return peek(file) == signature[0];
}

bool refuse_video(const uint8_t *start, size_t size) {
    static const struct {
        size_t offset;
        const char *mark, *name;
    } containers[] = {
        {4, "ftyp", "MP4 or QuickTime"},
        {0, "\x1a\x45\xdf\xa3", "Matroska or WebM"},
        {8, "AVI ", "AVI"},
        {0, "FLV\x01", "Flash"},
        {0, "\x30\x26\xb2\x75", "Windows Media"},
        {0, "\0\0\x01\xba", "MPEG"},
    };
    if (size < PICTURE_SIGNATURE_BYTES || picture_format(start, size))
        return true;
    if (memcmp(start, signature, strlen(signature)) == 0)
        return fail("it is a video, which must be the only file that `run` or `detect` is given");
    for (size_t i = 0; i < COUNT(containers); i++)
        if (memcmp(start + containers[i].offset, containers[i].mark, 4) == 0)
            return fail(
                "it is compressed video (%s), which Convolt does not decode; give - for the "
                "file, after `ffmpeg -i FILE -pix_fmt yuv420p -f yuv4mpegpipe - |`",
                containers[i].name);
    return true;
}

static bool read_line(FILE *file, const char *start, char line[LINE_BYTES]) {
    return fgets(line, LINE_BYTES, file) && strchr(line, '\n') &&
           strncmp(line, start, strlen(start)) == 0;
}

static int parse_side(const char *text) {
    char *end;
    long side = strtol(text, &end, 10);
    return *end || side < 0 || side > CONVOLT_MAX_IMAGE_SIDE ? 0 : (int)side;
}

/* The kinds of 4:2:0 differ only in where within its 2x2 pixels the colour was taken. */
static bool parse_planes(const char *text, convolt_image *frame) {
    static const char *const subsampled[] = {"420", "420jpeg", "420mpeg2", "420paldv"};
    for (size_t i = 0; i < COUNT(subsampled); i++)
        if (strcmp(text, subsampled[i]) == 0)
            return true;
    frame->format = CONVOLT_GREY;
    return strcmp(text, "mono") == 0 ||
           fail("the video's pixels are %s, not 8-bit 4:2:0; give ffmpeg `-pix_fmt yuv420p`", text);
}

static bool parse_field(const char *field, convolt_image *frame) {
    if (*field == 'W' || *field == 'H')
        *(*field == 'W' ? &frame->width : &frame->height) = parse_side(field + 1);
    if (strcmp(field, "XCOLORRANGE=FULL") == 0)
        frame->yuv = frame->yuv == CONVOLT_BT709 ? CONVOLT_BT709_FULL : CONVOLT_BT601_FULL;
    return *field != 'C' || parse_planes(field + 1, frame);
}

bool video_start(FILE *file, convolt_yuv colours, video *video) {
    char line[LINE_BYTES], *rest = line + strlen(signature);
    if (!read_line(file, signature, line))
        return fail("it is not an image, a .npy file or a YUV4MPEG2 video");
    convolt_image frame = {.format = CONVOLT_I420, .yuv = colours};
    for (const char *field; (field = strsep(&rest, " \n"));)
        if (!parse_field(field, &frame))
            return false;
    size_t width = (size_t)frame.width, height = (size_t)frame.height;
    if (!width || !height || width * height > MOST_PIXELS)
        return fail("the video's size must be from 1 to %d pixels a side, and %d in all",
                    CONVOLT_MAX_IMAGE_SIDE, MOST_PIXELS);
    size_t chroma_bytes = frame.format == CONVOLT_GREY ? 0 : (width + 1) / 2 * ((height + 1) / 2);
    *video = (struct video){file, frame, width * height + 2 * chroma_bytes};
    fcntl(fileno(file), F_SETPIPE_SZ, PIPE_BYTES); /* the writer then waits less often */
    return true;
}

bool video_has_ended(const video *video) {
    return peek(video->file) == EOF && !ferror(video->file);
}

bool video_read_frame(const video *video, convolt_image *frame) {
    char line[LINE_BYTES];
    uint8_t *pixels = malloc(video->frame_bytes);
    if (!pixels)
        return fail("not enough memory for a frame");
    if (read_line(video->file, "FRAME", line) &&
        fread(pixels, video->frame_bytes, 1, video->file) == 1) {
        *frame = video->frame;
        frame->pixels = pixels;
        return true;
    }
    free(pixels);
    return fail("%s", ferror(video->file) ? strerror(errno) : "the video is damaged or cut short");
}
