/* Tells which JPEG files a GPU's decoder may be given. Such a decoder does not report damage in a
 * file's scan: it makes up the pixels. So files are checked here, without being decoded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CV_JPEG_MOST_COMPONENTS = 3, CV_JPEG_TABLES = 2, CV_JPEG_LONGEST_CODE = 16 };

typedef struct {
    int width, height; /* as stored */

    /* Each is the count of codes of each length, and then their symbols. NULL if not defined. */
    const uint8_t *dc_tables[CV_JPEG_TABLES], *ac_tables[CV_JPEG_TABLES];
    struct {
        int blocks; /* in an MCU, the unit of pixels that the scan repeats */
        int dc_table, ac_table;
    } components[CV_JPEG_MOST_COMPONENTS];
    int component_count;
    int64_t mcus, mcus_between_restarts;
    const uint8_t *scan, *end;
} cv_jpeg;

/* False unless the headers are sound, and those of a baseline file of one scan: grey, or YCbCr in
 * 4:4:4, 4:2:2 or 4:2:0. */
bool cv_jpeg_read_headers(const uint8_t *bytes, size_t size, cv_jpeg *jpeg);
/* Where the image ends, or NULL unless the scan holds exactly the blocks that the headers name. */
const uint8_t *cv_jpeg_check_scan(const cv_jpeg *jpeg);
