/* Matrix products on AMX's tiles. */
#pragma once

#include "backends/cpu/kernels/kernels.h"

/* A tile has this many rows, of as many words. */
#define CV_TILE_SIDE 16

typedef struct {
    /* Products lie between these two, on one thread. */
    void (*begin)(void);
    void (*end)(void);
    /* As `multiply`, for one run of whole tiles, and evenly spaced rows. It reads and writes whole
     * tiles of rows. Of the finish it takes only the bias, for whole vectors. */
    void (*multiply)(const cv_product *product);
} cv_amx;

/* NULL unless this process can use the tiles. */
const cv_amx *cv_find_amx(void);
