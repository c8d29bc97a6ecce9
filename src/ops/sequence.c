#include "ops/sequence.h"

#include <string.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"
#include "ops/view.h"

/* The words before each tensor's elements. */
enum { TYPE, RANK, DIMS, HEADER = DIMS + CV_MAX_RANK };

static int64_t words_for(const cv_tensor *item) {
    return HEADER + cv_ceil_div((int64_t)cv_tensor_bytes(item), sizeof(int64_t));
}

static int64_t words_of(const cv_tensor *list) {
    return cv_shape_count(&list->shape);
}

/* Borrows the tensor that starts at word `*at`, and moves past it. A model may pass any value. */
static cv_status read_item(const cv_tensor *list, int64_t *at, cv_tensor *item) {
    CV_REQUIRE(list->type == CV_INT64 && words_of(list) - *at >= HEADER,
               "the input is no sequence");
    int64_t *header = (int64_t *)list->data + *at;
    CV_REQUIRE((uint64_t)header[TYPE] < CV_TYPE_COUNT && header[TYPE] != CV_BFLOAT16 &&
                   (uint64_t)header[RANK] <= CV_MAX_RANK,
               "the input is no sequence");
    item->type = (cv_type)header[TYPE];
    item->shape = (cv_shape){.rank = (int)header[RANK]};
    item->data = header + HEADER;
    memcpy(item->shape.dims, header + DIMS, (size_t)item->shape.rank * sizeof *header);
    CV_REQUIRE(cv_shape_check(&item->shape) == CONVOLT_OK &&
                   words_for(item) <= words_of(list) - *at,
               "the input is no sequence");
    *at += words_for(item);
    return CONVOLT_OK;
}

/* Describes `item` at word `*at`, moves past it, and returns where its elements go. */
static void *write_header(cv_tensor *list, int64_t *at, const cv_tensor *item) {
    int64_t *header = (int64_t *)list->data + *at;
    memset(header, 0, HEADER * sizeof *header);
    header[words_for(item) - 1] = 0;
    header[TYPE] = item->type;
    header[RANK] = item->shape.rank;
    memcpy(header + DIMS, item->shape.dims, (size_t)item->shape.rank * sizeof *header);
    *at += words_for(item);
    return header + HEADER;
}

static void write_item(cv_tensor *list, int64_t *at, const cv_tensor *item) {
    cv_tensor place = {.data = write_header(list, at, item)};
    cv_copy_elements(&place, 0, item, 0, cv_shape_count(&item->shape));
}

static cv_status count_items(const cv_tensor *list, int64_t *count) {
    cv_tensor item;
    *count = 0;
    for (int64_t at = 0; at < words_of(list); ++*count)
        CV_TRY(read_item(list, &at, &item));
    return CONVOLT_OK;
}

static cv_status read_position(const cv_tensor *given, int64_t *position) {
    CV_REQUIRE(cv_shape_count(&given->shape) == 1, "a position must have one element");
    *position = cv_tensor_integer(given, 0);
    return CONVOLT_OK;
}

/* The word at which the position of input `index` starts. Without it, that is the last position. */
static cv_status find_item(const cv_node *node, const cv_tensor *const *inputs, int index,
                           bool may_be_end, int64_t *at) {
    int64_t count;
    CV_TRY(count_items(inputs[0], &count));
    int64_t position = may_be_end ? count : -1;
    if (cv_node_input(node, index))
        CV_TRY(read_position(inputs[index], &position));
    if (!may_be_end || position != count)
        CV_TRY(cv_resolve_index(position, count, &position));
    cv_tensor item;
    for (*at = 0; position > 0; position--)
        CV_TRY(read_item(inputs[0], at, &item));
    return CONVOLT_OK;
}

/* `list` with `item`, which may be NULL, in place of its words from `at` up to `end`. */
static cv_status splice(const cv_tensor *list, int64_t at, int64_t end, const cv_tensor *item,
                        cv_tensor **result) {
    int64_t rest = words_of(list) - end;
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(at + (item ? words_for(item) : 0) + rest), result));
    cv_copy_elements(*result, 0, list, 0, at);
    if (item)
        write_item(*result, &at, item);
    cv_copy_elements(*result, at, list, end, rest);
    return CONVOLT_OK;
}

static cv_status evaluate_of(const cv_node *node, const cv_tensor *const *inputs,
                             cv_tensor **outputs) {
    int64_t words = 0, at = 0;
    for (int i = 0; i < node->input_count; i++)
        words += words_for(inputs[i]);
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(words), outputs));
    for (int i = 0; i < node->input_count; i++)
        write_item(outputs[0], &at, inputs[i]);
    return CONVOLT_OK;
}

static cv_status evaluate_insert(const cv_node *node, const cv_tensor *const *inputs,
                                 cv_tensor **outputs) {
    int64_t at;
    CV_TRY(find_item(node, inputs, 2, true, &at));
    return splice(inputs[0], at, at, inputs[1], outputs);
}

static cv_status evaluate_erase(const cv_node *node, const cv_tensor *const *inputs,
                                cv_tensor **outputs) {
    int64_t at;
    cv_tensor item;
    CV_TRY(find_item(node, inputs, 1, false, &at));
    int64_t end = at;
    CV_TRY(read_item(inputs[0], &end, &item));
    return splice(inputs[0], at, end, NULL, outputs);
}

static cv_status evaluate_at(const cv_node *node, const cv_tensor *const *inputs,
                             cv_tensor **outputs) {
    int64_t at;
    cv_tensor item;
    CV_TRY(find_item(node, inputs, 1, false, &at));
    CV_TRY(read_item(inputs[0], &at, &item));
    CV_TRY(cv_tensor_create(item.type, &item.shape, outputs));
    cv_copy_elements(outputs[0], 0, &item, 0, cv_shape_count(&item.shape));
    return CONVOLT_OK;
}

static cv_status evaluate_length(const cv_node *node, const cv_tensor *const *inputs,
                                 cv_tensor **outputs) {
    (void)node;
    CV_TRY(cv_tensor_create(CV_INT64, &(cv_shape){0}, outputs));
    return count_items(inputs[0], outputs[0]->data);
}

/* Copies between `part` and its place in `whole`, which starts at `start` along `axis`. */
static void copy_part(cv_tensor *whole, cv_tensor *part, int axis, int64_t start, bool into_whole) {
    int64_t inner = cv_shape_span(&whole->shape, axis + 1, whole->shape.rank);
    int64_t rows = cv_shape_span(&whole->shape, 0, axis), count = cv_shape_count(&part->shape);
    for (int64_t row = 0; count > 0 && row < rows; row++) {
        int64_t width = count / rows, at = (row * whole->shape.dims[axis] + start) * inner;
        if (into_whole)
            cv_copy_elements(whole, at, part, row * width, width);
        else
            cv_copy_elements(part, row * width, whole, at, width);
    }
}

/* The next tensor, with the axis along which it is joined. */
static cv_status read_joined(const cv_list_concat_attrs *attrs, const cv_tensor *list, int64_t *at,
                             cv_tensor *item, int *axis) {
    CV_TRY(read_item(list, at, item));
    cv_shape own = item->shape;
    CV_TRY(cv_resolve_axis(attrs->axis, own.rank + attrs->stacks, axis));
    if (!attrs->stacks)
        return CONVOLT_OK;
    item->shape.rank = *axis;
    CV_TRY(cv_shape_append(&item->shape, CV_SHAPE(1), 0, 1));
    return cv_shape_append(&item->shape, &own, *axis, own.rank);
}

static cv_status evaluate_concat(const cv_node *node, const cv_tensor *const *inputs,
                                 cv_tensor **outputs) {
    const cv_tensor *list = inputs[0];
    cv_tensor whole, item;
    int axis, own_axis;
    int64_t at = 0;
    CV_REQUIRE(words_of(list) > 0, "the sequence is empty");
    CV_TRY(read_joined(node->attrs, list, &at, &whole, &axis));
    while (at < words_of(list)) {
        CV_TRY(read_joined(node->attrs, list, &at, &item, &own_axis));
        cv_shape expected = whole.shape;
        expected.dims[axis] = item.shape.dims[own_axis];
        CV_REQUIRE(item.type == whole.type && cv_shape_equal(&item.shape, &expected),
                   "the tensors of the sequence differ in type or shape");
        whole.shape.dims[axis] += item.shape.dims[axis];
        CV_TRY(cv_shape_check(&whole.shape));
    }
    CV_TRY(cv_tensor_create(whole.type, &whole.shape, outputs));
    at = 0;
    for (int64_t start = 0; at < words_of(list); start += item.shape.dims[axis]) {
        CV_TRY(read_joined(node->attrs, list, &at, &item, &axis));
        copy_part(outputs[0], &item, axis, start, true);
    }
    return CONVOLT_OK;
}

typedef struct {
    cv_shape shape;
    const cv_tensor *sizes; /* NULL if the parts have one `size`, but for the last */
    int64_t size, count;
    int axis;
    bool drops_axis;
} splitting;

static cv_status plan_split(const cv_node *node, const cv_shape *shape, const cv_tensor *sizes,
                            splitting *split) {
    const cv_list_split_attrs *attrs = node->attrs;
    *split = (splitting){*shape, .size = 1, .drops_axis = !sizes && !attrs->keeps_axis};
    CV_TRY(cv_resolve_axis(attrs->axis, shape->rank, &split->axis));
    int64_t total = shape->dims[split->axis], left = total;
    if (!sizes || sizes->shape.rank == 0) {
        split->size = sizes ? cv_min(cv_tensor_integer(sizes, 0), CV_MAX_ELEMENTS) : 1;
        CV_REQUIRE(split->size > 0, "the size of the parts must be positive");
        split->count = cv_ceil_div(total, split->size);
        return CONVOLT_OK;
    }
    split->sizes = sizes;
    split->count = cv_shape_count(&sizes->shape);
    for (int64_t i = 0; i < split->count && left >= 0; i++)
        left = cv_tensor_integer(sizes, i) < 0 ? -1 : left - cv_tensor_integer(sizes, i);
    CV_REQUIRE(left == 0, "the sizes do not add up to %" PRId64 ", that of axis %d", total,
               split->axis);
    return CONVOLT_OK;
}

static int64_t size_of_part(const splitting *split, int64_t index) {
    return split->sizes ? cv_tensor_integer(split->sizes, index)
                        : cv_min(split->size, split->shape.dims[split->axis] - index * split->size);
}

static cv_shape shape_of_part(const splitting *split, int64_t index) {
    cv_shape shape = {0};
    for (int axis = 0; axis < split->shape.rank; axis++)
        if (axis != split->axis || !split->drops_axis)
            shape.dims[shape.rank++] =
                axis == split->axis ? size_of_part(split, index) : split->shape.dims[axis];
    return shape;
}

static cv_status evaluate_split(const cv_node *node, const cv_tensor *const *inputs,
                                cv_tensor **outputs) {
    splitting split;
    cv_tensor whole = {inputs[0]->type, inputs[0]->shape, .data = inputs[0]->data},
              part = {.type = whole.type};
    CV_TRY(plan_split(node, &whole.shape, cv_node_input(node, 1) ? inputs[1] : NULL, &split));
    /* No part needs more than a word beyond its header and its share of the elements. */
    CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(split.count * (HEADER + 1) + words_for(&whole)),
                            outputs));
    int64_t at = 0;
    for (int64_t i = 0, start = 0; i < split.count; start += size_of_part(&split, i++)) {
        part.shape = shape_of_part(&split, i);
        part.data = write_header(outputs[0], &at, &part);
        copy_part(&whole, &part, split.axis, start, false);
    }
    outputs[0]->shape.dims[0] = at;
    return CONVOLT_OK;
}

static cv_status plan_known_split(const cv_node *node, splitting *split) {
    const cv_value *sizes = cv_node_input(node, 1);
    return plan_split(node, &node->inputs[0]->shape, sizes ? sizes->constant : NULL, split);
}

static cv_status lower_part(cv_builder *builder, const cv_node *node, cv_value **results) {
    splitting split;
    int64_t index;
    CV_TRY(plan_known_split(node, &split));
    CV_TRY(read_position(node->inputs[2]->constant, &index));
    CV_TRY(cv_resolve_index(index, split.count, &index));
    int64_t start = split.sizes ? 0 : index * split.size;
    for (int64_t i = 0; split.sizes && i < index; i++)
        start += size_of_part(&split, i);
    cv_shape shape = shape_of_part(&split, index);
    cv_value *part =
        cv_build_slice(builder, node->inputs[0], split.axis, start, size_of_part(&split, index));
    results[0] = cv_build_reshape(builder, part, &shape);
    return builder->status;
}

static cv_status lower_count(cv_builder *builder, const cv_node *node, cv_value **results) {
    splitting split;
    CV_TRY(plan_known_split(node, &split));
    results[0] = cv_build_scalar(builder, CV_INT64, (double)split.count);
    return builder->status;
}

const cv_op cv_list_of_op = {.name = "list", .evaluate_dynamic = evaluate_of};
const cv_op cv_list_insert_op = {
    .name = "list_insert",
    .required_inputs = 2,
    .evaluate_dynamic = evaluate_insert,
};
const cv_op cv_list_erase_op = {
    .name = "list_erase",
    .required_inputs = 1,
    .evaluate_dynamic = evaluate_erase,
};
const cv_op cv_list_at_op = {
    .name = "list_at",
    .required_inputs = 2,
    .evaluate_dynamic = evaluate_at,
};
const cv_op cv_list_length_op = {
    .name = "list_length",
    .required_inputs = 1,
    .evaluate_dynamic = evaluate_length,
};
const cv_op cv_list_concat_op = {
    .name = "list_concat",
    .attrs_size = sizeof(cv_list_concat_attrs),
    .required_inputs = 1,
    .evaluate_dynamic = evaluate_concat,
};
const cv_op cv_list_split_op = {
    .name = "list_split",
    .attrs_size = sizeof(cv_list_split_attrs),
    .required_inputs = 1,
    .evaluate_dynamic = evaluate_split,
};
const cv_op cv_split_part_op = {
    .name = "split",
    .attrs_size = sizeof(cv_list_split_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower_part,
};
const cv_op cv_split_count_op = {
    .name = "split_count",
    .attrs_size = sizeof(cv_list_split_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_count,
};
