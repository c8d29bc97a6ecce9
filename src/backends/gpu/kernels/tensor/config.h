/* The constants that the tensor-core kernels are compiled for. The host fills these structs in, and
 * prints each ahead of the kernel, under the name in its comment. Every field is an int.
 *
 * Whatever can change with an input's shape is a macro instead, since it may be an argument, and so
 * are pointers. Each kernel lists its own.
 *
 * A GEMM multiplies rows (pixels or tokens) by columns (output channels), over a depth K (taps and
 * input channels). K comes in K-tiles of 128 bytes, each of two slabs. A warpgroup is 128 threads,
 * and an M-tile is 64 rows of it. Offsets that end in `_at` are bytes into shared memory. */
#pragma once

/* A GEMM's weights, as pack.cuh leaves them: SHAPE, or STAGE_SHAPE for each stage of a chain. */
typedef struct {
    int k_tiles;
    int padded_k_tiles; /* with zeros, so that any split of K finds whole shares */
    int slabs;          /* in a K-tile: 1 if all of K fits in one */
    int all_slabs;
    int columns; /* of a group, padded to a multiple of 32 */
    int outputs; /* the layer's channels */
    int is_constant;
    int result_lanes; /* the consecutive channels that a thread gets: see mma.cuh */
} cv_packed_shape;

/* PACKING */
typedef struct {
    int is_transposed, is_stem, reads_shared;
    int result_lanes, weight_zero;
} cv_packing_config;

/* GATHER: how a GEMM's rows lie in its input. */
typedef struct {
    int channels, outputs;
    int group_channels, group_outputs;
    int merged_groups; /* of the model's, that run as one group */
    int taps;
    int run_vectors; /* see depth_order.cuh */
    int slabs, all_slabs;
    int has_whole_k_tiles; /* no K-tile reaches past the last channel */
    int is_pointwise;      /* each output reads the same pixel of the input */
    int is_flat;           /* the image has no depth axis */
    int is_batched;        /* each group is a matrix with rows of its own */
    int is_transposed, phases_z, phases_y, phases_x;
    int centres_input;              /* see take_away_zero_point in gemm.cuh */
    int upsampling_y, upsampling_x; /* of a nearest Resize that is folded in */
    int has_prologue;
    int has_strips; /* see strips.cuh */

    /* See staged_input.cuh. */
    int staged_tiles; /* 0 if the input goes straight to registers */
    int staged_at, staged_pitch, strip_pixels;
    int swaps_slabs;
} cv_gather_config;

/* The slots at the start of shared memory that weights pass through. See weight_stream.cuh. */
typedef struct {
    int stages, slot_bytes, barriers_at;
} cv_ring_config;

/* CONFIG in gemm.cuh. */
typedef struct {
    int warpgroups, blocks_per_sm;
    int m_tiles; /* for each warpgroup */
    int columns, column_tiles;
    int split;           /* blocks that share K */
    int k_tiles;         /* for each of them */
    int ahead;           /* K-tiles of input in flight */
    int keeps_weights;   /* a block goes on to further rows */
    int fetches_early;   /* the epilogue's operands are loaded before the products */
    int operand_columns; /* or else those of this many columns are in flight at once */
    int overlaps;        /* products run while the next K-tile is made ready */
    cv_ring_config ring;
    int inbox_at, constants_at, prologue_at, shared_bytes;
} cv_gemm_config;

/* CONFIG in cascade.cuh. */
typedef struct {
    int warpgroups, blocks_per_sm;
    int held_channels;
    int standardizes; /* a head that loads also applies LayerNorm */
    int stores_middle, has_tail;
    int chunks, chunk_groups; /* of the middle: in a block, and the blocks that share its rows */
    int stretch;              /* chunks in a turn of the loop: with a tail, one of its K-tiles */
    int pairs_chunks;         /* a stretch's two share a step, and their products start together */
    int has_producer;         /* one warpgroup more, which only brings the weights */
    int steps;                /* of weights, for each tile of rows */
    int ahead, overlaps;      /* as for a GEMM, in a head that convolves */
    int fetches_ahead;        /* the middle's operands are loaded a chunk early */
    int prefetches;           /* operands and the next rows are brought to the L2 cache */
    cv_ring_config ring;
    int head_constants_at, middle_constants_at, tail_constants_at, shared_bytes;
} cv_cascade_config;

/* CONFIG in band.cuh. */
typedef struct {
    int warpgroups, blocks_per_sm;
    int has_window, projects, sums_channels;
    int height, width; /* of a band, in output pixels */
    int patch_height, patch_width, patch_m_tiles;
    int are_whole;                        /* no band reaches past the output's edge */
    int chunk;                            /* channels */
    int chunks, all_chunks, chunk_groups; /* in a block; in all; blocks that share a band */
    int ahead;
    int rounds_at_once; /* M-tiles of the patch that a warpgroup convolves together */
    cv_ring_config ring;
    int constants_at, projection_constants_at, source_at, chunk_at, filtered_at, shared_bytes;
} cv_band_config;

/* CONFIG in recurrent.cuh. */
typedef struct {
    int cluster, warps;
    int sequences;  /* for each thread */
    int ahead;      /* steps whose inputs are fetched together */
    int held_tiles; /* of the weights, in registers */
    int state_rows; /* of the hidden state, which is twice in shared memory */
    int barriers_at, shared_bytes;
} cv_recurrent_config;
