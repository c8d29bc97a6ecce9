/* Lists the devices, and chooses a back end by the name of one. */
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread_pool.h"

enum { MAX_THREADS = 1024, MAX_ORDINAL_DIGITS = 4 };

/* In the order that "auto" tries them. It never takes the reference. */
static const cv_backend_kind *const kinds[] = {
    &cv_cuda_backend,
    &cv_musa_backend,
    &cv_cpu_backend,
    &cv_reference_backend,
};

int convolt_cpu_count(void) {
    return cv_usable_cpus();
}

size_t convolt_list_devices(convolt_device_info *devices, size_t capacity) {
    size_t count = 0;
    for (int i = 0; i < CV_COUNT(kinds); i++) {
        bool room = devices && count < capacity;
        count += kinds[i]->list(room ? devices + count : NULL, room ? capacity - count : 0);
    }
    return count;
}

/* Adds to `causes` why each card of the kind, up to the first that works, does not. */
static bool create_on_any_card(const cv_backend_kind *kind, const convolt_options *options,
                               cv_backend **backend, cv_text *causes) {
    for (int ordinal = 0, count = kind->count(); ordinal < count; ordinal++) {
        if (kind->create(ordinal, options, backend) == CONVOLT_OK)
            return true;
        cv_text_add(causes, "%s%s:%d: %s", causes->length ? "; " : "", kind->name, ordinal,
                    convolt_error_message());
    }
    return false;
}

static cv_status create_first_that_works(const convolt_options *options, cv_backend **backend,
                                         cv_text *notice) {
    cv_text causes = {0};
    bool found = false;
    /* bf16 is for CPUs, so no card is passed over. */
    for (int i = 0; i < CV_COUNT(kinds) && !found && options->precision != CONVOLT_BF16; i++)
        found = kinds[i]->count && create_on_any_card(kinds[i], options, backend, &causes);
    cv_status status = found ? CONVOLT_OK : cv_cpu_backend.create(0, options, backend);
    if (status != CONVOLT_OK)
        cv_add_context(status, "no device can be used: %s; cpu",
                       causes.length ? causes.chars : "no GPU was chosen or found");
    else if (!found && causes.length > 0)
        cv_text_add(notice, "running on the CPU, since no GPU can be used (%s)", causes.chars);
    cv_text_free(&causes);
    return status;
}

static bool names_kind(const char *device, const cv_backend_kind *kind, int *ordinal) {
    size_t length = strlen(kind->name);
    if (strncmp(device, kind->name, length) != 0)
        return false;
    *ordinal = 0;
    if (device[length] != ':' || !kind->count)
        return device[length] == '\0';
    const char *number = device + length + 1;
    size_t digits = strspn(number, "0123456789");
    *ordinal = (int)strtol(number, NULL, 10);
    return digits > 0 && digits <= MAX_ORDINAL_DIGITS && number[digits] == '\0';
}

cv_status cv_backend_create(const convolt_options *options, cv_backend **backend, cv_text *notice) {
    static const convolt_options defaults = {0};
    if (!options)
        options = &defaults;
    if ((unsigned)options->precision > CONVOLT_BF16)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown precision %d", (int)options->precision);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d",
                       MAX_THREADS, options->threads);
    if (memcmp(options->reserved, defaults.reserved, sizeof defaults.reserved) != 0)
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "the options set something that Convolt " CONVOLT_VERSION " does not know; "
                       "start from a convolt_options of all zeros");
    if (!options->device || strcmp(options->device, "auto") == 0)
        return create_first_that_works(options, backend, notice);
    for (int i = 0; i < CV_COUNT(kinds); i++) {
        int ordinal = 0;
        if (names_kind(options->device, kinds[i], &ordinal))
            return cv_add_context(kinds[i]->create(ordinal, options, backend), "device %s",
                                  options->device);
    }
    return cv_fail(CONVOLT_INVALID_ARGUMENT,
                   "unknown device '%s': use auto, cpu, cuda[:N], musa[:N] or reference",
                   options->device);
}
