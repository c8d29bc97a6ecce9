#include "backends/gpu/operators/norm_sums.h"

#include <string.h>

#include "backends/gpu/operators/followers.h"
#include "backends/gpu/source/indirect.h"
#include "base/numbers.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { MOST_ROW_PARTS = 32, MOST_VIEWS = 4, PAIR_BYTES = 2 * sizeof(float) };

const cv_left_sums *cv_find_left_sums(const cv_generator *generator, const cv_node *norm) {
    const cv_left_sums *sums = generator->left_sums;
    while (sums && (sums->norm != norm || (sums->is_private && sums->task != generator->task)))
        sums = sums->next;
    return sums;
}

static cv_address room_for(cv_generator *generator, int64_t pairs) {
    return cv_generator_scratch(generator, (size_t)pairs * PAIR_BYTES);
}

static cv_status leave(cv_generator *generator, cv_left_sums *sums) {
    sums->task = generator->task;
    sums->next = generator->left_sums;
    CV_TRY_ALLOC(generator->left_sums =
                     cv_region_copy(&generator->plan->graph->region, sums, sizeof *sums));
    return CONVOLT_OK;
}

bool cv_reads_through_norm(const cv_gpu_traits *traits, cv_node *const *nodes, cv_gemm *gemm) {
    const cv_node *norm = nodes[0];
    const cv_value *input = norm->inputs[0];
    if (norm->op != &cv_normalize_op || !((const cv_normalize_attrs *)norm->attrs)->mean_cancels ||
        norm->epilogue.count > 0 || norm->outputs[0]->user_count != 1 ||
        nodes[1]->op != &cv_matmul_op || cv_norm_read_through(nodes[1]) ||
        nodes[1]->types.operand != CV_FLOAT16 || !cv_plain_gemm_of(traits, nodes[1], gemm) ||
        !cv_is_single_variable(input) || input->layout.buffer->storage != CV_FLOAT16 ||
        !cv_layout_matches(&input->layout, &input->shape, CV_ROWS, cv_vector_lanes(gemm)))
        return false;
    gemm->input = input;
    gemm->norm = norm;
    return true;
}

static bool has_rows_of(const cv_value *rows, const cv_gemm *gemm) {
    return cv_has_same_rows(rows, rows->shape.rank - 1, gemm->node->outputs[0], gemm->axis);
}

/* The last layer of a chain leaves none. Earlier nodes already have their kernels. */
static bool will_have_sums(const cv_gpu_traits *traits, const cv_value *rows) {
    const cv_node *maker = cv_product_of_rows(rows);
    cv_gemm gemm;
    if (!maker && (maker = cv_maker_of(rows)) &&
        !(cv_plain_gemm_of(traits, maker, &gemm) && has_rows_of(rows, &gemm)))
        return false;
    const cv_value *input = maker ? maker->inputs[0] : NULL;
    return maker &&
           (input->layout.buffer->home != CV_ON_CHIP || input->producer->op == &cv_normalize_op);
}

double cv_norm_cycles(const cv_gpu_traits *traits, const cv_gemm *gemm) {
    if (!gemm->norm)
        return 0;
    double cycles = traits->costs.plain_kernel / 2;
    if (!will_have_sums(traits, gemm->input))
        cycles +=
            cv_kernel_cycles(traits, traits->costs.plain_kernel, cv_task_bytes(&gemm->norm, 1) / 2);
    return cycles;
}

/* The LayerNorm that the product applies, to its results or in its steps; or NULL. */
static const cv_node *applied_norm(const cv_gemm *gemm) {
    return gemm->norm ? gemm->norm : cv_norm_read_through(gemm->node);
}

cv_status cv_provide_row_sums(cv_generator *generator, const cv_gemm *gemm) {
    const cv_node *norm = applied_norm(gemm);
    if (!norm || cv_find_left_sums(generator, norm))
        return CONVOLT_OK;
    cv_left_sums sums = {norm, room_for(generator, gemm->rows), .parts = 1, .is_private = true};
    CV_TRY(leave(generator, &sums));
    return cv_generate_row_sums(generator, norm, sums.address);
}

/* A cascade holds whole rows, and needs no help. */
static bool is_applied_by_product(const cv_generator *generator, const cv_node *norm) {
    const cv_plan *plan = generator->plan;
    for (int t = generator->task; norm->op == &cv_normalize_op && t < plan->task_count; t++)
        if (plan->tasks[t].nodes[0] == norm)
            return plan->tasks[t].node_count > 1 &&
                   strcmp(plan->tasks[t].choice.kernel, cv_cascade_method.name) != 0;
    return false;
}

/* Leaves `sums` for each LayerNorm of `value` that a product applies. The first gets them room. */
static cv_status leave_for_users(cv_generator *generator, const cv_gemm *gemm,
                                 const cv_value *value, int views, int64_t pairs,
                                 cv_left_sums *sums) {
    for (int u = 0; u < value->user_count; u++) {
        const cv_node *user = value->users[u];
        const cv_value *result = user->outputs[0];
        const cv_node *norm =
            is_applied_by_product(generator, user) ? user : cv_norm_read_through(user);
        if (norm && norm->inputs[0] == value &&
            (cv_product_of_rows(value) == gemm->node || has_rows_of(value, gemm))) {
            if (!sums->norm)
                sums->address = room_for(generator, pairs);
            sums->norm = norm;
            CV_TRY(leave(generator, sums));
        } else if (cv_is_view(user) && views < MOST_VIEWS) {
            CV_TRY(leave_for_users(generator, gemm, result, views + 1, pairs, sums));
        }
    }
    return CONVOLT_OK;
}

/* Several blocks take a tile's groups in turn. */
static int summed_columns(cv_result_tiles tiles) {
    return tiles.is_split ? CV_GROUP_COLUMNS : tiles.columns;
}

static cv_status leave_row_sums(cv_generator *generator, const cv_gemm *gemm, cv_result_tiles tiles,
                                cv_left_sums *sums) {
    sums->parts = cv_ceil_div(gemm->packed_columns, summed_columns(tiles));
    if (sums->parts <= MOST_ROW_PARTS)
        CV_TRY(leave_for_users(generator, gemm, gemm->node->outputs[0], 0, gemm->rows * sums->parts,
                               sums));
    if (!sums->norm)
        sums->parts = 0;
    return CONVOLT_OK;
}

static cv_status leave_image_sums(cv_generator *generator, const cv_gemm *gemm,
                                  cv_result_tiles tiles, cv_left_sums *sums) {
    const cv_value *image = gemm->node->outputs[0];
    int64_t images = image->shape.dims[0], channels = image->shape.dims[1], groups = 0;
    for (int u = 0; u < image->user_count && groups == 0; u++)
        if (image->users[u]->inputs[0] == image)
            groups = cv_image_norm_groups(&generator->traits, sums->norm = image->users[u]);
    if (groups == 0 || tiles.is_split || (images > 1 && tiles.rows / images % tiles.span != 0))
        return CONVOLT_OK;
    sums->run = 1 << __builtin_ctzll((uint64_t)(channels / groups | 8));
    sums->parts = cv_round_up(tiles.rows / images, tiles.span) / tiles.warp_rows;
    sums->address = room_for(generator, images * sums->parts * channels / sums->run);
    return leave(generator, sums);
}

static void define_pointer(cv_kernel *kernel, const char *name, const cv_left_sums *sums) {
    if (sums->parts > 0)
        cv_define_pointer(kernel, name, sums->address, CV_FLOAT32);
    else
        cv_define_null(kernel, name, CV_FLOAT32);
}

static void define_taken_sums(cv_kernel *kernel, const cv_gemm *gemm) {
    const cv_node *norm = applied_norm(gemm);
    const cv_left_sums *sums =
        norm ? cv_find_left_sums(kernel->generator, norm) : &(cv_left_sums){0};
    const cv_normalize_attrs *attrs = norm ? norm->attrs : &(cv_normalize_attrs){0};
    const cv_shape *rows = norm ? &norm->inputs[0]->shape : &(cv_shape){1, {1}};
    cv_define(kernel, "TAKEN_PARTS", sums->parts);
    cv_define(kernel, "TAKEN_BY_STEPS", norm != gemm->norm);
    cv_define(kernel, "TAKEN_CHANNELS", rows->dims[rows->rank - 1]);
    cv_define_real(kernel, "TAKEN_EPSILON", attrs->epsilon, false);
    define_pointer(kernel, "TAKEN_SUMS", sums);
}

cv_status cv_define_norm_sums(cv_kernel *kernel, const cv_gemm *gemm, cv_result_tiles tiles) {
    const cv_value *result = gemm->node->outputs[0];
    cv_left_sums sums = {0};
    bool may_leave = gemm->storage == CV_FLOAT16 && gemm->groups == 1 && !gemm->transposed &&
                     gemm->geometry.out_channels % 8 == 0 &&
                     result->layout.buffer->storage == CV_FLOAT16;
    if (may_leave)
        CV_TRY(leave_row_sums(kernel->generator, gemm, tiles, &sums));
    if (may_leave && !sums.norm && gemm->axis != result->shape.rank - 1)
        CV_TRY(leave_image_sums(kernel->generator, gemm, tiles, &sums));
    define_taken_sums(kernel, gemm);
    define_pointer(kernel, "LEFT_SUMS", &sums);
    cv_define(kernel, "LEFT_PARTS", sums.run ? 0 : sums.parts);
    cv_define(kernel, "LEFT_COLUMNS", summed_columns(tiles));
    cv_define_row_places(kernel, "LeftPlaces", result);
    cv_define(kernel, "LEFT_RUN", sums.run);
    (sums.run ? cv_define_size : cv_define)(kernel, "LEFT_WARPS",
                                            sums.run ? result->shape.dims[0] * sums.parts : 0);
    return CONVOLT_OK;
}
