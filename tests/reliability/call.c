#include "call.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/array.h"

/* Small numbers, so that integers often make sense as sizes or indices. Seeds from 128 up mix in
 * extremes. */
static void fill(const convolt_tensor *input, uint32_t seed) {
    static const double extremes[] = {NAN, INFINITY, -INFINITY, 0x1p31, -0x1p31, 0x1p62, 1e30, -1};
    cv_tensor view = cv_array_view(input);
    uint32_t state = seed;
    for (int64_t i = cv_shape_count(&view.shape) - 1; i >= 0; i--) {
        state = state * 1664525U + 1013904223U;
        double value = (double)(state >> 8) * 0x1p-22;
        if (seed >= 128 && (state >> 20) % 4 == 0)
            value = extremes[state >> 29];
        cv_tensor_set_real(&view, i, cv_type_is_float(view.type) ? value - 1.5 : floor(value));
    }
}

convolt_status call_create(const convolt_model_info *info, int64_t size, uint32_t seed,
                           call *made) {
    *made = (call){0};
    if (info->input_count > MAX_PORTS || info->output_count > MAX_PORTS)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model has too many ports for this test");
    made->input_count = info->input_count;
    made->output_count = info->output_count;
    for (size_t i = 0; i < info->input_count; i++) {
        const convolt_port *port = &info->inputs[i];
        convolt_tensor *input = &made->inputs[i];
        *input = (convolt_tensor){.type = port->type, .rank = port->rank < 0 ? 4 : port->rank};
        for (int axis = 0; axis < input->rank; axis++)
            input->dims[axis] = port->rank < 0 || port->dims[axis] < 0 ? size : port->dims[axis];
        CV_TRY(convolt_tensor_allocate(NULL, input, NULL));
        fill(input, seed + (uint32_t)i);
    }
    return CONVOLT_OK;
}

convolt_status call_run(convolt_session *session, call *made) {
    return convolt_session_run(session, made->inputs, made->input_count, made->outputs,
                               made->output_count, NULL);
}

uint64_t call_digest(const call *made) {
    uint64_t hash = CV_HASH_SEED;
    for (const convolt_tensor *out = made->outputs; out < made->outputs + made->output_count;
         out++) {
        hash = cv_hash(hash, out->dims, (size_t)out->rank * sizeof(int64_t));
        hash = cv_hash(hash, out->data, cv_array_bytes(out));
    }
    return hash;
}

void call_free(call *made) {
    for (size_t i = 0; i < MAX_PORTS; i++) {
        convolt_tensor_free(NULL, &made->inputs[i], NULL);
        convolt_tensor_free(NULL, &made->outputs[i], NULL);
    }
}
