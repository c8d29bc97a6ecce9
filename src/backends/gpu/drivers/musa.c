/* What is particular to Moore Threads: where the SDK is, and how it compiles. docs/musa.md lists
 * what these choices rest on. */
#include <stdio.h>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"

enum { OLDEST_ARCHITECTURE = 21, MAX_ROOTS = 2 };

/* An SDK that the user names is the only one looked at. */
static int list_roots(const char *roots[MAX_ROOTS]) {
    roots[0] = cv_setting("MUSA_PATH");
    if (!roots[0])
        roots[0] = cv_setting("MUSA_HOME");
    if (roots[0])
        return 1;
    roots[0] = "/opt/musa";
    roots[1] = "/usr/local/musa";
    return MAX_ROOTS;
}

/* The driver is installed with the card, and must match its kernel module. */
static void *find_driver(cv_text *tried) {
    const char *named = cv_setting("CONVOLT_MUSA_DRIVER");
    if (named)
        return cv_library_open(tried, "%s", named);
    void *library = cv_library_open(tried, "libmusa.so.1");
    if (!library)
        library = cv_library_open(tried, "libmusa.so");
    const char *roots[MAX_ROOTS];
    for (int i = 0, count = list_roots(roots); i < count && !library; i++)
        library = cv_library_open(tried, "%s/lib/libmusa.so", roots[i]);
    return library;
}

/* MTRTC is given no other option: it refuses most, and a refusal can corrupt the heap. */
static bool use_mtrtc(cv_gpu *gpu, const char *root, cv_text *tried) {
    cv_compiler *compiler = &gpu->compiler;
    void *library = cv_library_open(tried, "%s/lib/libmtrtc.so", root);
    if (!library)
        return false;
    if (cv_compiler_from_library(compiler, library, "mtrtc", "GetFatBin") != CONVOLT_OK ||
        cv_library_bind(gpu->driver.library, "mu", "ModuleLoadFatBinary",
                        (void *)&gpu->driver.api.ModuleLoadData) != CONVOLT_OK) {
        cv_text_add(tried, "%s%s/lib/libmtrtc.so (%s)", tried->length ? ", " : "", root,
                    convolt_error_message());
        return false;
    }
    snprintf(compiler->target, sizeof compiler->target, "--gpu-architecture=mp_%d",
             gpu->info.architecture);
    cv_compiler_add_option(compiler, compiler->target);
    return true;
}

static bool use_mcc(cv_gpu *gpu, const char *root, cv_text *tried) {
    cv_compiler *compiler = &gpu->compiler;
    if (!cv_compiler_from_program(compiler, root, "bin/mcc", tried))
        return false;
    snprintf(compiler->target, sizeof compiler->target, "--cuda-gpu-arch=mp_%d",
             gpu->info.architecture);
    cv_compiler_add_option(compiler, "--cuda-device-only");
    cv_compiler_add_option(compiler, compiler->target);
    cv_compiler_add_option(compiler, "-O2");
    cv_compiler_add_option(compiler, "-std=c++17");
    cv_compiler_add_option(compiler, "-fno-strict-aliasing");
    return true;
}

static cv_status prepare(cv_gpu *gpu) {
    if (gpu->info.architecture < OLDEST_ARCHITECTURE)
        return cv_fail(CONVOLT_DEVICE_ERROR,
                       "this card is mp_%d, and the oldest supported is mp_%d",
                       gpu->info.architecture, OLDEST_ARCHITECTURE);
    gpu->info.tier = "portable";

    const char *roots[MAX_ROOTS];
    cv_text tried = {0};
    bool found = false;
    for (int i = 0, count = list_roots(roots); i < count && !found; i++)
        found = use_mtrtc(gpu, roots[i], &tried) || use_mcc(gpu, roots[i], &tried);
    if (!found)
        cv_set_message("no MUSA compiler was found (set MUSA_PATH to the SDK): looked for %s",
                       cv_text_string(&tried));
    cv_text_free(&tried);
    return found ? CONVOLT_OK : CONVOLT_DEVICE_ERROR;
}

const cv_vendor cv_musa_vendor = {
    .name = "MUSA",
    .prefix = "mu",
    .prelude = "intrinsics/musa.cuh",
    .may_lack_suffixes = true,
    .needs_self_test = true,
    .find_driver = find_driver,
    .prepare = prepare,
};
