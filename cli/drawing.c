#include "drawing.h"

#include <ctype.h>
#include <iconv.h>
#include <math.h>
#include <picture.h>

#include "font.h"

enum { LONGEST_NAME = 48, PIXELS_FOR_EACH_DOT = 400, ADVANCE = GLYPH_WIDTH + 1 };

typedef struct {
    uint8_t levels[3];
} colour;

typedef struct {
    picture picture;
    int dot; /* the side of a dot of the font, and half the width of a line */
} canvas;

static void fill(const canvas *canvas, int left, int top, int width, int height, colour colour) {
    const picture *picture = &canvas->picture;
    for (int y = top < 0 ? 0 : top; y < top + height && y < picture->height; y++)
        for (int x = left < 0 ? 0 : left; x < left + width && x < picture->width; x++)
            memcpy(picture->pixels + 3 * ((size_t)y * (size_t)picture->width + (size_t)x), &colour,
                   3);
}

/* Light, for black text. Neighbouring classes are a golden angle apart in hue. */
static colour colour_of(int class_index) {
    colour colour;
    for (int i = 0; i < 3; i++)
        colour.levels[i] = (uint8_t)(165 + 90 * cos(2.4 * class_index + 2 * M_PI / 3 * i));
    return colour;
}

/* Drops accents. False if the font cannot spell the name. */
static bool spell_in_ascii(const char *name, char ascii[LONGEST_NAME + 1]) {
    iconv_t converter = iconv_open("ASCII//TRANSLIT", "UTF-8");
    char *rest = (char *)name, *end = ascii;
    if (converter != (iconv_t)-1) {
        iconv(converter, &rest, &(size_t){strlen(name)}, &end, &(size_t){LONGEST_NAME});
        iconv_close(converter);
    }
    *end = '\0';
    for (char *character = ascii; character < end; character++)
        if (!isprint((unsigned char)*character))
            *character = ' ';
    return *ascii && (!strchr(ascii, '?') || strchr(name, '?'));
}

static void draw_outline(const canvas *canvas, const convolt_detection *detection) {
    colour colour = colour_of(detection->class_index);
    int left = (int)detection->box[0], top = (int)detection->box[1], line = 2 * canvas->dot;
    int width = (int)ceilf(detection->box[2]) - left, height = (int)ceilf(detection->box[3]) - top;
    fill(canvas, left, top, width, line, colour);
    fill(canvas, left, top + height - line, width, line, colour);
    fill(canvas, left, top, line, height, colour);
    fill(canvas, left + width - line, top, line, height, colour);
}

/* Above the box, as far as the picture allows. */
static void draw_caption(const canvas *canvas, const convolt_detection *detection,
                         const char *label) {
    char name[LONGEST_NAME + 1];
    if (!label || !spell_in_ascii(label, name))
        snprintf(name, sizeof name, "class %d", detection->class_index);
    char *text = format_text("%s %.2f", name, detection->score);
    int dot = canvas->dot, length = (int)strlen(text);
    int width = (length * ADVANCE + 3) * dot, height = (GLYPH_HEIGHT + 3) * dot;
    int left = (int)fmax(fmin(detection->box[0], canvas->picture.width - width), 0);
    int top = (int)fmax(detection->box[1] - (float)height, 0);
    fill(canvas, left, top, width, height, colour_of(detection->class_index));
    for (int i = 0; i < length; i++)
        for (int y = 0; y < GLYPH_HEIGHT; y++)
            for (int x = 0; x < GLYPH_WIDTH; x++)
                if (glyph_has_ink(text[i], x, y))
                    fill(canvas, left + (2 + i * ADVANCE + x) * dot, top + (2 + y) * dot, dot, dot,
                         (colour){0});
    free(text);
}

static bool has_extension(const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool is_named_jpeg(const char *name) {
    return has_extension(name, ".jpg") || has_extension(name, ".jpeg");
}

const char *drawing_suffix(const char *name) {
    return is_named_jpeg(name) || has_extension(name, ".png") ? "" : ".png";
}

static bool encode(const picture *picture, const char *path, file_content *content) {
    FILE *file = open_memstream((char **)&content->bytes, &content->size);
    bool encoded =
        file && (is_named_jpeg(path) ? picture_write_jpeg : picture_write_png)(picture, file);
    return (file && fclose(file) == 0 && encoded) || fail("cannot encode %s", path);
}

bool draw_detections(const char *path, const convolt_image *image,
                     const convolt_detection *detections, const char *const *labels, size_t count,
                     file_content *content) {
    canvas canvas = {
        {allocate((size_t)image->width * (size_t)image->height, 3), image->width, image->height, 3},
        1 + (image->width + image->height) / 2 / PIXELS_FOR_EACH_DOT};
    bool drawn = check(convolt_image_to_rgb(image, canvas.picture.pixels));
    for (size_t i = count; i-- > 0;) /* the best on top, and captions over lines */
        draw_outline(&canvas, &detections[i]);
    for (size_t i = count; i-- > 0;)
        draw_caption(&canvas, &detections[i], labels[i]);
    drawn = drawn && encode(&canvas.picture, path, content);
    free(canvas.picture.pixels);
    return drawn;
}
