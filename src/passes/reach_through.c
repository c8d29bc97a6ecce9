/* Takes resizes and permutations of rows out of a graph that is laid out. A kernel reads a
 * resized operand from its source, and a matrix product writes each row where it would be moved. */
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/resize.h"
#include "ops/view.h"
#include "passes/rewrites.h"

/* Kernels find the cells in float32. */
enum { MOST_BLENDED_CELLS = 1024 };

bool cv_blends_halves(const cv_node *node) {
    const cv_resize_attrs *resize = node->attrs;
    const cv_value *source = node->inputs[0];
    bool blends = resize->kind == CV_RESIZE_LINEAR && !source->constant &&
                  source->storage == CV_FLOAT16 && node->outputs[0]->storage == CV_FLOAT16;
    for (int axis = 0; axis < 2; axis++)
        blends &=
            resize->axes[axis].stretch == 1 && source->shape.dims[2 + axis] <= MOST_BLENDED_CELLS;
    return blends;
}

/* A product has too few threads to hide the four loads of a blend. */
bool cv_can_read_through(const cv_node *reader, const cv_value *operand) {
    const cv_node *resize = operand->producer;
    if (!resize || resize->op != &cv_resize_op || resize->epilogue.count > 0 ||
        !cv_type_is_float(operand->type) || resize->inputs[0]->constant ||
        cv_shape_count(&operand->shape) == 0)
        return false;
    if (cv_resize_repeats(resize, 0) > 0 && cv_resize_repeats(resize, 1) > 0)
        return reader->op == &cv_resize_op ||
               (reader->op == &cv_conv_op && reader->prologue.count == 0);
    return reader->op == &cv_resize_op && cv_blends_halves(resize);
}

void cv_pass_use_on(const cv_value *value, const cv_node *old, cv_node *reader) {
    for (int u = 0; u < value->user_count; u++)
        if (value->users[u] == old)
            value->users[u] = reader;
}

static void read_through_resize(cv_graph *graph, cv_node *reader, cv_value *operand) {
    cv_node *resize = operand->producer;
    if (!cv_can_read_through(reader, operand) || !cv_value_only_user(operand) ||
        !cv_shape_equal(&operand->shape, &reader->outputs[0]->shape) ||
        resize->inputs[0]->layout.strides[1] != 1 ||
        resize->inputs[0]->layout.buffer->storage != operand->storage)
        return;
    operand->through = resize;
    operand->layout = resize->inputs[0]->layout;
    cv_pass_use_on(resize->inputs[0], resize, reader);
    cv_graph_remove_node(graph, resize);
}

cv_status cv_invert_row_order(const cv_node *gather, cv_tensor **inverse) {
    *inverse = NULL;
    const cv_value *data = cv_node_input(gather, 0);
    if (gather->op != &cv_gather_op || ((const cv_gather_attrs *)gather->attrs)->axis != 0 ||
        data->shape.rank != 2 || !cv_shape_equal(&data->shape, &gather->outputs[0]->shape))
        return CONVOLT_OK;
    const cv_tensor *order = gather->inputs[1]->constant;
    int64_t rows = data->shape.dims[0];
    if (!order || rows > INT32_MAX || !cv_shape_equal(&order->shape, &(cv_shape){2, {rows, 1}}))
        return CONVOLT_OK;
    CV_TRY(cv_tensor_create(CV_INT32, &order->shape, inverse));
    int32_t *places = (*inverse)->data;
    for (int64_t row = 0; row < rows; row++)
        places[row] = -1;
    for (int64_t row = 0; row < rows; row++) {
        int64_t source = cv_tensor_integer(order, row);
        if (source < 0 || source >= rows || places[source] >= 0) {
            cv_tensor_release(*inverse);
            *inverse = NULL;
            break;
        }
        places[source] = (int32_t)row;
    }
    return CONVOLT_OK;
}

/* The matrix product whose rows are those of `value`, and go nowhere else; or NULL. */
static cv_node *sole_product_of(const cv_value *value) {
    while (cv_value_only_user(value) && cv_reshapes_rows(value->producer))
        value = value->producer->inputs[0];
    cv_node *product = value->producer;
    return cv_value_only_user(value) && product && product->op == &cv_matmul_op &&
                   product->inputs[1]->constant && product->outputs[0] == value && !value->through
               ? product
               : NULL;
}

/* Sets `layout` to that of the gather's result or operand, in the shape of the product's result. */
static bool lies_in_rows(const cv_value *value, const cv_node *gather, const cv_node *product,
                         cv_layout *layout) {
    const cv_shape *matrix = &gather->outputs[0]->shape;
    *layout = cv_layout_broadcast(&value->layout, &value->shape, matrix);
    return !value->through &&
           cv_layout_reshape(layout, matrix, &product->outputs[0]->shape, layout);
}

static bool varies_by_row(const cv_value *operand) {
    return operand->shape.rank == 2 && operand->shape.dims[0] > 1;
}

static cv_status move_operands(cv_builder *builder, cv_node *gather, cv_node *product) {
    for (int i = gather->own_input_count; i < gather->input_count; i++) {
        cv_value *operand = gather->inputs[i];
        cv_pass_use_on(operand, gather, product);
        if (!varies_by_row(operand))
            continue;
        cv_value *moved = cv_build_twin(builder, operand, false);
        CV_TRY(builder->status);
        lies_in_rows(operand, gather, product, &moved->layout);
        moved->shape = product->outputs[0]->shape;
        moved->storage = operand->storage;
        moved->through = gather;
        gather->inputs[i] = moved;
    }
    return CONVOLT_OK;
}

/* The gather leaves the graph, and keeps the places of the rows in place of their order. */
static cv_status write_through(cv_builder *builder, cv_node *gather, cv_node *product,
                               cv_tensor *places) {
    cv_value *result = product->outputs[0], *moved = gather->outputs[0];
    cv_value *table = gather->inputs[1] = cv_build_constant(builder, places);
    cv_buffer buffer = {CV_IN_CONSTANT, places->type, .constant = places};
    CV_TRY(builder->status);
    CV_TRY_ALLOC(table->layout.buffer =
                     cv_region_copy(&builder->graph->region, &buffer, sizeof buffer));
    CV_TRY(move_operands(builder, gather, product));
    lies_in_rows(moved, gather, product, &result->layout);
    result->through = gather;
    result->storage = product->types.result = moved->storage;
    result->users = moved->users;
    result->user_count = moved->user_count;
    result->is_output = moved->is_output;
    moved->producer = product;
    cv_graph_move_node(builder->graph, product, gather);
    return cv_take_over_epilogue(builder->graph, product, gather);
}

static cv_status scatter_rows(cv_graph *graph, cv_node *gather) {
    cv_node *product = sole_product_of(gather->inputs[0]);
    cv_layout layout;
    bool suits = product && product->outputs[0]->type == gather->outputs[0]->type &&
                 gather->inputs[0]->shape.rank == 2 && cv_has_room_for_epilogue(product, gather) &&
                 product->outputs[0]->layout.buffer == gather->inputs[0]->layout.buffer &&
                 lies_in_rows(gather->outputs[0], gather, product, &layout);
    for (int i = gather->own_input_count; suits && i < gather->input_count; i++)
        suits = lies_in_rows(gather->inputs[i], gather, product, &layout);
    cv_tensor *places = NULL;
    if (suits)
        CV_TRY(cv_invert_row_order(gather, &places));
    cv_status status =
        places ? write_through(&(cv_builder){.graph = graph}, gather, product, places) : CONVOLT_OK;
    cv_tensor_release(places);
    return status;
}

cv_status cv_reach_through(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next) {
        if (node->op == &cv_gather_op)
            CV_TRY(scatter_rows(graph, node));
        else if (node->op == &cv_conv_op || node->op == &cv_resize_op)
            for (int i = node->own_input_count; i < node->input_count; i++)
                read_through_resize(graph, node, node->inputs[i]);
    }
    return CONVOLT_OK;
}
