/* What the kernels that run on every card, and take every layout and type, have in common. */
#pragma once

#include "backends/gpu/operators/operators.h"

/* Defines `Result`, as what values of this type are computed with. */
void cv_define_result_type(cv_kernel *kernel, cv_type type);
/* Defines struct Input for vectors of `width` channels, and the strides IMAGE_STEP, STEP_DEPTH,
 * STEP_HEIGHT and STEP_WIDTH. */
void cv_define_image_input(cv_kernel *kernel, const cv_value *input, int width);
/* Defines the pointer `name` and, for each axis i, the stride `name`_STEP_i. */
void cv_define_strided(cv_kernel *kernel, const char *name, const cv_value *value);
/* Defines the pointer `name`, `name`_STEP along `axis`, and the function `name`_line, which gives
 * the offset of each line that runs along that axis. */
void cv_define_lines(cv_kernel *kernel, const char *name, const cv_value *value, int axis);

/* Defines what kernels/common/cell.cuh needs to know of a recurrent node. */
void cv_define_cells(cv_kernel *kernel, const cv_node *node, bool is_rough);

/* Weights as matrices, one for each group, with a row for each tap and channel. */
typedef struct {
    const cv_value *weights;
    int zero;      /* of quantised weights */
    cv_type type;  /* of the packed elements, and of the sums */
    bool in_words; /* each element holds the bytes of four channels */
    cv_shape groups;
    int64_t group_strides[CV_MAX_RANK];
    int64_t columns, channels; /* in each group */
    int64_t column_stride, channel_stride;
    unsigned tap_axes; /* of `weights` */
    int padding;       /* the columns and channels are padded with zeros to a multiple of this */
} cv_matrices;

/* With no sizes or strides yet. */
cv_matrices cv_matrices_of(const cv_node *product, int padding);
cv_matrices cv_conv_matrices(const cv_node *conv, int padding);
int64_t cv_padded_columns(const cv_matrices *matrices);
/* In elements. */
int64_t cv_padded_channels(const cv_matrices *matrices);
/* The rows of one matrix. */
int64_t cv_matrix_depth(const cv_matrices *matrices);

/* Packs them side by side. Quantised weights lose their zero points. */
cv_status cv_pack_matrices(cv_generator *generator, const cv_matrices *matrices,
                           cv_address *packed);
/* Defines WEIGHTS and WEIGHT_PITCH, a multiple of 4. */
void cv_define_matrices(cv_kernel *kernel, const cv_matrices *matrices, cv_address packed);

/* Defines what kernels/portable/factors.cuh needs. */
void cv_define_factors(cv_kernel *kernel, const cv_node *product, const cv_matrices *matrices);

/* How values of this type are held while they are computed with. */
static inline cv_type cv_working_type(cv_type type) {
    return type == CV_FLOAT16 ? CV_FLOAT32 : type;
}
