/* Which way up a picture is stored, and turning it. EXIF has the say, and XMP where it is silent.
 */
#include "decoders.h"

enum { ORIENTATIONS = 8, TILE = 64 };

/* Gives 0 past the end. */
static size_t tiff_number(const uint8_t *tiff, size_t size, size_t offset, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= size; i++)
        number = number << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

void note_exif(decoding *job, const uint8_t *bytes, size_t size) {
    enum { TIFF_MARK = 42, ORIENTATION_TAG = 0x112, LONG_TYPE = 4, ENTRY_BYTES = 12 };
    static const char prefix[] = "Exif\0";
    while (size >= sizeof prefix && memcmp(bytes, prefix, sizeof prefix) == 0) {
        bytes += sizeof prefix;
        size -= sizeof prefix;
    }
    if (job->exif_orientation || tiff_number(bytes, size, 2, 2) != TIFF_MARK)
        return;
    size_t directory = tiff_number(bytes, size, 4, 4);
    size_t entries = tiff_number(bytes, size, directory, 2);
    for (size_t entry = directory + 2; entries--; entry += ENTRY_BYTES)
        if (tiff_number(bytes, size, entry, 2) == ORIENTATION_TAG) {
            size_t width = tiff_number(bytes, size, entry + 2, 2) == LONG_TYPE ? 4 : 2;
            size_t orientation = tiff_number(bytes, size, entry + 8, width);
            job->exif_orientation =
                orientation && orientation <= ORIENTATIONS ? (int)orientation : 1;
        }
}

/* The property is an attribute or an element. */
void note_xmp(decoding *job, const uint8_t *bytes, size_t size) {
    static const char name[] = "tiff:Orientation";
    const uint8_t *end = bytes + size, *value = memmem(bytes, size, name, strlen(name));
    if (!value)
        return;
    value += strlen(name);
    while (value < end && *value && strchr("=\"'> \t\r\n", *value))
        value++;
    if (value < end && *value >= '1' && *value <= '0' + ORIENTATIONS)
        job->xmp_orientation = *value - '0';
}

static inline void copy_pixels(uint8_t *target, const uint8_t *source, ptrdiff_t step,
                               ptrdiff_t count, size_t channels) {
    for (ptrdiff_t i = 0; i < count; i++)
        memcpy(target + (size_t)i * channels, source + i * step, channels);
}

/* By tiles, so that the rows that a transposition reads stay in the cache. */
static void copy_tiles(const picture *upright, const uint8_t *corner, ptrdiff_t right,
                       ptrdiff_t down) {
    ptrdiff_t width = upright->width, height = upright->height;
    for (ptrdiff_t top = 0; top < height; top += TILE)
        for (ptrdiff_t x = 0; x < width; x += TILE)
            for (ptrdiff_t y = top; y < top + TILE && y < height; y++) {
                uint8_t *target = upright->pixels + (y * width + x) * upright->channels;
                const uint8_t *source = corner + y * down + x * right;
                ptrdiff_t count = width - x < TILE ? width - x : TILE;
                switch (upright->channels) { /* a constant size makes each copy a move */
                case 1: copy_pixels(target, source, right, count, 1); break;
                case 3: copy_pixels(target, source, right, count, 3); break;
                default: copy_pixels(target, source, right, count, 4); break;
                }
            }
}

int orientation_of(const decoding *job) {
    int turn = job->exif_orientation ? job->exif_orientation : job->xmp_orientation;
    return turn >= 1 && turn <= ORIENTATIONS ? turn : 1;
}

bool turn_upright(decoding *job) {
    static const struct {
        bool transposed, mirrored, flipped; /* the last two, of the stored columns and rows */
    } turns[] = {
        [2] = {0, 1, 0}, [3] = {0, 1, 1}, [4] = {0, 0, 1}, [5] = {1, 0, 0},
        [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {1, 1, 0},
    };
    int turn = orientation_of(job);
    if (turn == 1)
        return true;
    picture stored = job->picture;
    const uint8_t *corner = stored.pixels;
    ptrdiff_t across = stored.channels, along = across * stored.width;
    if (turns[turn].mirrored) {
        corner += across * (stored.width - 1);
        across = -across;
    }
    if (turns[turn].flipped) {
        corner += along * (stored.height - 1);
        along = -along;
    }
    bool transposed = turns[turn].transposed;
    job->picture.width = transposed ? stored.height : stored.width;
    job->picture.height = transposed ? stored.width : stored.height;
    bool allocated = decoding_allocate(job, stored.channels);
    if (allocated)
        copy_tiles(&job->picture, corner, transposed ? along : across, transposed ? across : along);
    free(stored.pixels);
    return allocated;
}
