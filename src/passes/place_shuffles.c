/* A channel shuffle gets its buffer early, so that its parts are written straight to their places.
 */
#include "base/numbers.h"
#include "ops/view.h"
#include "passes/placement.h"

bool cv_ends_shuffle(const cv_node *node) {
    const cv_node *transpose = node->inputs[0]->producer;
    const cv_node *concat = transpose->op == &cv_view_op ? transpose->inputs[0]->producer : NULL;
    return node->op == &cv_reshape_op && node->outputs[0]->shape.rank == 4 && concat &&
           concat->op == &cv_concat_op;
}

/* Its writers scatter anyway, so its pixels may start wherever aligns the slice that is read. */
cv_status cv_place_shuffled(cv_placer *pass, cv_value *value) {
    cv_value widened = *value;
    int64_t alignment = cv_alignment_for(pass, value->storage), lead = 0;
    for (int u = 0; cv_needed_by_users(pass, value) == CV_ANY_LAYOUT && u < value->user_count;
         u++) {
        const cv_node *user = value->users[u];
        if (user->op == &cv_view_op &&
            cv_needed_by_users(pass, user->outputs[0]) == CV_CHANNELS_LAST) {
            int64_t start = ((const cv_view_attrs *)user->attrs)->start[1];
            lead = cv_round_up(start, alignment) - start;
        }
    }
    widened.shape.dims[1] += lead;
    CV_TRY(cv_add_arena_buffer(pass, &widened, CV_CHANNELS_LAST, &value->layout));
    value->layout.offset = lead;
    return CONVOLT_OK;
}
