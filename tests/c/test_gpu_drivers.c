/* The driver layer on the double: finding things, failed calls, contexts, forks and the cache. */
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "backends/gpu/drivers/compiler_clones.h"
#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"

enum { KERNELS = 3, PATH_BYTES = 256 };

#define ADDING_KERNEL(amount)                                                                      \
    "struct Arguments { int *sum; };\n"                                                            \
    "KERNEL(1, 1)(Arguments a) { wait_for_inputs(); *a.sum = *a.sum * 10 + " #amount "; }"
static const char *const sources[KERNELS] = {ADDING_KERNEL(1), ADDING_KERNEL(2), ADDING_KERNEL(1)};

static char cache_root[PATH_BYTES], cache_folder[2 * PATH_BYTES];

typedef struct {
    void *stream, *event, *unused, *sum, *pinned;
    cv_gpu_graph *graph;
} resources;

/* Touches every kind of driver object. */
static cv_status use_everything(cv_gpu *gpu, resources *held) {
    cv_gpu_kernel *kernels[KERNELS];
    CV_TRY(cv_gpu_load_kernels(gpu, sources, KERNELS, kernels));
    CV_TRY(cv_gpu_stream_create(gpu, &held->stream));
    CV_TRY(cv_gpu_event_create(gpu, false, &held->event));
    CV_TRY(cv_gpu_allocate(gpu, sizeof(int), &held->unused));
    CV_TRY(cv_gpu_allocate_on(gpu, sizeof(int), held->stream, &held->sum));
    CV_TRY(cv_gpu_allocate_pinned(gpu, sizeof(int), &held->pinned));

    static const int earlier[KERNELS][2] = {{0}, {0, 0}, {1, 1}};
    cv_gpu_launch launches[KERNELS];
    for (int i = 0; i < KERNELS; i++)
        launches[i] = (cv_gpu_launch){.kernel = kernels[i],
                                      .grid = {1, 1, 1},
                                      .threads = 1,
                                      .shared_bytes = 16,
                                      .arguments = (void *)&held->unused,
                                      .argument_bytes = sizeof(void *),
                                      .after = earlier[i],
                                      .after_count = i ? 2 : 0};
    CV_TRY(cv_gpu_graph_create(gpu, launches, KERNELS, &held->graph));
    for (int i = 0; i < KERNELS; i++)
        CV_TRY(cv_gpu_graph_update(gpu, held->graph, i, (void *)&held->sum));

    int start = 7;
    CV_TRY(cv_gpu_copy(gpu, held->sum, CONVOLT_DEVICE, &start, CONVOLT_HOST, sizeof start,
                       held->stream));
    CV_TRY(cv_gpu_graph_replay(gpu, held->graph, held->stream));
    CV_TRY(cv_gpu_copy(gpu, held->pinned, CONVOLT_HOST, held->sum, CONVOLT_DEVICE, sizeof start,
                       held->stream));
    CV_TRY(cv_gpu_event_record(gpu, held->event, held->stream));
    CV_TRY(cv_gpu_event_wait(gpu, held->event));
    if (kernels[0] != kernels[2] || *(int *)held->pinned != 7121)
        return cv_fail(CONVOLT_INVALID_MODEL, "a wrong answer");
    return CONVOLT_OK;
}

static cv_status enter_and_use(cv_gpu *gpu) {
    CV_TRY(cv_gpu_enter(gpu));
    resources held = {0};
    cv_status status = use_everything(gpu, &held);
    cv_gpu_graph_free(gpu, held.graph);
    cv_gpu_free_pinned(gpu, held.pinned);
    cv_gpu_free_on(gpu, held.sum, held.stream);
    cv_gpu_free(gpu, held.unused);
    cv_gpu_event_free(gpu, held.event);
    cv_gpu_stream_free(gpu, held.stream);
    cv_gpu_leave(gpu);
    return status;
}

static cv_status open_and_use(cv_gpu_vendor vendor) {
    cv_gpu *gpu = NULL;
    CV_TRY(cv_gpu_open(vendor, 0, &gpu));
    cv_status status = enter_and_use(gpu);
    cv_gpu_close(gpu);
    return status;
}

static void expect_success(cv_gpu_vendor vendor) {
    if (open_and_use(vendor) != CONVOLT_OK)
        fail_msg("%s", convolt_error_message());
}

static void expect_refusal(cv_gpu_vendor vendor, const char *variable, const char *value,
                           const char *cause) {
    const char *old = getenv(variable);
    char *saved = old ? strdup(old) : NULL;
    setenv(variable, value, 1);
    assert_int_not_equal(open_and_use(vendor), CONVOLT_OK);
    if (!strstr(convolt_error_message(), cause))
        fail_msg("%s", convolt_error_message());
    saved ? setenv(variable, saved, 1) : unsetenv(variable);
    free(saved);
}

static void what_is_missing_is_named(void **state) {
    (void)state;
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_CUDA_DRIVER", "/absent/libcuda.so",
                   "no CUDA driver was found: looked for /absent/libcuda.so");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_CUDA_DRIVER", DOUBLE_FOLDER "/libmusa.so",
                   "too old: it has no cuInit");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_CUDA_COMPILER", "/absent/libnvrtc.so",
                   "looked for /absent/libnvrtc.so");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_DOUBLE_ARCH", "", "no device");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_DOUBLE_ARCH", "61", "oldest supported is sm_70");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_DOUBLE_ARCH", "70", "does not compile for sm_70");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_GPU_TIER", "fast", "it may be portable, sm_75");
    expect_refusal(CV_VENDOR_CUDA, "CONVOLT_DOUBLE_MEMORY", "1", "4 bytes of GPU memory");
    expect_refusal(CV_VENDOR_MUSA, "MUSA_PATH", "/absent",
                   "looked for /absent/lib/libmtrtc.so, /absent/bin/mcc");
    expect_refusal(CV_VENDOR_MUSA, "CONVOLT_DOUBLE_IDLE", "1", "failed its self-test");
}

static cv_gpu_info describe_card(const char *architecture, const char *tier) {
    setenv("CONVOLT_DOUBLE_ARCH", architecture, 1);
    setenv("CONVOLT_GPU_TIER", tier, 1);
    cv_gpu *gpu = NULL;
    assert_int_equal(cv_gpu_open(CV_VENDOR_CUDA, 0, &gpu), CONVOLT_OK);
    cv_gpu_info info = *cv_gpu_describe(gpu);
    cv_gpu_close(gpu);
    return info;
}

static void a_forced_tier_has_what_that_card_has(void **state) {
    (void)state;
    static const char *const tiers[] = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"};
    for (int i = 0; i < CV_COUNT(tiers); i++) {
        cv_gpu_info own = describe_card(tiers[i] + 3, ""), forced = describe_card("90", tiers[i]);
        assert_string_equal(own.tier, tiers[i]);
        assert_string_equal(forced.tier, tiers[i]);
        assert_int_equal(forced.capabilities, own.capabilities);
        assert_int_equal(forced.shared_bytes, own.shared_bytes);
        assert_false(cv_gpu_has(&own, CV_WARPGROUP_MMA));
    }
    assert_int_equal(describe_card("75", "sm_90").capabilities, CV_WARP_MMA);
    assert_int_equal(describe_card("90", "portable").capabilities, 0);
}

static void musa_compiles_both_ways_and_refuses_ptx(void **state) {
    (void)state;
    static const char *const sdks[] = {DOUBLE_FOLDER "/musa", DOUBLE_FOLDER "/musa-mcc"};
    for (int i = 0; i < CV_COUNT(sdks); i++) {
        setenv("MUSA_PATH", sdks[i], 1);
        cv_gpu *gpu = NULL;
        expect_success(CV_VENDOR_MUSA);
        assert_int_equal(cv_gpu_open(CV_VENDOR_MUSA, 0, &gpu), CONVOLT_OK);
        assert_int_equal(cv_gpu_enter(gpu), CONVOLT_OK);
        const char *source = "KERNEL(1, 1)(int) { asm(\"\"); }";
        cv_gpu_kernel *kernel = NULL;
        assert_int_equal(cv_gpu_load_kernels(gpu, &source, 1, &kernel), CONVOLT_DEVICE_ERROR);
        assert_non_null(strstr(convolt_error_message(), "poisoned"));
        cv_gpu_leave(gpu);
        cv_gpu_close(gpu);
    }
}

static void fail_each_call(cv_gpu_vendor vendor, const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
    long (*fail_call)(long) = NULL, (*outstanding)(void) = NULL, (*context_depth)(void) = NULL;
    cv_library_bind(library, "double_", "fail_call", (void *)&fail_call);
    cv_library_bind(library, "double_", "outstanding", (void *)&outstanding);
    cv_library_bind(library, "double_", "context_depth", (void *)&context_depth);
    /* Without pools, freeing waits for the stream, and has no result to fail with. */
    int unreportable = vendor == CV_VENDOR_MUSA;
    for (long call = 1;; call++) {
        fail_call(call);
        cv_gpu *gpu = NULL;
        cv_status status = cv_gpu_open(vendor, 0, &gpu);
        if (status == CONVOLT_OK)
            status = enter_and_use(gpu);
        bool was_injected = fail_call(0) == 0;
        if (status != CONVOLT_OK)
            assert_non_null(strstr(convolt_error_message(), "injected failure"));
        else if (was_injected)
            assert_true(unreportable-- > 0);
        assert_true(!gpu || enter_and_use(gpu) == CONVOLT_OK);
        cv_gpu_close(gpu);
        assert_int_equal(outstanding(), 0);
        assert_int_equal(context_depth(), 0);
        if (!was_injected)
            return;
    }
}

static void every_failed_call_is_an_error_and_leaks_nothing(void **state) {
    (void)state;
    fail_each_call(CV_VENDOR_CUDA, DOUBLE_FOLDER "/libcuda.so");
    fail_each_call(CV_VENDOR_MUSA, DOUBLE_FOLDER "/libmusa.so");
}

static void expect_clean_exit(pid_t child) {
    int ending = -1;
    waitpid(child, &ending, 0);
    assert_int_equal(ending, 0);
}

static void a_forked_child_gets_an_error(void **state) {
    (void)state;
    cv_gpu *gpu = NULL;
    assert_int_equal(cv_gpu_open(CV_VENDOR_CUDA, 0, &gpu), CONVOLT_OK);
    assert_int_equal(enter_and_use(gpu), CONVOLT_OK);
    pid_t child = fork();
    if (child == 0) {
        bool refused = cv_gpu_enter(gpu) == CONVOLT_DEVICE_ERROR &&
                       open_and_use(CV_VENDOR_CUDA) == CONVOLT_DEVICE_ERROR;
        cv_gpu_close(gpu);
        _exit(!refused || !strstr(convolt_error_message(), "fork"));
    }
    expect_clean_exit(child);
    assert_int_equal(enter_and_use(gpu), CONVOLT_OK);
    cv_gpu_close(gpu);
}

typedef struct {
    size_t count;
    char first[3 * PATH_BYTES];
    struct stat file; /* the first */
} listing;

static listing list_cache(void) {
    listing found = {0};
    snprintf(found.first, sizeof found.first, "%s/*", cache_folder);
    glob_t matches;
    if (glob(found.first, 0, NULL, &matches) == 0) {
        found.count = matches.gl_pathc;
        snprintf(found.first, sizeof found.first, "%s", matches.gl_pathv[0]);
        stat(found.first, &found.file);
    }
    globfree(&matches);
    return found;
}

static void the_cache_is_private_and_spares_the_compiler(void **state) {
    (void)state;
    expect_success(CV_VENDOR_CUDA);
    listing cold = list_cache();
    struct stat folder;
    stat(cache_folder, &folder);
    assert_int_equal(cold.count, 2);
    assert_int_equal((folder.st_mode | cold.file.st_mode) & (S_IRWXG | S_IRWXO), 0);
    expect_success(CV_VENDOR_CUDA);
    assert_int_equal(list_cache().file.st_ino, cold.file.st_ino);

    setenv("CONVOLT_DOUBLE_ARCH", "80", 1);
    expect_success(CV_VENDOR_CUDA);
    assert_int_equal(list_cache().count, 4);

    chmod(cache_folder, ACCESSPERMS);
    setenv("CONVOLT_DOUBLE_ARCH", "75", 1);
    expect_success(CV_VENDOR_CUDA);
    assert_int_equal(list_cache().count, 4);
}

static void a_damaged_entry_is_rebuilt(void **state) {
    (void)state;
    expect_success(CV_VENDOR_CUDA);
    off_t size = list_cache().file.st_size;
    const off_t places[] = {0, 12, 100, size - 2000, -1};
    for (int i = 0; i < CV_COUNT(places); i++) {
        listing before = list_cache();
        int file = open(before.first, O_WRONLY);
        assert_true(places[i] < 0 ? ftruncate(file, size / 2) == 0
                                  : pwrite(file, "harm", 4, places[i]) == 4);
        expect_success(CV_VENDOR_CUDA);
        assert_int_not_equal(list_cache().file.st_ino, before.file.st_ino);
        assert_int_equal(list_cache().file.st_size, size);
        close(file);
    }
}

static void the_cache_is_bounded(void **state) {
    (void)state;
    expect_success(CV_VENDOR_CUDA);
    listing old = list_cache();
    char limit[32];
    snprintf(limit, sizeof limit, "%lld", (long long)old.file.st_size * 5 / 2);
    setenv("CONVOLT_CACHE_BYTES", limit, 1);
    setenv("CONVOLT_DOUBLE_ARCH", "80", 1);
    expect_success(CV_VENDOR_CUDA);
    assert_int_equal(list_cache().count, 2);
    assert_int_not_equal(access(old.first, F_OK), 0);
}

/* The limit on a file's size lets the compiler write, and stops an entry part of the way. */
static void an_unusable_or_full_disk_costs_only_time(void **state) {
    (void)state;
    expect_success(CV_VENDOR_CUDA);
    struct rlimit usual, tight;
    getrlimit(RLIMIT_FSIZE, &usual);
    tight = usual;
    tight.rlim_cur = (rlim_t)list_cache().file.st_size - 1000;
    signal(SIGXFSZ, SIG_IGN);
    setenv("CONVOLT_DOUBLE_ARCH", "80", 1);
    setrlimit(RLIMIT_FSIZE, &tight);
    cv_status status = open_and_use(CV_VENDOR_CUDA);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(status, CONVOLT_OK);
    assert_int_equal(list_cache().count, 2);

    setenv("CONVOLT_CACHE_DIR", list_cache().first, 1);
    expect_success(CV_VENDOR_CUDA);
}

static void eight_processes_may_start_together(void **state) {
    (void)state;
    pid_t children[8];
    for (int i = 0; i < CV_COUNT(children); i++) {
        children[i] = fork();
        if (children[i] == 0)
            _exit(open_and_use(CV_VENDOR_CUDA));
    }
    for (int i = 0; i < CV_COUNT(children); i++)
        expect_clean_exit(children[i]);
    listing shared = list_cache();
    assert_int_equal(shared.count, 2);
    expect_success(CV_VENDOR_CUDA);
    assert_int_equal(list_cache().file.st_ino, shared.file.st_ino);
}

static int use_double(void **state) {
    (void)state;
    snprintf(cache_root, sizeof cache_root, P_tmpdir "/convolt-cache-XXXXXX");
    if (!mkdtemp(cache_root))
        return 1;
    snprintf(cache_folder, sizeof cache_folder, "%s/kernels", cache_root);
    setenv("CONVOLT_CACHE_DIR", cache_root, 1);
    setenv("CONVOLT_CUDA_DRIVER", DOUBLE_FOLDER "/libcuda.so", 1);
    setenv("CONVOLT_CUDA_COMPILER", DOUBLE_FOLDER "/libnvrtc.so", 1);
    setenv("CONVOLT_MUSA_DRIVER", DOUBLE_FOLDER "/libmusa.so", 1);
    setenv("MUSA_PATH", DOUBLE_FOLDER "/musa", 1);
    setenv("CONVOLT_DOUBLE_ARCH", "90", 1);
    unsetenv("CONVOLT_GPU_TIER");
    unsetenv("CONVOLT_CACHE_BYTES");
    return 0;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind, (void)place;
    return remove(path);
}

static int remove_cache(void **state) {
    (void)state;
    return nftw(cache_root, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, use_double, remove_cache)

static void a_large_batch_gets_copies_of_the_compiler(void **state) {
    (void)state;
    cv_gpu *gpu = NULL;
    assert_int_equal(cv_gpu_open(CV_VENDOR_CUDA, 0, &gpu), CONVOLT_OK);
    cv_compiler_clones set;
    cv_compiler_clones_begin(&set, &gpu->compiler, 16, 16);
    assert_ptr_equal(cv_compiler_for_worker(&set, 1), &gpu->compiler);
    cv_compiler_clones_end(&set);

    cv_compiler_clones_begin(&set, &gpu->compiler, 100, 16);
    assert_ptr_equal(cv_compiler_for_worker(&set, 0), &gpu->compiler);
    const cv_compiler *copy = cv_compiler_for_worker(&set, 1);
    assert_true(copy->rtc.CompileProgram != gpu->compiler.rtc.CompileProgram);
    cv_binary binary = {0};
    cv_text log = {0};
    assert_int_not_equal(copy->compile(copy, "#error from the copy", &binary, &log), CONVOLT_OK);
    assert_non_null(strstr(cv_text_string(&log), "from the copy"));
    cv_text_free(&log);
    cv_compiler_clones_end(&set);

    gpu->compiler.path[0] = '\0';
    cv_compiler_clones_begin(&set, &gpu->compiler, 100, 16);
    copy = cv_compiler_for_worker(&set, 1);
    assert_true(copy->rtc.CompileProgram == gpu->compiler.rtc.CompileProgram);
    cv_compiler_clones_end(&set);
    cv_gpu_close(gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        /* First, since its children need a parent that has not started a driver. */
        TEST(eight_processes_may_start_together),
        TEST(what_is_missing_is_named),
        TEST(a_forced_tier_has_what_that_card_has),
        TEST(musa_compiles_both_ways_and_refuses_ptx),
        TEST(every_failed_call_is_an_error_and_leaks_nothing),
        TEST(a_forked_child_gets_an_error),
        TEST(the_cache_is_private_and_spares_the_compiler),
        TEST(a_large_batch_gets_copies_of_the_compiler),
        TEST(a_damaged_entry_is_rebuilt),
        TEST(the_cache_is_bounded),
        TEST(an_unusable_or_full_disk_costs_only_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
