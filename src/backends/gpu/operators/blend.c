#include "backends/gpu/operators/blend.h"

#include "backends/gpu/operators/followers.h"
#include "base/numbers.h"
#include "passes/passes.h"

enum {
    THREADS = 256,
    WIDTH = 8,
    MOST_VECTORS_EACH = 4,
    FEWEST_PIXEL_THREADS = 2,
    ENOUGH_THREADS_PER_SM = 2048
};

bool cv_suits_blend(const cv_node *resize) {
    const cv_value *source = resize->inputs[0], *result = resize->outputs[0];
    return cv_blends_halves(resize) && cv_may_be_rough(result) && result->shape.dims[1] >= WIDTH &&
           source->layout.strides[1] == 1 && result->layout.strides[1] == 1;
}

cv_status cv_generate_blend(cv_generator *generator, const cv_node *resize,
                            cv_followers followers) {
    cv_value blended = *resize->outputs[0];
    blended.through = resize;
    cv_space space = cv_space_of(&blended, 1, WIDTH);
    int64_t rows = cv_space_rows(&space), threads = cv_ceil_div(cv_space_channels(&space), WIDTH);
    int each = 1;
    for (; each < MOST_VECTORS_EACH && threads % 2 == 0 && threads / 2 >= FEWEST_PIXEL_THREADS &&
           rows * threads / 2 >=
               ENOUGH_THREADS_PER_SM * (int64_t)generator->traits.gpu->multiprocessors;
         each *= 2)
        threads /= 2;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_tensor(kernel, "Input", &space, &blended);
    cv_define_epilogue(kernel, "Epilogue", &space, resize, NULL);
    cv_define_result(kernel, "Output", &space, resize->outputs[0], followers);
    cv_define_size(kernel, "ROWS", rows);
    cv_define(kernel, "PIXEL_THREADS", threads);
    cv_define(kernel, "VECTORS_EACH", each);
    return cv_kernel_end(kernel, "blend.cuh", cv_ceil_div(rows * threads, THREADS), THREADS);
}
