/* Reductions and normalisations. */
#include "backends/gpu/operators/excitation.h"
#include "backends/gpu/operators/norm_sums.h"
#include "backends/gpu/operators/overrides.h"
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/normalize_groups.h"
#include "ops/quantized.h"

enum {
    THREADS = 256,
    CANDIDATE_BYTES = 16, /* a value and its position */
    LONGEST_SHARE = 24,
    SUMMARY_ELEMENTS = 3,
    MOST_STATE_BYTES = 96, /* for each thread */
    MOST_HELD = 8,
    MOST_PROLOGUE_INPUTS = 3,
    MOST_SPLITS = 256,
    MOST_REREAD_BYTES = 4 << 20,
};

/* How threads share the input. See kernels/common/slices.cuh. */
typedef struct {
    const cv_value *input;
    cv_space space;
    unsigned axes;
    cv_type element;         /* what the input is computed with */
    const cv_node *prologue; /* the node, if it has one */
    bool along_channels;
    int lane_group; /* neighbouring channels that share a slice, where channels are kept */
    int64_t slice_size, kept_rows;
    int64_t slices; /* or vectors of them */
    int64_t items;  /* vectors in each */
    int parts, state_bytes;
    int64_t splits;
    cv_address partials;
} slicing;

static void share_out(slicing *s, const cv_generator *generator, int longest_share) {
    int64_t enough_threads = 1024 * (int64_t)generator->traits.gpu->multiprocessors;
    int64_t vectors = cv_ceil_div(cv_space_channels(&s->space), s->space.width);
    /* Enough neighbouring threads to read whole cache lines. */
    int fewest = s->along_channels ? 4 : 1;
    int most = s->along_channels || vectors == 1 ? THREADS : THREADS / 4;
    /* Blocks that share the cache lines of a large input would each fetch them from memory. */
    int narrowest = s->slices < THREADS ? 32 : 8; /* few slices have many splits to merge */
    if (!s->along_channels && s->slices * s->items > 4 * enough_threads)
        while (most > narrowest && THREADS / most < vectors)
            most /= 2;
    int growth = generator->plan->shapes_vary ? 4 : 2;
    s->parts = 1;
    while (s->parts < most && s->parts < s->items &&
           (s->parts < fewest || s->slices * s->parts < enough_threads ||
            (s->along_channels && s->parts < 32 && s->items > 4 * (int64_t)s->parts)))
        s->parts = (int)cv_min(most, s->parts * (int64_t)growth);
    s->splits = 1;
    if (s->items > longest_share * (int64_t)s->parts && 4 * s->slices * s->parts < enough_threads)
        s->splits = cv_min(cv_min(MOST_SPLITS, s->items / s->parts / 4),
                           enough_threads / (s->slices * s->parts));
}

static slicing slices_of(const cv_value *input, cv_space space, unsigned axes, int state_bytes) {
    slicing s = {input,           space,           axes,           input->type,
                 .lane_group = 1, .slice_size = 1, .kept_rows = 1, .state_bytes = state_bytes};
    /* The partial results of a block must fit in the portable tier's shared memory. */
    while (s.space.width * state_bytes > MOST_STATE_BYTES)
        s.space.width /= 2;
    return s;
}

/* A GroupNorm's small groups go several to a vector, so that whole pixels are read. */
static slicing join_small_groups(slicing s, const cv_node *node) {
    const int64_t *dims = s.space.shape.dims;
    int width = 16 / (int)cv_type_size(s.input->layout.buffer->storage);
    if (s.space.shape.rank != 4 || s.space.axis != 2 || s.axes != (1U << 2 | 1U << 3) ||
        dims[1] == 1 || width % dims[2] != 0)
        return s;
    slicing joined = s;
    joined.space =
        (cv_space){{3, {dims[0], dims[1] * dims[2], dims[3]}}, 1, width, s.space.logical};
    joined.axes = 1U << 2;
    joined.lane_group = (int)dims[2];
    return cv_space_suits(&joined.space, node) ? joined : s;
}

static slicing plan_slices(cv_generator *generator, slicing s, int longest_share) {
    const unsigned axes = s.axes;
    s.along_channels = axes >> s.space.axis & 1;
    int64_t vectors = cv_ceil_div(cv_space_channels(&s.space), s.space.width), reduced_rows = 1;
    for (int axis = 0; axis < s.space.shape.rank; axis++) {
        bool reduced = axes >> axis & 1;
        s.slice_size *= reduced ? s.space.shape.dims[axis] : 1;
        if (axis != s.space.axis)
            *(reduced ? &reduced_rows : &s.kept_rows) *= s.space.shape.dims[axis];
    }
    s.slices = s.kept_rows * (s.along_channels ? 1 : vectors);
    s.items = reduced_rows * (s.along_channels ? vectors : 1);
    share_out(&s, generator, longest_share);
    if (s.splits > 1)
        s.partials = cv_generator_scratch(
            generator,
            (size_t)((s.slices + THREADS) * s.splits * s.space.width) * (size_t)s.state_bytes);
    return s;
}

static void define_row_parts(cv_kernel *kernel, const slicing *s, const char *kept,
                             const char *reduced, const int64_t *strides) {
    unsigned rows = ~(1U << s->space.axis);
    cv_define_offset(kernel, kept, &s->space.shape, rows & ~s->axes, strides);
    cv_define_offset(kernel, reduced, &s->space.shape, rows & s->axes, strides);
}

static cv_status end_pass(cv_kernel *kernel, const slicing *s, int pass, int passes,
                          int64_t launched_splits, const char *file) {
    const cv_value *input = s->input;
    cv_kernel_print(kernel, "typedef %s Element;\n", cv_computed_type(s->element));
    cv_define_space(kernel, &s->space);
    cv_define_tensor(kernel, "Input", &s->space, input);
    cv_layout layout;
    cv_space_layout(&s->space, input, &layout);
    define_row_parts(kernel, s, "kept_offset", "reduced_offset", layout.strides);
    int64_t row_strides[CV_MAX_RANK];
    cv_space_row_strides(&s->space, row_strides);
    define_row_parts(kernel, s, "kept_rows_before", "reduced_rows_before", row_strides);
    cv_define(kernel, "HAS_PROLOGUE", s->prologue != NULL);
    if (s->prologue)
        cv_define_steps(kernel, "Prologue", &s->space, s->prologue,
                        &(cv_fused_steps){&s->prologue->prologue, NULL, input});
    cv_define(kernel, "LANE_GROUP", s->lane_group);
    cv_define(kernel, "ALONG_CHANNELS", s->along_channels);
    int64_t share = cv_ceil_div(s->items, s->parts * s->splits);
    bool holds = launched_splits == s->splits && share <= MOST_HELD;
    if (kernel->sizes_are_arguments)
        share = share > 2 ? MOST_HELD : 2;
    cv_define(kernel, "HOLDS", holds);
    cv_define(kernel, "BATCH",
              holds               ? cv_max(share, 1)
              : s->along_channels ? 4
                                  : 8); /* loads in flight */
    cv_define(kernel, "PARTS", s->parts);
    cv_define(kernel, "IS_SPLIT", s->splits > 1);
    cv_define(kernel, "FOLDS_INPUT", pass == 0);
    cv_define(kernel, "FOLDS_PARTIALS", pass == 1);
    cv_define(kernel, "FINISHES", pass == passes - 1);
    cv_define_size(kernel, "SLICE_SIZE", s->slice_size);
    cv_define_size(kernel, "KEPT_ROWS", s->kept_rows);
    cv_define_size(kernel, "ITEMS", s->items);
    cv_define_size(kernel, "SPLITS", s->splits);
    cv_define_divisor(kernel, "LAUNCHED_SPLITS", launched_splits);
    if (s->splits > 1)
        cv_define_pointer(kernel, "PARTIALS", s->partials, CV_UINT8);
    cv_define(kernel, "STATE_BYTES", s->state_bytes);
    kernel->shared_bytes =
        (unsigned)(THREADS * s->state_bytes * (s->along_channels ? 1 : s->space.width));
    return cv_kernel_end(kernel, file, cv_ceil_div(s->slices, THREADS / s->parts) * launched_splits,
                         THREADS);
}

static int element_bytes(const cv_node *node) {
    return (int)cv_max(sizeof(float), (int64_t)cv_type_size(node->inputs[0]->type));
}

cv_status cv_generate_reduce(cv_generator *generator, const cv_node *node, const cv_value *input) {
    static const char *const folds[] = {
        [CV_REDUCE_SUM] = "Sum",
        [CV_REDUCE_MEAN] = "Sum",
        [CV_REDUCE_PRODUCT] = "Product",
        [CV_REDUCE_MAX] = "Maximum",
        [CV_REDUCE_MIN] = "Minimum",
        [CV_REDUCE_ARGMAX] = "ExtremePosition<true>",
        [CV_REDUCE_ARGMIN] = "ExtremePosition<false>",
    };
    const cv_reduce_attrs *reduce = node->attrs;
    bool finds_position = reduce->kind == CV_REDUCE_ARGMAX || reduce->kind == CV_REDUCE_ARGMIN;
    /* Rounding to fp16 already makes the mean of equal terms exact. */
    bool bounds_mean = reduce->kind == CV_REDUCE_MEAN && cv_type_is_float(input->type) &&
                       node->outputs[0]->layout.buffer->storage != CV_FLOAT16;
    int state_bytes = finds_position ? CANDIDATE_BYTES
                                     : element_bytes(node) * (bounds_mean ? SUMMARY_ELEMENTS : 1);
    slicing s =
        plan_slices(generator, slices_of(input, cv_natural_space(input), reduce->axes, state_bytes),
                    LONGEST_SHARE);
    s.prologue = node->prologue.count > 0 ? node : NULL;
    if (node->op == &cv_quantized_mean_op)
        s.element = CV_INT32;
    cv_space results =
        cv_space_of(node->outputs[0], s.space.axis, s.along_channels ? 1 : s.space.width);
    for (int pass = 0, passes = s.splits > 1 ? 2 : 1; pass < passes; pass++) {
        cv_kernel *kernel = cv_kernel_begin(generator);
        CV_TRY_ALLOC(kernel);
        cv_kernel_print(kernel, "#define FOLD %s\n",
                        bounds_mean ? "BoundedSum" : folds[reduce->kind]);
        cv_define(kernel, "BOUNDS_MEAN", bounds_mean);
        cv_define(kernel, "IS_MEAN", reduce->kind == CV_REDUCE_MEAN);
        cv_define(kernel, "FINDS_POSITION", finds_position);
        cv_define(kernel, "LAST_INDEX", reduce->last_index);
        cv_define_finish(kernel, &results, node, NULL);
        CV_TRY(end_pass(kernel, &s, pass, passes, pass == 0 ? s.splits : 1, "reduce.cuh"));
    }
    return CONVOLT_OK;
}

static cv_status generate_reduce(cv_generator *generator, const cv_node *node) {
    return cv_generate_reduce(generator, node, node->inputs[0]);
}

/* Every split needs its slice's total. Where there are many, a launch of its own finds it. */
static int normalizing_passes(const slicing *s) {
    int64_t lanes = s->along_channels ? 1 : s->space.width / s->lane_group;
    int64_t reread = s->splits * s->splits * s->slices * lanes * s->state_bytes;
    bool merges_apart = reread > MOST_REREAD_BYTES || cv_override("merge_apart", NULL, 0);
    return s->splits == 1 ? 1 : merges_apart ? 3 : 2;
}

/* The value's natural space, once it is seen in this shape. */
static cv_space space_in_shape(const cv_value *value, const cv_shape *shape) {
    cv_value reshaped = *value;
    reshaped.shape = *shape;
    if (!cv_shape_equal(shape, &value->shape))
        cv_layout_reshape(&value->layout, &value->shape, shape, &reshaped.layout);
    cv_space space = cv_natural_space(&reshaped);
    space.logical = value->shape;
    return space;
}

/* A GroupNorm's channels are two axes, and its pixels are one where all strides allow. */
static cv_shape shape_in_groups(const cv_node *node) {
    const cv_shape *image = &node->inputs[0]->shape;
    cv_space space = {cv_grouped_shape(node), .logical = *image};
    if (cv_space_suits(&space, node))
        return space.shape;
    space.shape.rank = image->rank + 1;
    for (int axis = 2; axis < image->rank; axis++)
        space.shape.dims[axis + 1] = image->dims[axis];
    return space.shape;
}

/* With `sums`, it leaves those of each slice, and writes no output. */
static cv_status normalize_slices(cv_generator *generator, const cv_node *node, slicing s,
                                  const cv_address *sums) {
    const cv_normalize_attrs *normalize = node->attrs;
    for (int pass = 0, passes = normalizing_passes(&s); pass < passes; pass++) {
        cv_kernel *kernel = cv_kernel_begin(generator);
        CV_TRY_ALLOC(kernel);
        cv_define(kernel, "STANDARDIZES", normalize->kind == CV_STANDARDIZE);
        cv_define(kernel, "LOGARITHM", normalize->kind == CV_LOG_SOFTMAX);
        cv_define(kernel, "IS_ROUGH", cv_may_be_rough(node->outputs[0]));
        cv_define_real(kernel, "EPSILON", normalize->epsilon, false);
        cv_define(kernel, "LEAVES_SUMS", sums != NULL);
        if (sums)
            cv_define_pointer(kernel, "SUMS", *sums, CV_FLOAT32);
        else
            cv_define_finish(kernel, &s.space, node, NULL);
        CV_TRY(end_pass(kernel, &s, pass, passes, pass == 1 && passes == 3 ? 1 : s.splits,
                        "normalize.cuh"));
    }
    return CONVOLT_OK;
}

static cv_status generate_normalize(cv_generator *generator, const cv_node *node) {
    const cv_normalize_attrs *normalize = node->attrs;
    if (cv_image_norm_groups(&generator->traits, node))
        return cv_generate_image_norm(generator, node);
    bool in_groups = node->op == &cv_normalize_groups_op;
    cv_shape shape = in_groups ? shape_in_groups(node) : node->inputs[0]->shape;
    cv_space space = space_in_shape(node->inputs[0], &shape);
    cv_space written = space_in_shape(node->outputs[0], &shape);
    /* Scattered loads cost less than scattered stores. */
    if (space.axis == space.shape.rank - 1 && written.axis != space.axis)
        space = written;
    slicing s = slices_of(node->inputs[0], space,
                          in_groups ? cv_axis_range(2, shape.rank) : normalize->axes,
                          SUMMARY_ELEMENTS * element_bytes(node));
    s = plan_slices(generator, join_small_groups(s, node), MOST_HELD);
    return normalize_slices(generator, node, s, NULL);
}

cv_status cv_generate_row_sums(cv_generator *generator, const cv_node *norm, cv_address sums) {
    const cv_value *input = norm->inputs[0];
    int last = input->shape.rank - 1;
    slicing s = slices_of(input, cv_space_of(input, last, 8), 1U << last,
                          SUMMARY_ELEMENTS * element_bytes(norm));
    return normalize_slices(generator, norm, plan_slices(generator, s, MOST_HELD), &sums);
}

/* As the squares of a norm. A mean over pixels would rather join the layers around it. */
static bool takes_prologue(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    return node->op == &cv_reduce_op && cv_is_single_variable(node->inputs[0]) &&
           !cv_is_pixel_mean(node) && node->input_count <= MOST_PROLOGUE_INPUTS;
}

const cv_gpu_operator cv_gpu_reduce = {.op = &cv_reduce_op,
                                       .takes_epilogue = true,
                                       .takes_prologue = takes_prologue,
                                       .generate = generate_reduce};
const cv_gpu_operator cv_gpu_normalize = {
    .op = &cv_normalize_op, .takes_epilogue = true, .generate = generate_normalize};
const cv_gpu_operator cv_gpu_normalize_groups = {
    .op = &cv_normalize_groups_op, .takes_epilogue = true, .generate = generate_normalize};
