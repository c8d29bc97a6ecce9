#include "image/jpeg.h"

#include <string.h>

#include "base/numbers.h"

enum {
    BASELINE_FRAME = 0xC0,
    HUFFMAN_TABLES = 0xC4,
    START_OF_IMAGE = 0xD8,
    START_OF_SCAN = 0xDA,
    QUANTIZATION_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    FIRST_APPLICATION = 0xE0,
    ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};

enum { BLOCK_SIDE = 8, BLOCK_SIZE = 64, QUANTIZATION_SLOTS = 4, MOST_DC_BITS = 11 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
} segment;

typedef struct {
    cv_jpeg *jpeg;
    const uint8_t *components; /* of the frame: a name, a sampling and a quantisation table each */
    unsigned quantization_defined;
    bool is_untransformed; /* Adobe's marker says that the colours are not YCbCr */
} reader;

static int read_16(const uint8_t *bytes) {
    return bytes[0] << 8 | bytes[1];
}

static bool read_frame(reader *reader, segment frame) {
    cv_jpeg *jpeg = reader->jpeg;
    const uint8_t *bytes = frame.bytes;
    int count = frame.size > 6 ? bytes[5] : 0;
    if (reader->components || (count != 1 && count != 3) || frame.size != 6 + 3 * (size_t)count ||
        bytes[0] != 8)
        return false;
    reader->components = bytes + 6;
    jpeg->height = read_16(bytes + 1);
    jpeg->width = read_16(bytes + 3);
    jpeg->component_count = count;
    for (size_t i = 0; i < (size_t)count; i++) {
        int sampling = reader->components[3 * i + 1];
        if (sampling != 0x11 && (i > 0 || count == 1 || (sampling != 0x21 && sampling != 0x22)))
            return false;
        jpeg->components[i].blocks = (sampling >> 4) * (sampling & 15);
    }
    int64_t across = reader->components[1] >> 4, down = reader->components[1] & 15;
    jpeg->mcus = cv_ceil_div(jpeg->width, BLOCK_SIDE * across) *
                 cv_ceil_div(jpeg->height, BLOCK_SIDE * down);
    return jpeg->mcus > 0;
}

static bool read_quantization_tables(reader *reader, segment tables) {
    for (size_t at = 0; at < tables.size; at += 1 + BLOCK_SIZE) {
        if (tables.bytes[at] >= QUANTIZATION_SLOTS) /* so does a table of 16-bit numbers */
            return false;
        reader->quantization_defined |= 1U << tables.bytes[at];
    }
    return tables.size % (1 + BLOCK_SIZE) == 0;
}

static bool read_huffman_tables(cv_jpeg *jpeg, segment tables) {
    size_t at = 0;
    while (at + 1 + CV_JPEG_LONGEST_CODE <= tables.size) {
        int is_ac = tables.bytes[at] >> 4, slot = tables.bytes[at] & 15;
        const uint8_t *counts = tables.bytes + at + 1;
        size_t symbols = 0, free_codes = 1;
        for (int i = 0; i < CV_JPEG_LONGEST_CODE; i++) {
            if (counts[i] >= 2 * free_codes) /* no code may be all ones */
                return false;
            free_codes = 2 * free_codes - counts[i];
            symbols += counts[i];
        }
        at += 1 + CV_JPEG_LONGEST_CODE + symbols;
        if (is_ac > 1 || slot >= CV_JPEG_TABLES || symbols > UINT8_MAX + 1 || at > tables.size)
            return false;
        for (size_t i = 0; !is_ac && i < symbols; i++)
            if (counts[CV_JPEG_LONGEST_CODE + i] > MOST_DC_BITS)
                return false;
        (is_ac ? jpeg->ac_tables : jpeg->dc_tables)[slot] = counts;
    }
    return at == tables.size;
}

static bool holds_ycbcr(const reader *reader) {
    const uint8_t *names = reader->components;
    return !reader->is_untransformed && names[0] != 'R' && names[0] < names[3] &&
           names[3] < names[6];
}

static bool read_scan_header(const reader *reader, segment header) {
    static const uint8_t whole_blocks[] = {0, BLOCK_SIZE - 1, 0};
    cv_jpeg *jpeg = reader->jpeg;
    size_t count = (size_t)jpeg->component_count;
    if (!reader->components || header.size != 1 + 2 * count + sizeof whole_blocks ||
        header.bytes[0] != count ||
        memcmp(header.bytes + 1 + 2 * count, whole_blocks, sizeof whole_blocks) != 0)
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *entry = header.bytes + 1 + 2 * i, *component = reader->components + 3 * i;
        int dc = entry[1] >> 4, ac = entry[1] & 15;
        if (entry[0] != component[0] || dc >= CV_JPEG_TABLES || ac >= CV_JPEG_TABLES ||
            !jpeg->dc_tables[dc] || !jpeg->ac_tables[ac] || component[2] >= QUANTIZATION_SLOTS ||
            !(reader->quantization_defined >> component[2] & 1))
            return false;
        jpeg->components[i].dc_table = dc;
        jpeg->components[i].ac_table = ac;
    }
    jpeg->scan = header.bytes + header.size;
    return count == 1 || holds_ycbcr(reader);
}

static bool read_segment(reader *reader, int marker, segment content) {
    switch (marker) {
    case BASELINE_FRAME: return read_frame(reader, content);
    case HUFFMAN_TABLES: return read_huffman_tables(reader->jpeg, content);
    case QUANTIZATION_TABLES: return read_quantization_tables(reader, content);
    case START_OF_SCAN: return read_scan_header(reader, content);
    case RESTART_INTERVAL:
        if (content.size == 2)
            reader->jpeg->mcus_between_restarts = read_16(content.bytes);
        return content.size == 2;
    case ADOBE:
        reader->is_untransformed |= content.size < 12 || content.bytes[11] != 1;
        return true;
    default:
        return marker == COMMENT || (marker >= FIRST_APPLICATION && marker <= LAST_APPLICATION);
    }
}

bool cv_jpeg_read_headers(const uint8_t *bytes, size_t size, cv_jpeg *jpeg) {
    *jpeg = (cv_jpeg){.end = bytes + size};
    reader reader = {.jpeg = jpeg};
    if (size < 2 || bytes[0] != 0xFF || bytes[1] != START_OF_IMAGE)
        return false;
    for (size_t at = 2, length; !jpeg->scan; at += 2 + length) {
        if (at + 4 > size || bytes[at] != 0xFF)
            return false;
        length = (size_t)read_16(bytes + at + 2);
        if (length < 2 || at + 2 + length > size ||
            !read_segment(&reader, bytes[at + 1], (segment){bytes + at + 4, length - 2}))
            return false;
    }
    if (!jpeg->mcus_between_restarts)
        jpeg->mcus_between_restarts = jpeg->mcus;
    return true;
}
