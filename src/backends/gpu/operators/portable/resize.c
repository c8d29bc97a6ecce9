/* Resizing. The host lists what each output row and column reads, and the kernel only blends. */
#include "ops/resize.h"

#include "backends/gpu/operators/blend.h"
#include "backends/gpu/operators/followers.h"
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"

enum { MOST_UNROLLED_TAPS = 4 };

static cv_status define_table(cv_kernel *kernel, const char *name, cv_type type, int64_t count,
                              cv_tensor **table) {
    if (!(*table = cv_generator_constant(kernel->generator, type, count)))
        return kernel->generator->status;
    cv_define_pointer(kernel, name, (cv_address){.kind = CV_AT_CONSTANT, .constant = *table}, type);
    return CONVOLT_OK;
}

/* Every cell has as many taps; the spare ones have no weight. */
static cv_status define_taps(cv_kernel *kernel, const cv_node *node, int axis) {
    static const char *const names[][3] = {{"TAPS_Y", "CELLS_Y", "WEIGHTS_Y"},
                                           {"TAPS_X", "CELLS_X", "WEIGHTS_X"}};
    const cv_resize_attrs *resize = node->attrs;
    int64_t limit = cv_resize_tap_limit(resize, axis), size = resize->axes[axis].size;
    (limit <= MOST_UNROLLED_TAPS ? cv_define : cv_define_size)(kernel, names[axis][0], limit);
    cv_type index_type = kernel->generator->wide_indices ? CV_INT64 : CV_INT32;
    cv_type weight_type = node->inputs[0]->type == CV_FLOAT64 ? CV_FLOAT64 : CV_FLOAT32;
    cv_tensor *cells = NULL, *weights = NULL;
    CV_TRY(define_table(kernel, names[axis][1], index_type, size * limit, &cells));
    CV_TRY(define_table(kernel, names[axis][2], weight_type, size * limit, &weights));

    cv_resize_tap *taps = cv_alloc((size_t)limit, sizeof *taps);
    CV_TRY_ALLOC(taps);
    for (int64_t cell = 0; cell < size; cell++) {
        int64_t count =
            cv_resize_taps(resize, axis, node->inputs[0]->shape.dims[2 + axis], cell, taps);
        for (int64_t i = 0; i < limit; i++) {
            cv_tensor_set_integer(cells, cell * limit + i, taps[cv_min(i, count - 1)].index);
            cv_tensor_set_real(weights, cell * limit + i, i < count ? taps[i].weight : 0);
        }
    }
    cv_free(taps);
    return CONVOLT_OK;
}

typedef struct {
    const cv_node *node; /* first, as in cv_node_layer */
    cv_followers followers;
} resize_layer;

static bool take_followers(void *layer, cv_followers followers) {
    resize_layer *self = layer;
    self->followers = followers;
    return cv_suits_blend(self->node) && cv_can_follow(self->node->outputs[0], 1, followers) &&
           !cv_need_whole_rows(followers);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    (void)numbers, (void)tiling;
    return cv_plain_cycles(traits, &((const resize_layer *)layer)->node, 1);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    const cv_node *node = cv_node_of(layer);
    if (cv_suits_blend(node))
        return cv_generate_blend(generator, node, ((const resize_layer *)layer)->followers);
    const cv_resize_attrs *resize = node->attrs;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_channel_space(node->outputs[0]);
    cv_define_image_input(kernel, node->inputs[0], space.width);
    cv_define(kernel, "IS_NEAREST", cv_resize_tap_limit(resize, 0) == 1);
    cv_define_divisor(kernel, "OUT_HEIGHT", resize->axes[0].size);
    cv_define_divisor(kernel, "OUT_WIDTH", resize->axes[1].size);
    CV_TRY(define_taps(kernel, node, 0));
    CV_TRY(define_taps(kernel, node, 1));
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/resize.cuh");
}

static const cv_gpu_method method = {"resize",      CV_METHOD_TYPES(resize_layer, char),
                                     cv_match_node, .fit = fit,
                                     .emit = emit,  .take_followers = take_followers};

const cv_gpu_operator cv_gpu_resize = {
    .op = &cv_resize_op, .takes_epilogue = true, .methods = {&method}};
