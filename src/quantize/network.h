/* A model as the quantiser sees it: layers, and the signals that pass between them. */
#pragma once

#include "formats/onnx/edit.h"
#include "graph/op.h"

typedef struct cv_layer cv_layer;
typedef struct cv_channel cv_channel;

/* A value of the graph. Only those that are `known` have anything more than `value`. */
typedef struct cv_signal {
    cv_value *value;
    bool known; /* it is float32, has elements, and has a name in the file */
    int axis;   /* of its channels */
    int64_t channels;

    cv_layer *layer;   /* whose result it is */
    bool is_head;      /* no later layer can be quantised, so errors are measured here */
    bool is_site;      /* it is rounded to 8 bits when every layer is quantised */
    cv_layer *owner;   /* it is rounded if this layer is quantised, for a reader that is no layer */
    cv_channel *seen;  /* for each channel of a site */
    int least_octave;  /* of their histograms */
    float *importance; /* of each channel's squared error, to the heads' */

    /* The written model holds each channel times its factor. A layer's weights make that so, or it
     * is inherited from the signals before, or else `is_multiplied`: by a node of its own. */
    float *factors;
    bool is_multiplied;

    struct cv_signal *next_alike; /* a ring of the sites that share a scale and a zero point */
    float scale;
    int zero;
} cv_signal;

/* A convolution or matrix product by constant weights. */
struct cv_layer {
    const cv_node *node;
    cv_signal *input, *result;
    /* Weights are [rows, depth, taps]. Each group of rows reads `depth` channels. */
    int64_t rows, depth, taps, groups;
    bool is_swapped;  /* the file has them as [depth, rows, taps] */
    double tap_share; /* of them that meet in one result: 1, unless a convolution is transposed */
    float *weights, *bias;
    double saving; /* the time that 8 bits save, in no particular unit */

    void *rounded;        /* in the network's type */
    float *scales;        /* of each row */
    float *rounded_bias;  /* corrected for the mean error of rounding */
    bool has_bias;        /* in the written model */
    bool quantized;       /* in the next model to be written */
    double squared_error; /* at the heads, with this layer alone quantised */
};

/* The first of the input's channels that a row reads. */
static inline int64_t cv_first_channel(const cv_layer *layer, int64_t row) {
    return row / (layer->rows / layer->groups) * layer->depth;
}

static inline double cv_multiply_adds(const cv_layer *layer) {
    return (double)cv_shape_count(&layer->result->value->shape) *
           (double)(layer->depth * layer->taps) * layer->tap_share;
}

/* Copies [first, second] blocks of `size` bytes to [second, first]. */
void cv_swap_axes(void *target, const void *source, int64_t first, int64_t second, size_t size);

/* What a node does with the signals that it reads. */
typedef enum {
    CV_ROLE_OTHER,
    CV_ROLE_LAYER,
    CV_ROLE_MOVE,       /* its result holds only their elements, and zeros */
    CV_ROLE_BLEND,      /* averages neighbouring pixels */
    CV_ROLE_SQUEEZE,    /* makes one number of each channel */
    CV_ROLE_SUM,        /* of two signals */
    CV_ROLE_GATE,       /* multiplies a signal by a smaller one */
    CV_ROLE_RECTIFIER,  /* an activation that commutes with a positive factor */
    CV_ROLE_ACTIVATION, /* any other function of one signal */
} cv_role;

/* A run of channels, each of which goes only to its counterpart. */
typedef struct {
    const cv_node *node;
    cv_signal *from, *to;
    int64_t from_first, to_first, count;
    bool carries_factors;
} cv_link;

typedef struct {
    cv_type type;    /* of rounded weights: int8, or float8, which rounded signals then have too */
    bool is_for_gpu; /* whose costs then decide which layers stay in float */
    cv_imported model; /* simplified */
    cv_onnx_editor *editor;
    cv_region region;
    cv_signal *signals; /* by value index */
    int signal_count;
    cv_role *roles; /* by node position */

    /* Each in the graph's order. */
    cv_layer *layers;
    cv_link *links;
    const cv_node **unsuited; /* products by constant weights that cannot be layers */
    int layer_count, link_count, unsuited_count;
} cv_network;

static inline cv_signal *cv_signal_of(const cv_network *network, const cv_value *value) {
    return &network->signals[value->index];
}

/* `network` starts as zeros but for its type, and `source` outlives it. Free it after a failure
 * too. */
cv_status cv_network_read(cv_network *network, const cv_model_source *source);
void cv_network_free(cv_network *network);

/* The stages, in order. Before them, each known signal's value is given a shape. */

cv_status cv_find_layers(cv_network *network);
/* Finds each node's role, and the links. */
cv_status cv_link_channels(cv_network *network);
void cv_choose_sites(cv_network *network);
/* Once the sites have been observed. This and the next are for int8. */
cv_status cv_weigh_channels(cv_network *network);
/* Chooses factors that even out the channels' ranges, and then the scales and zero points. */
cv_status cv_balance_channels(cv_network *network);
/* In their place. Float8 is as exact for narrow channels as for wide ones, so it has no factors. */
void cv_choose_float8_scales(cv_network *network);
/* Moves any factors into the layer's weights, and rounds those. */
cv_status cv_round_layer(cv_network *network, cv_layer *layer);

/* Sets `rounded`, by value index, for the layers that are now quantised. */
void cv_find_rounded(const cv_network *network, bool *rounded);
/* Writes the model as its layers now stand. `changes` may give other outputs. */
cv_status cv_write_quantized(const cv_network *network, cv_onnx_changes changes, cv_encoder *out);
