/* What is particular to NVIDIA: where the driver and NVRTC are, and what each card can do. */
#include <stdio.h>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"
#include "backends/gpu/drivers/tiers.h"
#include "base/paths.h"

enum {
    OLDEST_ARCHITECTURE = 70,
    OLDEST_NVRTC = 12,
    FIRST_MINIMAL_MINOR = 4,
    NEWEST_NVRTC = 13,
    MAX_ARCHITECTURES = 64
};

static void *find_driver(cv_text *tried) {
    const char *named = cv_setting("CONVOLT_CUDA_DRIVER");
    return cv_library_open(tried, "%s", named ? named : "libcuda.so.1");
}

static cv_status check_architecture(void *library, int architecture) {
    int (*count_all)(int *) = NULL, (*list_all)(int *) = NULL;
    CV_TRY(cv_library_bind(library, "nvrtc", "GetNumSupportedArchs", (void *)&count_all));
    CV_TRY(cv_library_bind(library, "nvrtc", "GetSupportedArchs", (void *)&list_all));
    int count = 0, supported[MAX_ARCHITECTURES];
    if (count_all(&count) == 0 && count <= MAX_ARCHITECTURES && list_all(supported) == 0)
        for (int i = 0; i < count; i++)
            if (supported[i] == architecture)
                return CONVOLT_OK;
    return cv_fail(CONVOLT_DEVICE_ERROR, "it does not compile for sm_%d", architecture);
}

/* NVRTC asks the loader for this library by name, which fails outside the loader's path. */
static void load_builtins(const char *path, int major, int minor) {
    cv_text ignored = {0};
    cv_library_open(&ignored, "%.*slibnvrtc-builtins.so.%d.%d", cv_folder_length(path), path, major,
                    minor);
    cv_text_free(&ignored);
}

/* One search through the places where NVRTC may be. */
typedef struct {
    cv_gpu *gpu;
    cv_text tried;
    bool takes_any; /* even one that lacks some of the card's instructions */
} compiler_search;

static cv_status check_and_bind(compiler_search *search, void *library) {
    cv_gpu *gpu = search->gpu;
    int (*version)(int *, int *) = NULL;
    CV_TRY(cv_compiler_from_library(&gpu->compiler, library, "nvrtc", "GetCUBIN"));
    CV_TRY(cv_library_bind(library, "nvrtc", "Version", (void *)&version));
    int major = 0, minor = 0;
    version(&major, &minor);
    /* A driver loads no binary from a toolkit of a later major version. */
    if (major > gpu->driver.version / 1000)
        return cv_fail(CONVOLT_DEVICE_ERROR, "it is for CUDA %d, and the driver for CUDA %d", major,
                       gpu->driver.version / 1000);
    CV_TRY(check_architecture(library, gpu->info.architecture));
    if (major == OLDEST_NVRTC && minor == 0 && cv_gpu_has(&gpu->info, CV_CLUSTERS)) {
        if (!search->takes_any)
            return cv_fail(CONVOLT_DEVICE_ERROR, "version 12.0 has no st.async");
        gpu->info.capabilities &= ~(unsigned)CV_CLUSTERS;
    }
    /* Leaves out the declarations of textures and the runtime API, a sixth of the parsing. */
    if (major > OLDEST_NVRTC || minor >= FIRST_MINIMAL_MINOR)
        cv_compiler_add_option(&gpu->compiler, "--minimal");
    gpu->compiler.parses_serially = true;
    load_builtins(gpu->compiler.path, major, minor);
    return CONVOLT_OK;
}

static bool adopt(void *context, void *library) {
    compiler_search *search = context;
    const char *path = search->gpu->compiler.path;
    if (!library)
        return false;
    if (check_and_bind(search, library) == CONVOLT_OK)
        return true;
    cv_text_add(&search->tried, "%s%s (%s)", search->tried.length ? ", " : "",
                *path ? path : "a library", convolt_error_message());
    return false;
}

static bool adopt_first_that_suits(compiler_search *search) {
    const char *named = cv_setting("CONVOLT_CUDA_COMPILER");
    search->tried.length = 0;
    if (named)
        return adopt(search, cv_library_open(&search->tried, "%s", named));
    for (int major = NEWEST_NVRTC; major >= OLDEST_NVRTC; major--)
        if (cv_library_search_cuda("nvrtc", "cuda_nvrtc", major, adopt, search, &search->tried))
            return true;
    return false;
}

static cv_status find_compiler(cv_gpu *gpu) {
    compiler_search search = {.gpu = gpu};
    bool found = adopt_first_that_suits(&search);
    search.takes_any = true;
    found = found || adopt_first_that_suits(&search);
    bool needs_12 =
        gpu->driver.version / 1000 < NEWEST_NVRTC || gpu->info.architecture == OLDEST_ARCHITECTURE;
    if (!found)
        cv_set_message("no usable NVRTC was found (install NVIDIA's nvidia-cuda-nvrtc%s package or "
                       "the CUDA %stoolkit): looked for %s",
                       needs_12 ? "-cu12" : "", needs_12 ? "12 " : "",
                       cv_text_string(&search.tried));
    cv_text_free(&search.tried);
    return found ? CONVOLT_OK : CONVOLT_DEVICE_ERROR;
}

static void choose_options(cv_gpu *gpu) {
    cv_compiler *compiler = &gpu->compiler;
    snprintf(compiler->target, sizeof compiler->target, "--gpu-architecture=sm_%d%s",
             gpu->info.architecture, cv_gpu_has(&gpu->info, CV_WARPGROUP_MMA) ? "a" : "");
    cv_compiler_add_option(compiler, compiler->target);
    cv_compiler_add_option(compiler, "--std=c++17");
    cv_compiler_add_option(compiler, "--device-as-default-execution-space");
    /* Otherwise NVRTC lifts the whole process's stack limit while it compiles. */
    cv_compiler_add_option(compiler, "--modify-stack-limit=false");
    if (cv_setting("CONVOLT_DUMP_KERNELS"))
        cv_compiler_add_option(compiler, "--ptxas-options=-v");
}

static cv_status prepare(cv_gpu *gpu) {
    int architecture = gpu->info.architecture;
    if (architecture < OLDEST_ARCHITECTURE)
        return cv_fail(CONVOLT_DEVICE_ERROR,
                       "this card is sm_%d, and the oldest supported is sm_%d", architecture,
                       OLDEST_ARCHITECTURE);
    cv_set_nvidia_tier(&gpu->info);
    choose_options(gpu);
    return find_compiler(gpu);
}

const cv_vendor cv_cuda_vendor = {
    .name = "CUDA",
    .prefix = "cu",
    .prelude = "intrinsics/cuda.cuh",
    .has_extended_calls = true,
    .find_driver = find_driver,
    .prepare = prepare,
};
