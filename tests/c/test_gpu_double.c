/* The GPU double must give right answers for sound kernels, and catch unsound ones. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "backends/gpu/drivers/gpu.h"
#include "base/text.h"

enum { THREADS = 128, RESULTS = 256, SHARED_BYTES = 8192 };

static float results[RESULTS];

/* Runs `body` in one cluster. It sees `out`, `t`, `shared`, and `in`, where in[i] is i. */
static cv_status run(cv_gpu *gpu, unsigned blocks, const char *body) {
    cv_text source = {0};
    cv_text_add(&source,
                "#include \"intrinsics/async_copy.cuh\"\n"
                "#include \"intrinsics/clusters.cuh\"\n"
                "#include \"intrinsics/wgmma.cuh\"\n"
                "struct Arguments { float *out; const float *in; };\n"
                "CLUSTER_KERNEL(128, 1, %u)(Arguments arguments) {\n"
                "auto [out, in] = arguments; int t = threadIdx.x;\n"
                "float *shared = (float *)shared_memory();\n%s }",
                blocks, body);
    void *buffers[2];
    cv_gpu_launch launch = {.grid = {1, 1, blocks},
                            .threads = THREADS,
                            .shared_bytes = SHARED_BYTES,
                            .arguments = (const void *)buffers,
                            .argument_bytes = sizeof buffers};
    const char *text = source.chars;
    if (cv_gpu_load_kernels(gpu, &text, 1, &launch.kernel) != CONVOLT_OK)
        fail_msg("%s", convolt_error_message());
    cv_text_free(&source);

    for (int i = 0; i < RESULTS; i++)
        results[i] = (float)i;
    for (int i = 0; i < 2; i++)
        assert_int_equal(cv_gpu_allocate(gpu, sizeof results, &buffers[i]), CONVOLT_OK);
    cv_gpu_copy(gpu, buffers[1], CONVOLT_DEVICE, results, CONVOLT_HOST, sizeof results, NULL);
    assert_int_equal(cv_gpu_launch_kernel(gpu, &launch, NULL), CONVOLT_OK);
    cv_status status =
        cv_gpu_copy(gpu, results, CONVOLT_HOST, buffers[0], CONVOLT_DEVICE, sizeof results, NULL);
    for (int i = 0; i < 2; i++)
        cv_gpu_free(gpu, buffers[i]);
    return status;
}

static void expect_fault(cv_gpu *gpu, const char *body, const char *cause) {
    assert_int_equal(run(gpu, 1, body), CONVOLT_DEVICE_ERROR);
    if (!strstr(convolt_error_message(), cause))
        fail_msg("%s", convolt_error_message());
}

static void faults_are_reported(void **state) {
    expect_fault(*state, "out[t + 129] = 1;", "illegal address");
    expect_fault(*state, "*(float4 *)(out + 1) = float4{};", "misaligned address at layer:");
    expect_fault(*state, "__shared__ float few[4]; few[t] = 1;", "index out of bounds");
    expect_fault(*state, "if (t < 16) __syncwarp(); __syncthreads();", "deadlock");
}

static void a_missing_barrier_or_wait_gives_nan(void **state) {
    assert_int_equal(run(*state, 1,
                         "__shared__ float slots[128]; slots[t] = t; float early = slots[127 - t];"
                         "__syncthreads(); if (t == 0) out[0] = early, out[1] = slots[127];"
                         "if (t > 0) return;"
                         "copy_async(shared, in + 4); end_copy_group(); out[2] = shared[1];"
                         "wait_for_copies<0>(); out[3] = shared[1];"),
                     CONVOLT_OK);
    assert_true(isnan(results[0]) && results[1] == 127);
    assert_true(isnan(results[2]) && results[3] == 5);
}

/* a[row][k] = row + k, and b[k][column] = k * column, over 8 of depth. */
static float product(int row, int column) {
    return (float)(column * (28 * row + 140));
}

static void products_follow_the_fragment_layouts(void **state) {
    assert_int_equal(
        run(*state, 1,
            "for (int i = t; i < 256; i += 128) { int n = i / 8, k = i % 8;"
            "  shared[n * 32 + ((k + 8) ^ n % 8 * 4)] = k * n; }"
            "__syncthreads();"
            "int g = t % 32 / 4, q = t % 4; unsigned a[4]; float small[4] = {}, large[16] = {};"
            "for (int i = 0; i < 4; i++) a[i] = __float_as_uint(g + i % 2 * 8 + q + i / 2 * 4);"
            "mma_tf32(small, a, __float_as_uint(q * g), __float_as_uint((q + 4) * g));"
            "begin_products(); wgmma_tf32<32>(large, a, shared, 32); end_product_group();"
            "wait_for_products<0>();"
            "out[t] = small[3]; out[128 + t] = large[13];"),
        CONVOLT_OK);
    for (int t = 0; t < THREADS; t++) {
        assert_true(results[t] == product(t % 32 / 4 + 8, t % 4 * 2 + 1));
        assert_true(results[THREADS + t] == product(t % 32 / 4, 24 + t % 4 * 2 + 1));
    }
}

static void blocks_of_a_cluster_exchange_values(void **state) {
    assert_int_equal(
        run(*state, 2,
            "__shared__ Barrier loaded, received; int rank = blockIdx.z;"
            "if (t == 0) { init_barrier(&loaded, 1); init_barrier(&received, 1);"
            "  arrive_expecting(&loaded, 512); arrive_expecting(&received, 512);"
            "  copy_bulk(shared, in + 128 * rank, 512, &loaded); }"
            "cluster_arrive(); cluster_wait(); wait_for_phase(&loaded, 0);"
            "if (t < 32) send_to_block(1 - rank, shared + 128 + 4 * t, shared + 4 * t, &received);"
            "wait_for_phase(&received, 0); out[128 * rank + t] = shared[128 + t];"),
        CONVOLT_OK);
    for (int i = 0; i < RESULTS; i++)
        assert_true(results[i] == (float)(i ^ THREADS));
}

static int open_double(void **state) {
    setenv("CONVOLT_CUDA_DRIVER", DOUBLE_FOLDER "/libcuda.so", 1);
    setenv("CONVOLT_CUDA_COMPILER", DOUBLE_FOLDER "/libnvrtc.so", 1);
    setenv("CONVOLT_CACHE_DIR", DOUBLE_FOLDER "/cache", 1);
    setenv("CONVOLT_DOUBLE_ARCH", "90", 1);
    return cv_gpu_open(CV_VENDOR_CUDA, 0, (cv_gpu **)state) || cv_gpu_enter(*state);
}

static int close_double(void **state) {
    cv_gpu_leave(*state);
    cv_gpu_close(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_are_reported),
        cmocka_unit_test(a_missing_barrier_or_wait_gives_nan),
        cmocka_unit_test(products_follow_the_fragment_layouts),
        cmocka_unit_test(blocks_of_a_cluster_exchange_values),
    };
    return cmocka_run_group_tests(tests, open_double, close_double);
}
