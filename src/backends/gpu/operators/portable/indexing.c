/* Reading and writing by index. */
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/gather.h"
#include "ops/scatter.h"

enum { SCATTER_THREADS = 256, SCATTER_BLOCKS_PER_SM = 4 };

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

static cv_status generate_scatter(cv_generator *generator, const cv_node *node) {
    static const char *const combiners[] = {
        [CV_SCATTER_REPLACE] = "(b)",      [CV_SCATTER_ADD] = "fn_add(a, b)",
        [CV_SCATTER_MUL] = "fn_mul(a, b)", [CV_SCATTER_MIN] = "fn_min(a, b)",
        [CV_SCATTER_MAX] = "fn_max(a, b)",
    };
    const cv_value *output = node->outputs[0];
    int64_t rows = output->shape.dims[0], columns = output->shape.dims[1];
    int block_columns = 1;
    while (block_columns < cv_min(columns, SCATTER_THREADS))
        block_columns *= 2;
    int64_t column_blocks = cv_ceil_div(columns, block_columns);
    int64_t enough_blocks = SCATTER_BLOCKS_PER_SM * generator->traits.gpu->multiprocessors;
    int64_t block_rows = cv_round_up(cv_ceil_div(rows, cv_ceil_div(enough_blocks, column_blocks)),
                                     SCATTER_THREADS / block_columns);

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_result_type(kernel, output->type);
    cv_kernel_print(kernel, "#define COMBINE(a, b) %s\n",
                    combiners[((const cv_scatter_attrs *)node->attrs)->kind]);
    cv_define_strided(kernel, "DATA", node->inputs[0]);
    cv_define_strided(kernel, "INDICES", node->inputs[1]);
    cv_define_index_report(kernel, node->inputs[1], -rows, rows - 1);
    cv_define_strided(kernel, "UPDATES", node->inputs[2]);
    cv_define_strided(kernel, "OUTPUT", output);
    cv_define_size(kernel, "ROWS", rows);
    cv_define_size(kernel, "COLUMNS", columns);
    cv_define_size(kernel, "UPDATE_COUNT", node->inputs[1]->shape.dims[0]);
    cv_define_size(kernel, "BLOCK_ROWS", block_rows);
    cv_define(kernel, "BLOCK_COLUMNS", block_columns);
    cv_define_divisor(kernel, "COLUMN_BLOCKS", column_blocks);
    return cv_kernel_end(kernel, "portable/scatter.cuh",
                         cv_ceil_div(rows, block_rows) * column_blocks, SCATTER_THREADS);
}

const cv_gpu_operator cv_gpu_gather = {
    .op = &cv_gather_op, .takes_epilogue = true, .generate = generate_gather};
const cv_gpu_operator cv_gpu_scatter = {.op = &cv_scatter_op, .generate = generate_scatter};
