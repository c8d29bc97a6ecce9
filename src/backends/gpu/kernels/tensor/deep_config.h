/* CONFIG in deep_gemm.cuh. config.h has the terms, and the rules for such structs. */
#pragma once

typedef struct {
    int slots, slot_bytes, slots_at;
} cv_deep_ring;

typedef struct {
    int consumers, blocks_per_sm;
    int m_tiles; /* for each consumer */
    int columns, column_tiles;
    int takes_turns;   /* each of two consumers has tiles of its own; otherwise they divide each */
    int has_one_tile;  /* each block does, so its places in the rings are known when compiling */
    int cluster;       /* blocks with the same columns, which share one read of the weights */
    int keeps_weights; /* they fit their ring, and all of a block's tiles have the same columns */
    int spatial_axes;  /* of the windows that are copied; 0 if each row is simply a pixel */
    int fills_padding; /* with the zero point, where the copy engine leaves zeros */
    int runs;          /* K-tiles of channels, each of which goes through all the taps */
    int last_depth;    /* instructions that the last run takes, out of 4 */
    /* A copy of the input serves this many taps along the width. If several, its rows are a strip
     * of the padded image, which each tap reads from a later line on. */
    int strip_taps;
    int narrow_steps;    /* after so many, FP8's sums are moved to fp32; 0 for never */
    int operand_columns; /* as for a GEMM */
    cv_deep_ring weights, inputs;
    int barriers_at, constants_at, shared_bytes;
} cv_deep_config;
