/* Reads a model, then plans and runs it on the CPU and on the reference. */
#include <stdlib.h>

#include "allocator.h"
#include "call.h"

/* A valid model may ask for hours of work. These keep each input to a moment. */
enum { MEMORY_BUDGET = 6 << 20, WORK_BUDGET = 2000000 };

static void add_work(const convolt_layer *layer, void *work) {
    *(double *)work += layer->arithmetic + layer->bytes;
}

static bool has_cause(convolt_status status) {
    if (status != CONVOLT_OK && !convolt_error_message()[0])
        abort();
    return status != CONVOLT_OK;
}

static void run_on(const convolt_model *model, const char *device, uint32_t variant) {
    convolt_session *session = NULL;
    convolt_options options = {.device = device, .threads = 1};
    if (has_cause(convolt_session_create(model, &options, &session)))
        return;
    call made;
    double work = 0;
    if (!has_cause(call_create(convolt_model_describe(model), variant % 7, variant % 256, &made)) &&
        !has_cause(convolt_session_profile(session, made.inputs, made.input_count, false, add_work,
                                           &work, NULL)) &&
        work <= WORK_BUDGET)
        has_cause(call_run(session, &made));
    bool apart;
    if (work <= WORK_BUDGET)
        has_cause(convolt_session_keeps_rows(session, made.inputs, made.input_count, NULL, &apart));
    call_free(&made);
    convolt_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    uint32_t variant = 0;
    for (size_t i = 0; i < size; i++)
        variant = variant * 31 + bytes[i];
    allocator.byte_limit = allocator.live_bytes + MEMORY_BUDGET;
    /* One input in eight also meets a refusal, somewhere along its way. */
    allocator.failing_call = variant % 8 ? 0 : allocator.calls + 1 + variant / 8 % 150;
    convolt_model *model = NULL;
    if (!has_cause(convolt_model_from_bytes(bytes, size, &model))) {
        run_on(model, "cpu", variant);
        run_on(model, "reference", variant);
        convolt_model_free(model);
    }
    allocator.byte_limit = 0;
    allocator.failing_call = 0;
    return 0;
}
