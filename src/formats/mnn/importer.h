/* What the importers of MNN's operators share.
 *
 * Each turns one operator into nodes, and returns its first output. Where MNN's meaning depends on
 * a shape, the node is a composite of the importer's own, which is lowered when planning.
 * Integers and booleans are int32 throughout, as they are in MNN. */
#pragma once

#include "formats/external.h"
#include "formats/mnn/flatbuffer.h"
#include "ops/axes.h"

/* Every tensor has one. Packed tensors are channels-first, but a few operators tell them apart. */
typedef enum { CV_MNN_NCHW, CV_MNN_NHWC, CV_MNN_PACKED } cv_mnn_layout;

typedef struct {
    cv_mnn_layout layout;
    cv_type type;
} cv_mnn_tag;

/* How a newer int8 file rounds a tensor. A scale of 0 means that it does not. */
typedef struct {
    float scale, zero, low, high;
} cv_mnn_rounding;

typedef struct {
    cv_flat_file flat;
    const cv_model_source *source;
    cv_mapped_file weights; /* the side file, opened on first use */
    cv_imported *model;
} cv_mnn_file;

#define CV_MNN_READS_PER_BYTE 8 /* a sound file's vectors are each read once or twice */
#define CV_MNN_OPTIONAL_INPUTS 5

typedef struct {
    cv_mnn_file *file;
    cv_builder *builder;
    cv_flat_table table;  /* the operator's own */
    cv_flat_table params; /* its parameters; may be absent */
    int params_kind;
    int variant; /* from its line in the table of operators */

    cv_value **inputs; /* NULL from `input_count` up to CV_MNN_OPTIONAL_INPUTS */
    cv_mnn_tag *input_tags;
    int input_count;
    cv_value **outputs;      /* those after the first are set by the importer */
    cv_mnn_tag *output_tags; /* start as the tag of input 0 */
    int output_count;
    /* Of the first input and output. An importer that rounds the input replaces it, and later
     * operators then read that. */
    cv_mnn_rounding input_rounding, output_rounding;
    cv_value *rounded_input;
} cv_mnn_op;

typedef cv_value *cv_mnn_importer(cv_mnn_op *op);

typedef struct {
    int type;
    const char *name;
    cv_mnn_importer *import; /* NULL for one that is known only by name */
    int required_inputs;
    int variant;
} cv_mnn_operator;

/* NULL for a type that is unknown. */
const cv_mnn_operator *cv_mnn_find_operator(int type);

/* Both make the builder fail, and yield its placeholder. */
#define cv_mnn_invalid(op, ...)                                                                    \
    cv_build_failure((op)->builder, cv_fail(CONVOLT_INVALID_MODEL, __VA_ARGS__))
#define cv_mnn_refuse(op, ...)                                                                     \
    cv_build_failure((op)->builder, cv_fail(CONVOLT_UNSUPPORTED, __VA_ARGS__))

/* As CV_TRY, in a function that returns a value. */
#define CV_MNN_TRY(op, call)                                                                       \
    do {                                                                                           \
        cv_status failure_ = (call);                                                               \
        if (failure_ != CONVOLT_OK)                                                                \
            return cv_build_failure((op)->builder, failure_);                                      \
    } while (0)

/* net.c: builds a subgraph of the file, which the model then owns. */
cv_status cv_mnn_import_subgraph(cv_mnn_file *file, cv_flat_vector name, cv_graph **graph,
                                 cv_mnn_tag **output_tags);

/* constants.c */
cv_status cv_mnn_read_type(int code, cv_type *type);
bool cv_mnn_is_boolean(int code);
cv_status cv_mnn_read_layout(int code, cv_mnn_layout *layout);
cv_status cv_mnn_read_integers(cv_flat_table table, int slot, cv_integers *list);
/* Sets `axis` from a constant input, unless that is NULL. */
cv_status cv_mnn_read_axis(const cv_value *input, int64_t *axis);
/* Fills `floats` from values of two bytes each. */
void cv_mnn_widen(const uint8_t *halves, bool bfloat16, cv_tensor *floats);
/* An integer parameter, as a vector of one element. */
cv_value *cv_mnn_axis(cv_mnn_op *op, int slot);
/* Both give a constant vector, or NULL if it would be empty. */
cv_value *cv_mnn_integers(cv_mnn_op *op, int slot);
cv_value *cv_mnn_vector(cv_mnn_op *op, cv_type type, cv_flat_vector vector);
cv_value *cv_mnn_blob(cv_mnn_op *op, cv_flat_table blob);
/* Replaces `vector` by piece `piece` of the side file, if `external` lists one. */
cv_status cv_mnn_read_external(cv_mnn_file *file, cv_flat_vector external, size_t piece,
                               size_t element_size, cv_flat_vector *vector);
/* The float32 vector in `slot`, or in the side file. NULL if it is empty. */
cv_value *cv_mnn_floats(cv_mnn_op *op, int slot, int external_slot, size_t piece);

/* weights.c: a convolution's parameters, as vectors that the caller releases. */
typedef struct {
    cv_tensor *weights; /* float32, or int8 if there are scales */
    cv_tensor *scales;  /* one, or one for each filter */
    cv_tensor *bias;    /* may be empty */
} cv_mnn_filters;

/* With `keeps_integers`, weights stay int8 if they are stored so. */
cv_status cv_mnn_read_weights(cv_mnn_op *op, bool keeps_integers, cv_mnn_filters *filters);
cv_status cv_mnn_read_int8_weights(cv_mnn_op *op, cv_mnn_filters *filters);
cv_status cv_mnn_check_zero_points(cv_flat_table quantisation);

cv_value *cv_mnn_change_layout(cv_builder *builder, cv_value *x, cv_mnn_layout from,
                               cv_mnn_layout to);
/* One size may be -1. */
cv_value *cv_mnn_reshape_to(cv_builder *builder, cv_value *x, const cv_shape *shape);
/* The old int8 operators' tensors are floats that hold whole numbers. */
#define CV_MNN_WHOLE_BYTES ((cv_mnn_rounding){1, 0, INT8_MIN, INT8_MAX})
/* A Q and a DQ, unless `x` has just been through them. */
cv_value *cv_mnn_round(cv_builder *builder, cv_value *x, cv_mnn_rounding to);
/* Refuses an operator whose first input is channels-last. */
cv_status cv_mnn_check_channels_first(const cv_mnn_op *op);
/* One grouped convolution, if the inputs of a channel Concat are the pieces that the converter cut
 * one into. Else NULL. */
cv_value *cv_mnn_rejoin_groups(cv_mnn_op *op);

/* Cuts its input along an axis. */
typedef struct {
    int64_t axis;
    bool cuts;          /* input 1 holds positions, and not sizes */
    int64_t piece_size; /* without input 1; 0 means equal pieces */
} cv_mnn_split_attrs;

extern const cv_op cv_mnn_split_op;

enum { CV_MNN_EXPLICIT, CV_MNN_VALID, CV_MNN_SAME };                   /* ways to pad a window */
enum { CV_MNN_DEPTHWISE = 1, CV_MNN_TRANSPOSED = 2, CV_MNN_INT8 = 4 }; /* convolutions' variants */

cv_mnn_importer cv_mnn_constant, cv_mnn_convolution, cv_mnn_pool, cv_mnn_pool_3d, cv_mnn_interp,
    cv_mnn_resize, cv_mnn_grid_sample, cv_mnn_while;
/* arithmetic.c */
cv_mnn_importer cv_mnn_function, cv_mnn_unary, cv_mnn_binary, cv_mnn_eltwise, cv_mnn_relu,
    cv_mnn_relu6, cv_mnn_prelu, cv_mnn_elu, cv_mnn_selu, cv_mnn_scale, cv_mnn_cast, cv_mnn_select,
    cv_mnn_rescale_int8, cv_mnn_add_int8;
/* reductions.c */
cv_mnn_importer cv_mnn_reduction, cv_mnn_arg_extreme, cv_mnn_top_k, cv_mnn_softmax,
    cv_mnn_layer_norm, cv_mnn_lrn, cv_mnn_matmul;
/* shapes.c */
cv_mnn_importer cv_mnn_identity, cv_mnn_convert, cv_mnn_reshape, cv_mnn_flatten, cv_mnn_squeeze,
    cv_mnn_expand_dims, cv_mnn_permute, cv_mnn_transpose, cv_mnn_shape, cv_mnn_rank, cv_mnn_size,
    cv_mnn_blocks, cv_mnn_batch_blocks;
/* slices.c */
cv_mnn_importer cv_mnn_split, cv_mnn_unpack, cv_mnn_slice, cv_mnn_strided_slice, cv_mnn_crop,
    cv_mnn_reverse;
/* indexing.c */
cv_mnn_importer cv_mnn_concat, cv_mnn_pack, cv_mnn_pad, cv_mnn_gather, cv_mnn_gather_nd,
    cv_mnn_scatter_nd, cv_mnn_fill, cv_mnn_range, cv_mnn_tile, cv_mnn_broadcast;
