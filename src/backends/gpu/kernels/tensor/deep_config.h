/* CONFIG in deep_gemm.cuh. config.h has the terms, and the rules for such structs. */
#pragma once

typedef struct {
    int slots, slot_bytes, slots_at;
} cv_deep_ring;

typedef struct {
    int consumers;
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
    /* A copy of the input may be a strip of the padded image, which serves all the taps along its
     * last one or two axes. Each reads it from a later row on. */
    int strip_axes, strip_taps;
    int strip_pitch;     /* rows in a line of the image, if there are two such axes */
    int narrow_steps;    /* after so many, FP8's sums are moved to fp32; 0 for never */
    int operand_columns; /* as for a GEMM */
    int producer_registers, consumer_registers; /* of a thread */
    cv_deep_ring weights, inputs;
    int barriers_at, constants_at, shared_bytes;
} cv_deep_config;
