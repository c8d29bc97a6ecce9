/* Uncompressed video in the YUV4MPEG2 format, which ffmpeg writes to a pipe. */
#pragma once

#include "report.h"

typedef struct video {
    FILE *file;
    convolt_image frame; /* all but the pixels */
    size_t frame_bytes;
} video;

/* Looks at one byte, and leaves it to be read. No image or array starts with it. */
bool is_video(FILE *file);
/* For a file that is to be one image: fails, and says what to do, if it starts as any video does.
 */
bool refuse_video(const uint8_t *start, size_t size);

bool video_start(FILE *file, convolt_yuv colours, video *video);
bool video_has_ended(const video *video);
/* The caller frees the pixels. */
bool video_read_frame(const video *video, convolt_image *frame);
