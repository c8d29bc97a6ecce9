/* GroupNorm and InstanceNorm on large channels-last images of halves. Where the convolution before
 * has left its sums, the image is read only once. See kernels/image_norm/. */
#include "backends/gpu/operators/norm_sums.h"
#include "backends/gpu/operators/overrides.h"
#include "backends/gpu/operators/window.h"
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/normalize_groups.h"
#include "ops/pool.h"
#include "passes/passes.h"

enum {
    THREADS = 256,
    WIDTH = 8,
    ROWS_EACH = 4,
    MOST_HEAD_WEIGHTS = 256,
    BLOCKS_PER_SM = 4,
    FEWEST_ELEMENTS_PER_SM = 2048,
    FEWEST_PIXELS = 1024, /* with fewer, one block sums a group and rescales it */
    MOST_PARTS = 512,     /* that are quicker to read a group at a time than to add up first */
    MOST_POOLED = 8,
    TERMS_EACH = 8, /* that a thread loads at once, to find the moments */
};

typedef struct {
    const cv_node *node;
    const cv_value *image;
    int64_t images, channels, pixels, groups;
} image_norm;

static image_norm describe(const cv_node *node) {
    const cv_shape *shape = &node->inputs[0]->shape;
    return (image_norm){node,
                        node->inputs[0],
                        shape->dims[0],
                        shape->dims[1],
                        cv_shape_span(shape, 2, shape->rank),
                        node->op == &cv_normalize_groups_op
                            ? ((const cv_normalize_groups_attrs *)node->attrs)->groups
                            : shape->dims[1]};
}

int64_t cv_image_norm_groups(const cv_gpu_traits *traits, const cv_node *node) {
    const cv_normalize_attrs *attrs = node->attrs;
    const cv_value *image = node->inputs[0];
    if (node->op != &cv_normalize_groups_op &&
        (node->op != &cv_normalize_op || attrs->kind != CV_STANDARDIZE || image->shape.rank < 3 ||
         attrs->axes != cv_axis_range(2, image->shape.rank)))
        return 0;
    image_norm norm = describe(node);
    int least[] = {FEWEST_ELEMENTS_PER_SM, FEWEST_PIXELS};
    cv_override("image_norm", least, CV_COUNT(least));
    bool suits = image->layout.buffer->storage == CV_FLOAT16 && image->layout.strides[1] == 1 &&
                 node->outputs[0]->storage == CV_FLOAT16 && norm.channels % WIDTH == 0 &&
                 norm.channels <= THREADS * WIDTH / 2 && norm.pixels >= least[1] &&
                 cv_shape_count(&image->shape) >= least[0] * (int64_t)traits->gpu->multiprocessors;
    return suits ? norm.groups : 0;
}

static void define_image(cv_kernel *kernel, const image_norm *norm) {
    cv_space space = cv_space_of(norm->image, 1, WIDTH);
    cv_define_tensor(kernel, "Input", &space, norm->image);
    cv_define(kernel, "CHANNELS", norm->channels);
    cv_define(kernel, "GROUP_CHANNELS", norm->channels / norm->groups);
    cv_define_size(kernel, "PIXELS", norm->pixels);
}

/* Makes fewer parts of `sums`, or if it has none, takes them from the image. */
static cv_status add_up(cv_generator *generator, const image_norm *norm, cv_left_sums *sums) {
    bool reads_image = sums->parts == 0;
    int64_t floats = 2 * norm->channels / sums->run;
    int64_t vectors =
        reads_image ? norm->channels / WIDTH : floats / cv_min(floats & -floats, WIDTH);
    int64_t rows = reads_image ? norm->pixels : sums->parts;
    int64_t shares = cv_min(
        cv_ceil_div(rows, THREADS / vectors * ROWS_EACH),
        cv_ceil_div(BLOCKS_PER_SM * (int64_t)generator->traits.gpu->multiprocessors, norm->images));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    define_image(kernel, norm);
    cv_define(kernel, "READS_IMAGE", reads_image);
    if (!reads_image)
        cv_define_pointer(kernel, "TERMS", sums->address, CV_FLOAT32);
    sums->address =
        cv_generator_scratch(generator, (size_t)(norm->images * shares * floats) * sizeof(float));
    sums->parts = shares;
    cv_define_pointer(kernel, "SUMS", sums->address, CV_FLOAT32);
    cv_define(kernel, "FLOATS", floats);
    cv_define(kernel, "VECTORS", vectors);
    cv_define(kernel, "ROWS_EACH", ROWS_EACH);
    cv_define_size(kernel, "ROWS", rows);
    cv_define_divisor(kernel, "SHARES", shares);
    cv_kernel_name(kernel, reads_image ? "sums" : "parts");
    kernel->shared_bytes = (unsigned)(THREADS / vectors * floats) * sizeof(float);
    return cv_kernel_end(kernel, "image_norm/sums.cuh", norm->images * shares, THREADS);
}

cv_status cv_find_image_moments(cv_generator *generator, const cv_node *node, cv_address *moments) {
    const image_norm described = describe(node), *norm = &described;
    *moments = cv_generator_scratch(generator,
                                    (size_t)(norm->images * norm->channels) * 2 * sizeof(float));
    const cv_left_sums *left = cv_find_left_sums(generator, norm->node);
    cv_left_sums sums = left ? *left : (cv_left_sums){.run = 1};
    if (!left || sums.parts > MOST_PARTS ||
        sums.parts * norm->channels / norm->groups / sums.run > (int64_t)TERMS_EACH * THREADS)
        CV_TRY(add_up(generator, norm, &sums));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    define_image(kernel, norm);
    cv_define(kernel, "HAS_ORIGIN", !left);
    cv_define(kernel, "TERMS_EACH", TERMS_EACH);
    cv_define(kernel, "RUN", sums.run);
    cv_define_size(kernel, "PARTS", sums.parts);
    cv_define_real(kernel, "EPSILON", ((const cv_normalize_attrs *)norm->node->attrs)->epsilon,
                   false);
    cv_define_pointer(kernel, "SUMS", sums.address, CV_FLOAT32);
    cv_define_pointer(kernel, "MOMENTS", *moments, CV_FLOAT32);
    cv_kernel_name(kernel, "moments");
    kernel->shared_bytes = THREADS * 2 * sizeof(double);
    return cv_kernel_end(kernel, "image_norm/moments.cuh", norm->images * norm->groups, THREADS);
}

/* Adds the kernels that find the moments, and begins one that includes image_norm/pixels.cuh. */
static cv_status begin_rescaling(cv_generator *generator, const cv_node *node, int64_t rows_each,
                                 bool in_windows, cv_kernel **kernel, int64_t *blocks) {
    image_norm norm = describe(node);
    cv_address moments;
    CV_TRY(cv_find_image_moments(generator, node, &moments));
    CV_TRY_ALLOC(*kernel = cv_kernel_begin(generator));
    int64_t shares = cv_ceil_div(norm.pixels, THREADS / (norm.channels / WIDTH) * rows_each);
    cv_space space = cv_space_of(node->outputs[0], 1, WIDTH);
    define_image(*kernel, &norm);
    cv_define_epilogue(*kernel, "NormEpilogue", &space, node, NULL);
    cv_define(*kernel, "ROWS_EACH", rows_each);
    cv_define(*kernel, "IN_WINDOWS", in_windows);
    cv_define_divisor(*kernel, "SHARES", shares);
    cv_define_pointer(*kernel, "MOMENTS", moments, CV_FLOAT32);
    *blocks = norm.images * shares;
    return CONVOLT_OK;
}

cv_status cv_generate_image_norm(cv_generator *generator, const cv_node *node) {
    cv_kernel *kernel = NULL;
    int64_t blocks = 0;
    CV_TRY(begin_rescaling(generator, node, ROWS_EACH, false, &kernel, &blocks));
    cv_space space = cv_space_of(node->outputs[0], 1, WIDTH);
    cv_define_tensor(kernel, "Output", &space, node->outputs[0]);
    cv_kernel_name(kernel, "rescale");
    return cv_kernel_end(kernel, "image_norm/rescale.cuh", blocks, THREADS);
}

/* A norm, and a max pool of it or the 1x1 convolution that makes a few classes' scores of it. */
typedef struct {
    const cv_node *norm, *reader;
} head;

static bool makes_few_scores(const cv_node *conv) {
    if (!cv_is_pointwise_layer(conv) || conv->inputs[0]->user_count != 1)
        return false;
    const int64_t *weights = conv->inputs[1]->shape.dims;
    return (weights[1] == 16 || weights[1] == 32 || weights[1] == 64) &&
           weights[0] * weights[1] <= MOST_HEAD_WEIGHTS && weights[0] <= WIDTH;
}

static bool pools_tiles(const cv_node *pool) {
    if (pool->op != &cv_pool_op || ((const cv_pool_attrs *)pool->attrs)->kind != CV_POOL_MAX ||
        pool->output_count != 1 || !cv_type_is_float(pool->outputs[0]->type))
        return false;
    cv_geometry sizes = cv_window_node_geometry(pool);
    const cv_window *window = &sizes.window;
    int64_t taps = 1;
    for (int axis = 0; axis < CV_MAX_SPATIAL; taps *= window->kernel[axis++])
        if (window->stride[axis] != window->kernel[axis] || window->dilation[axis] != 1 ||
            window->pad_begin[axis] != 0 ||
            sizes.out[axis] * window->kernel[axis] != sizes.in[axis])
            return false;
    return taps <= MOST_POOLED;
}

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    if (count != 2 || !cv_gpu_has(traits->gpu, CV_WARP_MMA) ||
        !cv_image_norm_groups(traits, nodes[0]) || nodes[1]->prologue.count > 0)
        return false;
    *(head *)layer = (head){nodes[0], nodes[1]};
    return makes_few_scores(nodes[1]) || pools_tiles(nodes[1]);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    (void)numbers, (void)tiling;
    const head *self = layer;
    return cv_plain_cycles(traits, (const cv_node *[]){self->norm, self->reader}, 2);
}

static cv_status emit_pool(cv_generator *generator, const head *self) {
    cv_geometry sizes = cv_window_node_geometry(self->reader);
    const int64_t *taps = sizes.window.kernel, *out = sizes.out;
    const int64_t steps[] = {sizes.in[CV_HEIGHT] * sizes.in[CV_WIDTH], sizes.in[CV_WIDTH], 1};
    cv_kernel *kernel = NULL;
    int64_t blocks = 0;
    CV_TRY(begin_rescaling(generator, self->norm, taps[0] * taps[1] * taps[2], true, &kernel,
                           &blocks));
    cv_define_offset(kernel, "window_row", CV_SHAPE(sizes.batch * out[0], out[1], out[2]), ~0U,
                     (int64_t[]){taps[0] * steps[0], taps[1] * steps[1], taps[2]});
    cv_define_offset(kernel, "tap_row", CV_SHAPE(taps[0], taps[1], taps[2]), ~0U, steps);
    const cv_value *image = self->norm->outputs[0];
    cv_space space = cv_space_of(image, 1, WIDTH);
    if (image->user_count > 1)
        cv_define_tensor(kernel, "Standardized", &space, image);
    else
        cv_define_absent(kernel, "Standardized", "NoTensor");
    space = cv_space_of(self->reader->outputs[0], 1, WIDTH);
    cv_define_finish(kernel, &space, self->reader, NULL);
    cv_kernel_name(kernel, "pool");
    return cv_kernel_end(kernel, "image_norm/pool.cuh", blocks, THREADS);
}

static cv_status emit_scores(cv_generator *generator, const head *self) {
    const cv_value *weights = self->reader->inputs[1];
    int width = cv_vector_width(weights->shape.dims[0], CV_FLOAT16);
    cv_address packed;
    CV_TRY(cv_pack_rows(generator, weights, 0, width, &packed));
    cv_kernel *kernel = NULL;
    int64_t blocks = 0;
    CV_TRY(begin_rescaling(generator, self->norm, weights->shape.dims[1] / WIDTH, false, &kernel,
                           &blocks));
    cv_space space = cv_space_of(self->reader->outputs[0], 1, width);
    cv_define_pointer(kernel, "WEIGHTS", packed, CV_FLOAT32);
    cv_define(kernel, "WIDTH", width);
    cv_define_finish(kernel, &space, self->reader, cv_node_input(self->reader, 2));
    cv_kernel_name(kernel, "project");
    return cv_kernel_end(kernel, "image_norm/project.cuh", blocks, THREADS);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    (void)tiling;
    const head *self = layer;
    return (self->reader->op == &cv_pool_op ? emit_pool : emit_scores)(generator, self);
}

const cv_gpu_method cv_head_method = {"head", CV_METHOD_TYPES(head, char), match, .fit = fit,
                                      .emit = emit};
