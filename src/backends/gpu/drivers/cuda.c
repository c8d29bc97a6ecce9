/* What is particular to NVIDIA: where the driver and NVRTC are, and what each card can do. */
#include <stdio.h>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"
#include "base/paths.h"

enum { OLDEST_ARCHITECTURE = 70, OLDEST_NVRTC = 12, NEWEST_NVRTC = 13, MAX_ARCHITECTURES = 64 };

static void *find_driver(cv_text *tried) {
    const char *named = cv_setting("CONVOLT_CUDA_DRIVER");
    return cv_library_open(tried, "%s", named ? named : "libcuda.so.1");
}

/* In NVIDIA's wheel beside the Python package, in the loader's path, and in the toolkit. */
static void *find_nvrtc(int major, cv_text *tried) {
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    void *library = NULL;

    const char *own = cv_library_path(&cv_cuda_vendor);
    if (cv_folder_length(own) > 0)
        library = cv_library_open(tried, "%.*s../nvidia/%s/lib/%s", cv_folder_length(own), own,
                                  major == OLDEST_NVRTC ? "cuda_nvrtc" : "cu13", name);
    if (!library)
        library = cv_library_open(tried, "%s", name);

    const char *toolkits[] = {cv_setting("CUDA_HOME"), cv_setting("CUDA_PATH"), "/usr/local/cuda",
                              "/opt/cuda"};
    for (int i = 0; i < CV_COUNT(toolkits) && !library; i++)
        if (toolkits[i])
            library = cv_library_open(tried, "%s/lib64/%s", toolkits[i], name);
    return library;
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
static cv_status load_builtins(void *library, const char *path) {
    int (*version)(int *, int *) = NULL;
    CV_TRY(cv_library_bind(library, "nvrtc", "Version", (void *)&version));
    int major = 0, minor = 0;
    version(&major, &minor);
    cv_text ignored = {0};
    cv_library_open(&ignored, "%.*slibnvrtc-builtins.so.%d.%d", cv_folder_length(path), path, major,
                    minor);
    cv_text_free(&ignored);
    return CONVOLT_OK;
}

static bool adopt(cv_gpu *gpu, void *library, cv_text *tried) {
    if (!library)
        return false;
    if (cv_compiler_from_library(&gpu->compiler, library, "nvrtc", "GetCUBIN") == CONVOLT_OK &&
        check_architecture(library, gpu->info.architecture) == CONVOLT_OK &&
        load_builtins(library, gpu->compiler.path) == CONVOLT_OK)
        return true;
    cv_text_add(tried, "%s%s (%s)", tried->length ? ", " : "",
                *gpu->compiler.path ? gpu->compiler.path : "a library", convolt_error_message());
    return false;
}

static bool find_compiler(cv_gpu *gpu, cv_text *tried) {
    const char *named = cv_setting("CONVOLT_CUDA_COMPILER");
    if (named)
        return adopt(gpu, cv_library_open(tried, "%s", named), tried);
    /* A driver loads no binary from a toolkit of a later major version. */
    for (int major = NEWEST_NVRTC; major >= OLDEST_NVRTC; major--)
        if (major <= gpu->driver.version / 1000 && adopt(gpu, find_nvrtc(major, tried), tried))
            return true;
    return false;
}

static void choose_options(cv_gpu *gpu) {
    cv_compiler *compiler = &gpu->compiler;
    snprintf(compiler->target, sizeof compiler->target, "--gpu-architecture=sm_%d%s",
             gpu->info.architecture, gpu->info.tier == CV_TIER_SM90 ? "a" : "");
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
    /* Later cards do not have Hopper's warpgroup instructions. */
    gpu->info.tier = architecture == 90   ? CV_TIER_SM90
                     : architecture >= 80 ? CV_TIER_SM80
                                          : CV_TIER_PORTABLE;
    choose_options(gpu);

    cv_text tried = {0};
    bool found = find_compiler(gpu, &tried);
    if (!found)
        cv_set_message("no usable NVRTC was found (install NVIDIA's nvidia-cuda-nvrtc package or "
                       "the CUDA toolkit): looked for %s",
                       cv_text_string(&tried));
    cv_text_free(&tried);
    return found ? CONVOLT_OK : CONVOLT_DEVICE_ERROR;
}

const cv_vendor cv_cuda_vendor = {
    .name = "CUDA",
    .prefix = "cu",
    .prelude = "intrinsics/cuda.cuh",
    .has_extended_calls = true,
    .find_driver = find_driver,
    .prepare = prepare,
};
