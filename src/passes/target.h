/* What the passes need to know about the kernels that will run a graph. */
#pragma once

#include "graph/builder.h"

#define CV_RULED_INPUTS 8
#define CV_MAX_CHAIN 8

/* An input that must have some arrangement is copied unless it has that arrangement and the
 * storage that the target gives to intermediate values. Constants are left as they are: dense,
 * in their own type. */
typedef struct {
    cv_arrangement inputs[CV_RULED_INPUTS]; /* the operator's own; later ones get `operands` */
    cv_arrangement operands; /* expression operands, and the inputs of elementwise nodes */
    cv_arrangement output;   /* CV_ANY_LAYOUT: as its users need, or else like its input */
    bool writes_any_layout;  /* `output` is only a preference, and so is its storage */
    bool writes_any_rows;    /* `output` is CV_ROWS, but each row may lie anywhere */
    bool minds_alignment;    /* but many rows that start off it are quicker to copy than to write */
    bool reads_any_storage;
} cv_layout_rule;

/* The attention that a target runs as one node. With no head allowed, it stays in pieces. */
typedef struct {
    int64_t widest_head;     /* in channels */
    int64_t absorbing_depth; /* that queries and keys may grow to. See absorb_biases.c */
    int64_t fewest_queries, fewest_keys;
    bool takes_float64, zeroes_nan_rows;
} cv_attention_limits;

typedef struct cv_target cv_target;

/* Every target must run a copy: an elementwise node of one INPUT step, between any two layouts and
 * float storages. The layout pass leaves no reshape, view or concat nodes. */
struct cv_target {
    bool literal;         /* run the graph as read: no rewrites, and values stored in their types */
    bool overlaps_steps;  /* independent steps may run at once */
    bool merges_siblings; /* 1x1 convolutions of one input are faster as one */
    bool scatters_cheaply; /* a kernel that writes with odd strides costs less than a copy */
    /* In a chain, each node is the only user of the one before it, through input 0. With this it
     * need only be the first, and a value that has other users is also written to memory. */
    bool chains_shared_values;
    bool runs_followers;      /* a chain may end in them: see followers.c */
    bool joins_concats;       /* runs cv_join_op */
    bool normalizes_groups;   /* runs cv_normalize_groups_op */
    bool divides_norms;       /* a product may apply the LayerNorm before it to its results */
    bool reaches_through;     /* runs values that have `through` */
    bool pads_channels;       /* a convolution of a few channels costs as much as one of 8 */
    bool transposes_enlarged; /* fewer taps beat a 3x3 filter's own kernels, such as Winograd's */
    bool sums_integers;       /* runs the primitives of ops/quantized.h */
    /* It wants their steps as epilogues, and an epilogue may then change its node's type. */
    bool spells_quantized_steps;
    cv_attention_limits attention;
    int alignment; /* of rows, in bytes */
    /* A kernel that minds alignment makes no more stores than this that are off it. */
    int64_t most_loose_stores;
    /* A result this large costs more to write and read than to compute. 0 if none does. */
    int64_t fewest_streamed_elements;
    /* How float32 and float16 values are stored on their way to a convolution or matrix product.
     * Those after the last one are stored as float32, unless this is their own type. */
    cv_type narrow_storage;
    /* The operand type of products of such values: float32, float16 or bfloat16. */
    cv_type product_operand;

    /* Optional. Whether a kernel can take both factors of this convolution or matrix product as
     * float8. Its weights are a constant of that type. With this set, FP8 layers are recognised. */
    bool (*multiplies_float8)(const cv_target *target, const cv_node *node);

    /* Optional. Whether this quantised product is quicker as a float one. On bytes it also needs
     * `input_sums`, if that is not NULL. In floats, its input may need a kernel to convert it. */
    bool (*prefers_floats)(const cv_target *target, const cv_node *node, const cv_node *input_sums,
                           bool converts_apart);

    /* The nodes that these two are asked about have their types. */
    cv_layout_rule (*layout_rule)(const cv_target *target, const cv_node *node);

    /* Optional. Whether a kernel can run `node`, which shows the prologue or epilogue on offer.
     * It is also asked about elementwise nodes that would be merged. */
    bool (*accepts_fusion)(const cv_target *target, const cv_node *node);
};
