#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"

enum { MAX_SETS = 3 };

/* From the least to the most capable. */
static int list_usable(const cv_kernels **sets) {
    int count = 0;
    sets[count++] = &cv_kernels_portable;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = &cv_kernels_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &cv_kernels_avx512;
#elif defined(__aarch64__)
    sets[count++] = &cv_kernels_neon;
#endif
    return count;
}

static bool cpu_has_bf16(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

cv_status cv_choose_kernels(const cv_kernels **kernels, bool *has_bf16) {
    const cv_kernels *sets[MAX_SETS];
    int count = list_usable(sets), chosen = count - 1;
    const char *wanted = getenv("CONVOLT_CPU_ISA");
    while (wanted && *wanted && chosen >= 0 && strcmp(sets[chosen]->name, wanted) != 0)
        chosen--;
    if (chosen < 0)
        return cv_fail(CONVOLT_DEVICE_ERROR,
                       "CONVOLT_CPU_ISA is '%s', but this CPU runs only portable%s%s%s%s", wanted,
                       count > 1 ? ", " : "", count > 1 ? sets[1]->name : "", count > 2 ? ", " : "",
                       count > 2 ? sets[2]->name : "");
    *kernels = sets[chosen];
    *has_bf16 = (*kernels)->multiply_pairs && cpu_has_bf16();
    return CONVOLT_OK;
}
