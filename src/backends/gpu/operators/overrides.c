#include "backends/gpu/operators/overrides.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { FEWEST_STREAMED_BYTES = 2 << 20 };

bool cv_override(const char *name, int *values, int count) {
    const char *at = getenv("CONVOLT_GPU_TUNING");
    size_t length = strlen(name);
    while (at && (strncmp(at, name, length) != 0 || at[length] != '=')) {
        at = strchr(at, ' ');
        at = at ? at + 1 : NULL;
    }
    if (!at)
        return false;
    at += length;
    for (int i = 0; i < count && (*at == '=' || *at == ','); i++) {
        char *end = NULL;
        values[i] = (int)strtol(at + 1, &end, 10);
        at = end;
    }
    return true;
}

int cv_streamed_bytes(const cv_gpu_info *gpu) {
    int bytes = (int)cv_max((int64_t)gpu->l2_bytes / 8, FEWEST_STREAMED_BYTES);
    cv_override("streamed_bytes", &bytes, 1);
    return bytes;
}
