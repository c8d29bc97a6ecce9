/* A convolution or a matrix product, as the tensor-core kernels see it. config.h has the terms. */
#pragma once

#include "backends/gpu/kernels/tensor/config.h"
#include "backends/gpu/operators/operators.h"

#define CV_K_TILE_BYTES 128
#define CV_GROUP_COLUMNS 32

typedef struct {
    const cv_node *node;
    const cv_value *input;
    int64_t upsampling[2]; /* repeats of its rows and columns, for a folded Resize */
    const cv_node *norm;   /* a LayerNorm of `input` that it applies; may be NULL */
    int axis;              /* of the channels, in the input and the output */
    cv_type storage; /* of the input. Unsigned bytes meet signed weights, and have int32 sums */
    /* A transposed convolution shows as the ordinary one that each phase of its output is. */
    cv_geometry geometry;
    bool transposed, pointwise;
    bool sizes_vary; /* and so are arguments */
    /* A stem: so few channels that a vector holds neighbouring pixels of four. */
    bool is_stem;
    bool reads_shared;        /* the input lies in shared memory, so K keeps the hardware's order */
    const cv_node *quantizer; /* or NULL: the elementwise node before a stem, folded into it */
    int64_t phases[CV_MAX_SPATIAL];

    /* Narrow groups are merged, with zeros for the weights between them. */
    int64_t model_groups, merged_groups;
    int64_t matrices; /* of a batched product: each is a group, with `rows` of its own */
    int64_t groups;   /* after merging, times the phases */
    int64_t group_channels, group_outputs;

    int64_t rows, taps, run_vectors;
    int64_t k_tiles; /* these five are as in cv_packed_shape */
    int slabs;
    int64_t all_slabs;
    int64_t padded_k_tiles, packed_columns;
    int result_lanes; /* 8, until cv_set_result_lanes */
    cv_followers followers;
} cv_gemm;

/* False if the tensor cores cannot run the node. Needs no layouts. */
bool cv_gemm_of(const cv_gpu_traits *traits, const cv_node *node, cv_gemm *gemm);
/* As cv_gemm_of, for the GEMMs that fused kernels take: one group, constant weights, no prologue.
 */
bool cv_plain_gemm_of(const cv_gpu_traits *traits, const cv_node *node, cv_gemm *gemm);
/* Sets `followers`. False if they cannot follow its result. */
bool cv_add_followers(cv_gemm *gemm, cv_followers followers);
/* Whether its followers can do with tiles of this many columns. */
bool cv_suits_followers(const cv_gemm *gemm, int64_t columns);
/* Whether the tensor cores' own sums will do. Those of fp32 and FP8 soon move to other registers,
 * which leaves none for a chain. */
bool cv_sums_directly(const cv_gemm *gemm);
int64_t cv_vector_lanes(const cv_gemm *gemm);
/* The consecutive channels that a thread should get from tiles of `columns`: 16 bytes of them,
 * where that takes no more padding. */
int cv_best_result_lanes(const cv_gemm *gemm, int64_t columns);
/* Decides the order of the packed columns, and pads them to suit. */
void cv_set_result_lanes(cv_gemm *gemm, int lanes);
int64_t cv_gemm_input_pitch(const cv_gemm *gemm);
/* The taps along an axis, where a stem's vector of pixels counts as one. */
int64_t cv_depth_taps(const cv_gemm *gemm, int axis);
/* Bytes of packed weights in one K-tile of one column. */
int cv_k_tile_bytes(const cv_gemm *gemm);

/* The shared memory that holds the constants of the node's epilogue for `channels`. */
int cv_constant_bytes(const cv_node *node, int64_t channels);
/* The same in a chain, where integer sums start from some of them. */
int cv_stage_constant_bytes(const cv_node *node, int64_t channels);
int cv_prologue_bytes(const cv_gemm *gemm);

/* How the input reaches the registers. All zeros is a load for each tap of each row. */
typedef struct {
    int staged_tiles, staged_at; /* see kernels/tensor/staged_input.cuh */
    bool has_strips;             /* see kernels/tensor/strips.cuh */
} cv_input_route;

bool cv_suits_strips(const cv_gemm *gemm);

/* The pixels that a warp stages for one row of taps. */
int64_t cv_strip_pixels(const cv_gemm *gemm);
/* The shared memory that a warpgroup needs for each tile of depth. 0 if the input cannot be staged.
 */
int cv_staged_bytes(const cv_gpu_info *gpu, const cv_gemm *gemm);

cv_status cv_pack_gemm(cv_generator *generator, const cv_gemm *gemm, cv_address *packed);
/* Defines the pointer `weights` and the constant `shape`. `gemm` is NULL for an absent stage. */
void cv_define_gemm_weights(cv_kernel *kernel, const char *weights, const char *shape,
                            const cv_gemm *gemm, cv_address packed);
/* Defines what kernels/tensor/gather.cuh needs (for a stem, image_patch.cuh), when it reads
 * `k_tiles`. */
void cv_define_gather(cv_kernel *kernel, const cv_gemm *gemm, int64_t k_tiles,
                      cv_input_route route);
/* Defines struct `name` for the node's bias and epilogue, on vectors of its result lanes. This and
 * the next also take NULL. */
void cv_define_gemm_epilogue(cv_kernel *kernel, const char *name, const cv_gemm *gemm);
/* Defines tensor `name` for the node's result, likewise. */
void cv_define_gemm_output(cv_kernel *kernel, const char *name, const cv_gemm *gemm);
