/* A block of a direct float32 convolution on AMX, as six products of bf16 terms. */
#pragma once

#include "backends/cpu/layers/direct.h"

typedef struct {
    const cv_direct *direct;
    const cv_frame *frame;
    const cv_image_work *work;
    cv_range pixels;
    const cv_product *product; /* says where the rows lie */
    bool fetches_weights;
    cv_upcoming afterwards;
} cv_bf16x6_block;

/* Sets the sizes of blocks and of their packed rows. */
void cv_choose_bf16x6_blocks(cv_direct *direct);
int64_t cv_bf16x6_sum_bytes(const cv_direct *direct);
void cv_multiply_bf16x6(const cv_bf16x6_block *block, float *packed);
