/* Lists the devices, and chooses a back end by the name of one. */
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, MAX_ORDINAL_DIGITS = 4 };

/* In the order that "auto" tries them. It never takes the reference. */
static const cv_backend_kind *const kinds[] = {
    &cv_cuda_backend,
    &cv_musa_backend,
    &cv_cpu_backend,
    &cv_reference_backend,
};

size_t convolt_list_devices(convolt_device_info *devices, size_t capacity) {
    size_t count = 0;
    for (int i = 0; i < CV_COUNT(kinds); i++) {
        bool room = devices && count < capacity;
        count += kinds[i]->list(room ? devices + count : NULL, room ? capacity - count : 0);
    }
    return count;
}

/* The message gives each kind's reason, since any of them may be the one that the user meant. */
static cv_status create_first_that_works(const convolt_options *options, cv_backend **backend) {
    cv_text reasons = {0};
    cv_status status = CONVOLT_DEVICE_ERROR;
    for (int i = 0; i < CV_COUNT(kinds) && status != CONVOLT_OK; i++) {
        if (kinds[i] == &cv_reference_backend)
            continue;
        status = kinds[i]->create(0, options, true, backend);
        if (status != CONVOLT_OK)
            cv_text_add(&reasons, "%s%s: %s", i ? "; " : "", kinds[i]->name,
                        convolt_error_message());
    }
    if (status != CONVOLT_OK && reasons.status == CONVOLT_OK)
        cv_set_message("no device can be used (%s)", cv_text_string(&reasons));
    cv_text_free(&reasons);
    return status;
}

static bool names_kind(const char *device, const cv_backend_kind *kind, int *ordinal) {
    size_t length = strlen(kind->name);
    if (strncmp(device, kind->name, length) != 0)
        return false;
    *ordinal = 0;
    if (device[length] != ':' || !kind->numbered)
        return device[length] == '\0';
    const char *number = device + length + 1;
    size_t digits = strspn(number, "0123456789");
    *ordinal = (int)strtol(number, NULL, 10);
    return digits > 0 && digits <= MAX_ORDINAL_DIGITS && number[digits] == '\0';
}

cv_status cv_backend_create(const convolt_options *options, cv_backend **backend) {
    static const convolt_options defaults = {0};
    if (!options)
        options = &defaults;
    if ((unsigned)options->precision > CONVOLT_BF16)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown precision %d", (int)options->precision);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d",
                       MAX_THREADS, options->threads);
    if (!options->device || strcmp(options->device, "auto") == 0)
        return create_first_that_works(options, backend);
    for (int i = 0; i < CV_COUNT(kinds); i++) {
        int ordinal = 0;
        if (names_kind(options->device, kinds[i], &ordinal))
            return cv_add_context(kinds[i]->create(ordinal, options, false, backend), "device %s",
                                  options->device);
    }
    return cv_fail(CONVOLT_INVALID_ARGUMENT,
                   "unknown device '%s': use auto, cpu, cuda[:N], musa[:N] or reference",
                   options->device);
}
