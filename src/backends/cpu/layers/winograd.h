/* 3x3 and 5x5 convolution by Winograd's method. In a volume a tile lies in one plane of the output,
 * and the planes of its window count as further channels. */
#pragma once

#include "backends/cpu/layers/direct.h"

#define CV_WINOGRAD_PLANES 7

typedef enum {
    CV_NO_WINOGRAD,
    CV_WINOGRAD_KEPT, /* the session keeps the transformed weights, which are four times as large */
    CV_WINOGRAD_LEAN, /* each run makes them as it goes, which beats reading them for few tiles */
    CV_WINOGRAD_BF16, /* small tiles, whose transforms are gentle enough for bf16; kept */
    CV_WINOGRAD_INT16, /* of bytes, and exact; kept */
} cv_winograd_form;

typedef struct {
    cv_winograd_form form;
    cv_word word;
    int64_t side, outputs; /* a tile's inputs and outputs along each axis */
    int64_t tiles_across, plane_tiles, image_tiles;
    int64_t planes;     /* of the window */
    int64_t words;      /* for a group's channels, in one plane */
    int64_t kept_bytes; /* if they are kept */
    /* Rough counts of cycles: for a tile and a line of the weights, for a line, and for
     * transforming a tile's vector. */
    double product_cost, line_cost, transform_cost;
} cv_winograd_method;

bool cv_is_winograd_window(const cv_node *node);
/* Whether the form can run the node, and as exactly as it must be run. */
bool cv_has_winograd_form(const cv_cpu *cpu, const cv_node *node, cv_winograd_form form);
cv_winograd_method cv_describe_winograd(const cv_cpu *cpu, const cv_node *node,
                                        cv_winograd_form form);
/* The quickest form, or CV_NO_WINOGRAD if direct convolution is quicker. */
cv_winograd_method cv_choose_winograd(const cv_cpu *cpu, const cv_node *node);
cv_status cv_prepare_winograd(cv_cpu_plan *plan, const cv_node *node, cv_winograd_form form);
