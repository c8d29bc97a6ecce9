/* GroupNorm and InstanceNorm on large channels-last images of halves. Where the convolution before
 * has left its sums, the image is read only once. See kernels/image_norm/. */
#include "backends/gpu/operators/norm_sums.h"
#include "backends/gpu/operators/overrides.h"
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/normalize_groups.h"

enum {
    THREADS = 256,
    WIDTH = 8,
    ROWS_EACH = 4,
    BLOCKS_PER_SM = 4,
    FEWEST_ELEMENTS_PER_SM = 2048,
    FEWEST_PIXELS = 1024, /* with fewer, one block sums a group and rescales it */
    TERMS_EACH = 8,       /* that a thread loads at once, to find the moments */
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

static cv_status find_moments(cv_generator *generator, const image_norm *norm, cv_address moments) {
    const cv_left_sums *left = cv_find_left_sums(generator, norm->node);
    cv_left_sums sums = left ? *left : (cv_left_sums){.run = 1};
    if (!left ||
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
    cv_define_pointer(kernel, "MOMENTS", moments, CV_FLOAT32);
    cv_kernel_name(kernel, "moments");
    kernel->shared_bytes = THREADS * 2 * sizeof(double);
    return cv_kernel_end(kernel, "image_norm/moments.cuh", norm->images * norm->groups, THREADS);
}

cv_status cv_generate_image_norm(cv_generator *generator, const cv_node *node) {
    image_norm norm = describe(node);
    cv_address moments =
        cv_generator_scratch(generator, (size_t)(norm.images * norm.channels) * 2 * sizeof(float));
    CV_TRY(find_moments(generator, &norm, moments));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    int64_t shares = cv_ceil_div(norm.pixels, THREADS / (norm.channels / WIDTH) * ROWS_EACH);
    cv_space space = cv_space_of(node->outputs[0], 1, WIDTH);
    define_image(kernel, &norm);
    cv_define_finish(kernel, &space, node, NULL);
    cv_define(kernel, "ROWS_EACH", ROWS_EACH);
    cv_define_divisor(kernel, "SHARES", shares);
    cv_define_pointer(kernel, "MOMENTS", moments, CV_FLOAT32);
    cv_kernel_name(kernel, "rescale");
    return cv_kernel_end(kernel, "image_norm/rescale.cuh", norm.images * shares, THREADS);
}
