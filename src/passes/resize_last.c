/* A 1x1 convolution and a resize may run in either order, and the convolution has less to do before
 * an image grows. Feature pyramids join an enlarged image to a large one, and convolve both: each
 * part is instead convolved at its own size, and the results are added. */
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/resize.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MOST_PARTS = 8 };

/* The resize then works on the convolution's `outputs`, in place of its own channels. */
static bool is_better_last(const cv_value *part, int64_t outputs) {
    const cv_node *resize = part->producer;
    if (!resize || resize->op != &cv_resize_op || !cv_value_only_user(part))
        return false;
    int64_t widest = part->shape.dims[1] * (cv_resize_tap_limit(resize->attrs, 0) == 1 ? 2 : 1);
    return outputs <= widest &&
           cv_shape_count(&part->shape) >= 3 * cv_shape_count(&resize->inputs[0]->shape);
}

typedef struct {
    cv_value *images[MOST_PARTS], *weights[MOST_PARTS];
    int count;
} part_list;

static cv_value *join_channels(cv_builder *builder, cv_value *const *parts, int count) {
    return count == 1 ? parts[0]
                      : cv_build_list(builder, &cv_concat_op, &(cv_concat_attrs){1}, parts, count);
}

cv_value *cv_resize_last(cv_builder *builder, cv_node *node) {
    if (!cv_is_pointwise_layer(node) || !cv_value_only_user(node->inputs[0]))
        return NULL;
    const cv_node *concat = node->inputs[0]->producer;
    bool joins = concat && concat->op == &cv_concat_op && concat->input_count <= MOST_PARTS &&
                 ((const cv_concat_attrs *)concat->attrs)->axis == 1;
    cv_value *const *parts = joins ? concat->inputs : node->inputs;
    int count = joins ? concat->input_count : 1, enlarged = 0;
    int64_t outputs = node->outputs[0]->shape.dims[1], start = 0;
    for (int i = 0; i < count; i++)
        enlarged += is_better_last(parts[i], outputs);
    /* Repeated cells may instead become the convolution's addressing, in one launch. */
    if (enlarged == 0 ||
        (!joins && cv_target_of(builder)->reaches_through &&
         cv_resize_repeats(parts[0]->producer, 0) * cv_resize_repeats(parts[0]->producer, 1) > 0))
        return NULL;

    part_list small = {0}, large = {0};
    for (int i = 0; i < count; start += parts[i++]->shape.dims[1]) {
        part_list *list = is_better_last(parts[i], outputs) ? &small : &large;
        list->images[list->count] = parts[i];
        list->weights[list->count] =
            cv_build_slice(builder, node->inputs[1], 1, start, parts[i]->shape.dims[1]);
        if (!list->weights[list->count++]->constant)
            return NULL;
    }
    cv_value *bias = cv_node_input(node, 2), *sum = NULL;
    for (int i = 0; i < small.count; i++) {
        const cv_node *resize = small.images[i]->producer;
        cv_value *term = CV_BUILD(builder, node->op, node->attrs, resize->inputs[0],
                                  small.weights[i], sum ? NULL : bias);
        term = CV_BUILD(builder, resize->op, resize->attrs, term);
        sum = sum ? cv_build_binary(builder, CV_FN_ADD, sum, term) : term;
    }
    if (large.count == 0)
        return sum;
    cv_value *rest =
        CV_BUILD(builder, node->op, node->attrs, join_channels(builder, large.images, large.count),
                 join_channels(builder, large.weights, large.count));
    return cv_build_binary(builder, CV_FN_ADD, rest, sum);
}
