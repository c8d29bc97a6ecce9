/* Reading and writing by index. */
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/gather.h"
#include "ops/scatter.h"

enum { SCATTER_THREADS = 256 };

static cv_status generate_gather(cv_generator *generator, const cv_node *node) {
    const cv_value *data = node->inputs[0];
    int axis = ((const cv_gather_attrs *)node->attrs)->axis;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_natural_space(node->outputs[0]);
    cv_layout others = data->layout;
    others.strides[axis] = 0;
    cv_define_pointer(kernel, "DATA", cv_address_of(data), data->layout.buffer->storage);
    cv_define_offset(kernel, "data_row", &space.shape, ~(1U << space.axis), others.strides);
    cv_define_size(kernel, "CHANNEL_STEP", others.strides[space.axis]);
    cv_define_size(kernel, "AXIS_STEP", data->layout.strides[axis]);
    cv_define_size(kernel, "AXIS_SIZE", data->shape.dims[axis]);
    cv_define_index_report(kernel, node->inputs[1], -data->shape.dims[axis],
                           data->shape.dims[axis] - 1);
    cv_define_tensor(kernel, "Indices", &space, node->inputs[1]);
    cv_space source = cv_space_of(data, space.axis, space.width);
    cv_define_tensor(kernel, "Data", &source, data);
    cv_define(kernel, "LANES_SHARE_INDEX",
              space.axis != axis && node->inputs[1]->shape.dims[space.axis] == 1);
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/gather.cuh");
}

/* See kernels/portable/scatter.cuh. */
typedef enum { LINKING, WRITING, CLEARING } scatter_stage;

static cv_status add_scatter_stage(cv_generator *generator, const cv_node *node,
                                   scatter_stage stage, cv_address heads, cv_address links) {
    static const char *const combiners[] = {
        [CV_SCATTER_REPLACE] = "(b)",      [CV_SCATTER_ADD] = "fn_add(a, b)",
        [CV_SCATTER_MUL] = "fn_mul(a, b)", [CV_SCATTER_MIN] = "fn_min(a, b)",
        [CV_SCATTER_MAX] = "fn_max(a, b)",
    };
    const cv_value *output = node->outputs[0];
    cv_scatter_kind kind = ((const cv_scatter_attrs *)node->attrs)->kind;
    int64_t rows = output->shape.dims[0], columns = output->shape.dims[1];
    int64_t updates = node->inputs[1]->shape.dims[0];
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_print(kernel, "#define LINKING %d\n#define CLEARING %d\n#define COMBINE(a, b) %s\n",
                    LINKING, CLEARING, combiners[kind]);
    cv_define(kernel, "STAGE", stage);
    cv_define(kernel, "REPLACES", kind == CV_SCATTER_REPLACE);
    cv_define(kernel, "CLEARS", columns == 1);
    cv_define_result_type(kernel, output->type);
    cv_define_pointer(kernel, "HEADS", heads, CV_INT32);
    cv_define_pointer(kernel, "LINKS", links, CV_INT32);
    cv_define_strided(kernel, "DATA", node->inputs[0]);
    cv_define_strided(kernel, "INDICES", node->inputs[1]);
    cv_define_index_report(kernel, node->inputs[1], -rows, rows - 1);
    cv_define_strided(kernel, "UPDATES", node->inputs[2]);
    cv_define_strided(kernel, "OUTPUT", output);
    cv_define_size(kernel, "ROWS", rows);
    cv_define_divisor(kernel, "COLUMNS", columns);
    cv_define_size(kernel, "UPDATE_COUNT", updates);
    int64_t threads = stage == LINKING   ? cv_max(updates, 1)
                      : stage == WRITING ? rows * columns
                                         : rows;
    return cv_kernel_end(kernel, "portable/scatter.cuh", cv_ceil_div(threads, SCATTER_THREADS),
                         SCATTER_THREADS);
}

static cv_status generate_scatter(cv_generator *generator, const cv_node *node) {
    const int64_t *dims = node->outputs[0]->shape.dims, updates = node->inputs[1]->shape.dims[0];
    if (updates >= INT32_MAX)
        return cv_fail(CONVOLT_UNSUPPORTED, "a GPU scatters fewer than 2^31 updates at once");
    cv_address heads = cv_generator_counters(generator, dims[0]);
    cv_address links = cv_generator_scratch(generator, (size_t)updates * sizeof(int));
    CV_TRY(add_scatter_stage(generator, node, LINKING, heads, links));
    CV_TRY(add_scatter_stage(generator, node, WRITING, heads, links));
    /* A row that has one thread is cleared by it. */
    return dims[1] == 1 ? CONVOLT_OK : add_scatter_stage(generator, node, CLEARING, heads, links);
}

const cv_gpu_operator cv_gpu_gather = {
    .op = &cv_gather_op, .takes_epilogue = true, .generate = generate_gather};
const cv_gpu_operator cv_gpu_scatter = {.op = &cv_scatter_op, .generate = generate_scatter};
