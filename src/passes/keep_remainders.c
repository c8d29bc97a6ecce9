/* A transformer's residual stream is rounded to halves at each sum and each norm that it goes
 * through, and in a deep model that outweighs every other error. So the buffers of a long stream
 * also keep what rounding takes. Products still multiply the halves alone. */
#include "base/numbers.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "passes/rewrites.h"

/* So many cost about 1e-3, which is as much as the rest of a model's arithmetic. */
enum { MOST_ROUNDINGS = 24 };
enum { LONGEST_HALVED_STREAM = 56, REMAINDER_ALIGNMENT = 256 };

typedef struct {
    int roundings;   /* of the stream, up to and in this buffer */
    int total;       /* of the longest stream that goes on from it to a sum */
    bool is_foreign; /* some kernel that writes it has no use for remainders */
} stream_place;

static bool is_layer_norm(const cv_node *node) {
    return node->op == &cv_normalize_op &&
           ((const cv_normalize_attrs *)node->attrs)->kind == CV_STANDARDIZE;
}

static bool carries_streams(const cv_node *node) {
    return node->op == &cv_matmul_op || is_layer_norm(node);
}

static stream_place *place_of(stream_place *places, const cv_value *value) {
    return &places[value->layout.buffer->index];
}

/* The input through which a stream reaches the node, or NULL. */
static const cv_value *stream_into(const cv_node *node, stream_place *places) {
    const cv_value *longest = NULL;
    for (int i = is_layer_norm(node) ? 0 : node->own_input_count;
         carries_streams(node) && i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!input->constant && input->layout.buffer->storage == CV_FLOAT16 &&
            cv_shape_equal(&input->shape, &node->outputs[0]->shape) &&
            (!longest || place_of(places, input)->roundings > place_of(places, longest)->roundings))
            longest = input;
    }
    return longest;
}

static void count_roundings(const cv_graph *graph, stream_place *places) {
    for (const cv_node *node = graph->first; node; node = node->next) {
        const cv_value *input = stream_into(node, places);
        for (int i = 0; i < node->output_count; i++)
            place_of(places, node->outputs[i])->is_foreign |= !carries_streams(node);
        /* A norm that is applied to an operand magnifies the rounding before it as well. */
        if (input)
            place_of(places, node->outputs[0])->roundings =
                place_of(places, input)->roundings + 1 + cv_is_read_through_norm(input);
    }
}

/* Large remainders hold up a shallow product, such as attention's last. Without those, half of a
 * stream's roundings are left. */
static bool slow_down(const cv_buffer *buffer, const cv_node *reader, const cv_target *target) {
    const cv_shape *from = &reader->inputs[0]->shape, *to = &reader->outputs[0]->shape;
    return reader->op == &cv_matmul_op &&
           (int64_t)(buffer->bytes / sizeof(uint16_t)) >= target->fewest_streamed_elements &&
           cv_shape_count(from) <= cv_shape_count(to);
}

cv_status cv_keep_remainders(cv_graph *graph, const cv_target *target, int buffer_count) {
    stream_place *places = cv_alloc((size_t)buffer_count, sizeof *places);
    CV_TRY_ALLOC(places);
    count_roundings(graph, places);
    for (const cv_node *node = graph->last; node; node = node->previous) {
        const cv_value *input = stream_into(node, places);
        if (!input)
            continue;
        stream_place *before = place_of(places, input), *after = place_of(places, node->outputs[0]);
        int total = (int)cv_max(after->total, input != node->inputs[0] ? after->roundings : 0);
        before->total = (int)cv_max(before->total, total);
        cv_buffer *buffer = input->layout.buffer;
        if (total > (slow_down(buffer, node, target) ? LONGEST_HALVED_STREAM : MOST_ROUNDINGS) &&
            buffer->home == CV_IN_ARENA && !before->is_foreign && !buffer->remainders_at) {
            buffer->remainders_at =
                (size_t)cv_round_up((int64_t)buffer->bytes, REMAINDER_ALIGNMENT);
            buffer->bytes = buffer->remainders_at + buffer->bytes / sizeof(uint16_t);
        }
    }
    cv_free(places);
    return CONVOLT_OK;
}
