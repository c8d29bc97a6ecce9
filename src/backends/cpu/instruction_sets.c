#include <string.h>

#include "backends/cpu/cpu.h"
#include "base/settings.h"
#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { MAX_SETS = 6 };

#if defined(__x86_64__)
static bool has_avx_vnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}

static int list_extensions(cv_instruction_set *sets) {
    int count = 0;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return count;
    sets[count++] = (cv_instruction_set){"avx2", .kernels = &cv_kernels_avx2};
    if (has_avx_vnni())
        sets[count++] = (cv_instruction_set){"avx2_vnni", &cv_kernels_avx2, .has_dot = true};
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return count;
    cv_instruction_set set = {"avx512", &cv_kernels_avx512,
                              .has_bf16 = __builtin_cpu_supports("avx512bf16")};
    /* Intel's cores multiply no more bf16 than float32 in a cycle, except on their tiles. */
    set.bf16_is_quick = set.has_bf16 && !__builtin_cpu_is("intel");
    sets[count++] = set;
    if (!__builtin_cpu_supports("avx512vnni"))
        return count;
    set.name = "avx512_vnni";
    set.has_dot = true;
    sets[count++] = set;
    set.name = "amx";
    set.amx = set.has_bf16 ? cv_find_amx() : NULL;
    sets[count] = set;
    return count + (set.amx != NULL);
}
#elif defined(__aarch64__)
static int list_extensions(cv_instruction_set *sets) {
    sets[0] = (cv_instruction_set){"neon", .kernels = &cv_kernels_neon};
    sets[1] = (cv_instruction_set){"neon_dot", &cv_kernels_neon, .has_dot = true};
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 2 : 1;
}
#else
static int list_extensions(cv_instruction_set *sets) {
    (void)sets;
    return 0;
}
#endif

cv_status cv_choose_instruction_set(cv_instruction_set *chosen) {
    /* From the least to the most capable. */
    cv_instruction_set sets[MAX_SETS] = {{"portable", .kernels = &cv_kernels_portable}};
    int count = 1 + list_extensions(sets + 1);
    const char *wanted = cv_setting("CONVOLT_CPU_ISA");
    for (int i = count - 1; i >= 0; i--) {
        *chosen = sets[i];
        if (!wanted || strcmp(chosen->name, wanted) == 0)
            return CONVOLT_OK;
    }
    cv_text names = {0};
    for (int i = 0; i < count; i++)
        cv_text_add(&names, "%s%s", i ? ", " : "", sets[i].name);
    cv_status status =
        cv_fail(CONVOLT_DEVICE_ERROR, "CONVOLT_CPU_ISA is '%s', but this CPU runs only %s", wanted,
                cv_text_string(&names));
    cv_text_free(&names);
    return status;
}
