/* BMP, through stb_image. */
#include "decoders.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#include <stb_image.h>

/* The start of the file, in every version since Windows 3. */
typedef struct __attribute__((packed)) {
    char signature[2];
    uint32_t file_bytes, reserved, pixel_offset, header_bytes;
    int32_t width, height; /* a negative height means rows from the top */
    uint16_t planes, bits;
    uint32_t compression;
} header;

enum { SHORTEST_HEADER = 40, UNCOMPRESSED = 0, BIT_FIELDS = 3 };

/* stb_image would make up whatever a file lacks, so the size is checked first. */
bool decode_bmp(decoding *job) {
    header start = {0};
    memcpy(&start, job->bytes, job->size < sizeof start ? job->size : sizeof start);
    if (start.header_bytes < SHORTEST_HEADER)
        return decline(job, "OS/2's BMP files are not read");
    if (start.compression != UNCOMPRESSED && start.compression != BIT_FIELDS)
        return decline(job, "compressed BMP files are not read");
    size_t width = (uint32_t)start.width, height = (size_t)llabs(start.height);
    if (!decoding_set_size(job, width, height))
        return false;
    size_t row_bytes = (width * start.bits + 31) / 32 * 4;
    size_t end = start.pixel_offset + row_bytes * (height - 1) + (width * start.bits + 7) / 8;
    if (!width || !height || end > job->size || end > INT_MAX)
        return refuse(job, "cannot decode the BMP file: it is damaged or cut short");
    picture *picture = &job->picture;
    picture->channels = 3;
    picture->pixels = stbi_load_from_memory(job->bytes, (int)end, &picture->width, &picture->height,
                                            NULL, picture->channels);
    return picture->pixels || decline(job, "cannot decode the BMP file: %s", stbi_failure_reason());
}
