/* Norms that are divided between kernels. The product before a norm leaves the sums of its results
 * and of their squares. The product after a LayerNorm applies it. See tensor/norm_sums.cuh. */
#pragma once

#include "backends/gpu/operators/gemm.h"

typedef struct cv_left_sums {
    const cv_node *norm;
    cv_address address;
    int64_t parts;   /* of each row for a LayerNorm, and else of each image */
    int run;         /* for an image, the neighbouring channels that share a sum */
    int task;        /* that leaves them */
    bool is_private; /* to that task, since others need not run after it */
    struct cv_left_sums *next;
} cv_left_sums;

/* What an earlier kernel has left for the norm, or NULL. */
const cv_left_sums *cv_find_left_sums(const cv_generator *generator, const cv_node *norm);

/* Whether the nodes are a LayerNorm and a product that can apply it. Sets `gemm` if so. */
bool cv_reads_through_norm(const cv_gpu_traits *traits, cv_node *const *nodes, cv_gemm *gemm);
/* What that adds to the product's time. */
double cv_norm_cycles(const cv_gpu_traits *traits, const cv_gemm *gemm);
/* Call it before the product's kernel begins. It adds one that takes the sums, if none were left.
 */
cv_status cv_provide_row_sums(cv_generator *generator, const cv_gemm *gemm);

/* How a kernel shares a product's results among its warps. */
typedef struct {
    int columns;   /* of a tile */
    bool is_split; /* a tile's vectors are finished by several blocks */
    int64_t rows;  /* in all, with any that it computes and drops */
    int warp_rows; /* in a tile */
    int span;      /* a warp's lie within an aligned run of this many rows */
} cv_result_tiles;

/* Defines what kernels/tensor/norm_sums.cuh needs. */
cv_status cv_define_norm_sums(cv_kernel *kernel, const cv_gemm *gemm, cv_result_tiles tiles);

/* slices.c. Writes the sum and the sum of squares of each of a LayerNorm's rows. */
cv_status cv_generate_row_sums(cv_generator *generator, const cv_node *norm, cv_address sums);

/* image_norm.c, for GroupNorm and InstanceNorm on large channels-last images of halves. The number
 * of groups, or 0 if the node is none such. */
int64_t cv_image_norm_groups(const cv_gpu_traits *traits, const cv_node *node);
/* Adds the kernels that find each channel's mean and reciprocal deviation, in each image. */
cv_status cv_find_image_moments(cv_generator *generator, const cv_node *node, cv_address *moments);
cv_status cv_generate_image_norm(cv_generator *generator, const cv_node *node);
