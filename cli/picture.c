#include "picture.h"

static bool starts_with(const file_content *content, const char *signature) {
    return strncmp((const char *)content->bytes, signature, strlen(signature)) == 0;
}

static bool is_jpeg(const file_content *content) {
    return starts_with(content, "\xff\xd8\xff");
}

bool is_picture(const file_content *content) {
    return is_jpeg(content) || starts_with(content, "\x89PNG");
}

bool picture_check_size(size_t width, size_t height) {
    if (width <= CONVOLT_MAX_IMAGE_SIDE && height <= CONVOLT_MAX_IMAGE_SIDE &&
        width * height <= MOST_PIXELS)
        return true;
    return fail("the image is %zux%zu; the limits are %d pixels a side and %d in all", width,
                height, CONVOLT_MAX_IMAGE_SIDE, MOST_PIXELS);
}

bool picture_allocate(picture *picture, size_t width, size_t height, int channels) {
    picture->width = (int)width;
    picture->height = (int)height;
    picture->channels = channels;
    picture->pixels = malloc(width * height * (size_t)channels);
    return picture->pixels || fail("not enough memory for an image of %zux%zu", width, height);
}

/* Gives 0 past the end. */
static size_t tiff_number(const uint8_t *tiff, size_t size, size_t offset, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= size; i++)
        number = number << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

int exif_orientation(const uint8_t *tiff, size_t size) {
    enum { ORIENTATION_TAG = 0x112, LONG_TYPE = 4, ENTRY_BYTES = 12 };
    size_t directory = tiff_number(tiff, size, 4, 4);
    size_t entries = tiff_number(tiff, size, directory, 2);
    for (size_t entry = directory + 2; entries--; entry += ENTRY_BYTES)
        if (tiff_number(tiff, size, entry, 2) == ORIENTATION_TAG) {
            size_t bytes = tiff_number(tiff, size, entry + 2, 2) == LONG_TYPE ? 4 : 2;
            size_t orientation = tiff_number(tiff, size, entry + 8, bytes);
            return orientation <= 8 ? (int)orientation : 0;
        }
    return 0;
}

static bool turn_upright(picture *stored) {
    static const struct {
        bool transposed, mirrored, flipped; /* the last two, of the stored columns and rows */
    } turns[] = {
        [2] = {0, 1, 0}, [3] = {0, 1, 1}, [4] = {0, 0, 1}, [5] = {1, 0, 0},
        [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {1, 1, 0},
    };
    int turn = stored->orientation;
    size_t width = (size_t)stored->width, height = (size_t)stored->height;
    size_t channels = (size_t)stored->channels;
    bool transposed = turns[turn].transposed;
    picture upright = {0};
    if (!picture_allocate(&upright, transposed ? height : width, transposed ? width : height,
                          stored->channels))
        return false;
    const uint8_t *source = stored->pixels;
    for (size_t row = 0; row < height; row++)
        for (size_t column = 0; column < width; column++) {
            size_t x = turns[turn].mirrored ? width - 1 - column : column;
            size_t y = turns[turn].flipped ? height - 1 - row : row;
            uint8_t *target =
                upright.pixels + (transposed ? x * height + y : y * width + x) * channels;
            for (size_t channel = 0; channel < channels; channel++)
                target[channel] = *source++;
        }
    free(stored->pixels);
    *stored = upright;
    return true;
}

bool picture_decode(const file_content *content, picture *picture) {
    memset(picture, 0, sizeof *picture);
    bool decoded = is_jpeg(content) ? decode_jpeg(content, picture) : decode_png(content, picture);
    return decoded && (picture->orientation <= 1 || turn_upright(picture));
}
