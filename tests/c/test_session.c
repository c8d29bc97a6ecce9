/* What the C API promises about callers' buffers and mistakes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "convolt.h"

/* An ONNX model that takes x, float32 [n, 2], and gives y = Relu(x) and z = Neg(x). */
static const char model_bytes[] =
    "\x08\x08\x42\x02\x10\x0d\x3a\x47"
    "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
    "\x0a\x0b\x0a\x01x\x12\x01z\x22\x03Neg"
    "\x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x02"
    "\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01"
    "\x62\x09\x0a\x01z\x12\x04\x0a\x02\x08\x01";

static float elements[] = {1, -2, -3, 4};
static const convolt_tensor input = {.rank = 2, .dims = {2, 2}, .data = elements};

#define assert_refused(call, cause)                                                                \
    do {                                                                                           \
        assert_int_equal(call, CONVOLT_INVALID_ARGUMENT);                                          \
        assert_non_null(strstr(convolt_error_message(), cause));                                   \
    } while (0)

/* The model is freed first: every test also shows that a session outlives it. */
static convolt_status open_on(const char *device, convolt_session **session) {
    convolt_model *model = NULL;
    assert_int_equal(convolt_model_from_bytes(model_bytes, sizeof model_bytes - 1, &model), 0);
    convolt_status status =
        convolt_session_create(model, &(convolt_options){.device = device}, session);
    convolt_model_free(model);
    return status;
}

static int set_up(void **state) {
    return open_on("cpu", (convolt_session **)state);
}

static int tear_down(void **state) {
    convolt_session_free(*state);
    return 0;
}

static void outputs_are_written_or_allocated(void **state) {
    float y[5] = {9, 9, 9, 9, 9};
    convolt_tensor outputs[2] = {{.data = y, .capacity = sizeof y}};
    assert_int_equal(convolt_session_run(*state, &input, 1, outputs, 2, NULL), CONVOLT_OK);
    assert_memory_equal(y, ((float[]){1, 0, 0, 4, 9}), sizeof y);
    assert_memory_equal(outputs[1].data, ((float[]){-1, 2, 3, -4}), sizeof elements);
    assert_true(outputs[0].rank == 2 && outputs[0].dims[0] == 2 && outputs[0].dims[1] == 2);
    assert_string_equal(convolt_session_model(*state)->outputs[1].name, "z");
    convolt_tensor_free(NULL, &outputs[1], NULL);
}

static void a_failed_run_leaves_nothing_to_free(void **state) {
    float z[3];
    convolt_tensor outputs[2] = {{0}, {.data = z, .capacity = sizeof z}};
    assert_refused(convolt_session_run(*state, &input, 1, outputs, 2, NULL),
                   "output 'z': it needs 16 bytes");
    assert_null(outputs[0].data);
    assert_ptr_equal(outputs[1].data, z);
}

static void a_copy_stays_within_its_target(void **state) {
    float y[4] = {0};
    convolt_tensor target = {.data = y, .capacity = sizeof y - 1};
    assert_refused(convolt_tensor_copy(*state, &target, &input, NULL), "target: it needs 16 bytes");
    target.capacity = 0;
    assert_int_equal(convolt_tensor_copy(*state, &target, &input, NULL), CONVOLT_OK);
    assert_memory_equal(y, elements, sizeof y);
}

static void wrong_inputs_are_named(void **state) {
    const struct {
        convolt_tensor input;
        const char *cause;
    } cases[] = {
        {{.rank = 2, .dims = {1, 4}, .data = elements}, "1x4, but the model takes [n]x2"},
        {{.rank = 1, .dims = {4}, .data = elements}, "input 'x': its shape is 4,"},
        {{.rank = 9, .data = elements}, "rank 9"},
        {{.rank = 2, .dims = {-1, 2}, .data = elements}, "negative"},
        {{.rank = 2, .dims = {INT64_MAX, 2}, .data = elements}, "limit"},
        {{.rank = 2, .dims = {2, 2}}, "NULL"},
        {{.rank = 2, .dims = {1, 2}, .data = (char *)elements + 1}, "aligned"},
        {{CONVOLT_INT32, .rank = 2, .dims = {2, 2}, .data = elements}, "int32"},
        {{99, .rank = 2, .dims = {2, 2}, .data = elements}, "unknown type"},
        {{.memory = CONVOLT_DEVICE, .rank = 2, .dims = {2, 2}, .data = elements}, "GPU"},
    };
    convolt_tensor outputs[2] = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(convolt_session_run(*state, &cases[i].input, 1, outputs, 2, NULL),
                       cases[i].cause);
    assert_refused(convolt_session_run(*state, &input, 0, outputs, 2, NULL), "1 input,");
    assert_refused(convolt_session_run(*state, &input, 1, outputs, 1, NULL), "2 outputs");
}

static void add_elements(const convolt_layer *layer, void *count) {
    *(int64_t *)count += layer->dims[0] * layer->dims[1];
}

static void an_untimed_profile_needs_only_shapes(void **state) {
    convolt_tensor shape = {.rank = 2, .dims = {5, 2}};
    int64_t count = 0;
    assert_int_equal(convolt_session_profile(*state, &shape, 1, false, add_elements, &count, NULL),
                     CONVOLT_OK);
    assert_int_equal(count, 20);
    assert_refused(convolt_session_profile(*state, &shape, 1, true, NULL, NULL, NULL), "NULL");
}

static void unknown_devices_are_refused(void **state) {
    (void)state;
    const char *names[] = {"", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        convolt_session *session = NULL;
        assert_refused(open_on(names[i], &session), "unknown device");
        assert_null(session);
    }
}

static void events_need_a_gpu(void **state) {
    convolt_event *event = NULL;
    assert_refused(convolt_event_record(*state, NULL, &event), "GPU");
}

static void only_regular_files_are_read(void **state) {
    (void)state;
    convolt_model *model = NULL;
    assert_int_equal(convolt_model_open(".", &model), CONVOLT_IO_ERROR);
    assert_int_equal(convolt_model_open("no such model", &model), CONVOLT_IO_ERROR);
    assert_non_null(strstr(convolt_error_message(), "no such model"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_are_written_or_allocated),
        cmocka_unit_test(a_failed_run_leaves_nothing_to_free),
        cmocka_unit_test(a_copy_stays_within_its_target),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(an_untimed_profile_needs_only_shapes),
        cmocka_unit_test(unknown_devices_are_refused),
        cmocka_unit_test(events_need_a_gpu),
        cmocka_unit_test(only_regular_files_are_read),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
