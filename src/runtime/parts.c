#include "runtime/parts.h"

#include "base/numbers.h"
#include "runtime/array.h"
#include "runtime/rows.h"

/* Smaller parts lose more in their kernels than they gain. */
enum { LEAST_PART_BYTES = 8 << 20, MOST_PARTS = 8, LEAST_PART_ROWS = 2 };

int64_t cv_part_rows(const cv_program *program, const convolt_tensor *inputs) {
    if (!program->device->backend->device_memory || !program->whole)
        return 0;
    int64_t bytes = 0;
    for (int i = 0; i < program->graph->input_count; i++) {
        if (inputs[i].memory != CONVOLT_HOST || inputs[i].rank < 1 ||
            inputs[i].dims[0] != inputs->dims[0] || cv_segment_reads(program->whole, i))
            return 0;
        bytes += (int64_t)cv_array_bytes(&inputs[i]);
    }
    int64_t parts = cv_min(bytes / LEAST_PART_BYTES, MOST_PARTS);
    parts = parts > 1 ? cv_min(parts, inputs->dims[0] / LEAST_PART_ROWS) : 0;
    return parts > 1 ? cv_ceil_div(inputs->dims[0], parts) : 0;
}

static cv_status prove_and_run(const cv_program *program, const cv_call *whole,
                               const convolt_tensor *part, bool *ran) {
    CV_TRY(cv_program_keeps_rows(program, whole->inputs, ran));
    if (*ran)
        CV_TRY(cv_program_keeps_rows(program, part, ran));
    cv_call call = *whole;
    call.inputs = part;
    call.rows = whole->inputs->dims[0];
    return *ran ? cv_program_run(program, &call) : CONVOLT_OK;
}

cv_status cv_run_in_parts(const cv_program *program, const cv_call *call, bool *ran) {
    int64_t rows = call->stream ? 0 : cv_part_rows(program, call->inputs);
    for (int i = 0; rows && i < program->graph->output_count; i++)
        if (call->outputs[i].memory != CONVOLT_HOST)
            return CONVOLT_OK;
    if (!rows)
        return CONVOLT_OK;
    convolt_tensor *part = cv_alloc((size_t)program->graph->input_count, sizeof *part);
    CV_TRY_ALLOC(part);
    for (int i = 0; i < program->graph->input_count; i++) {
        part[i] = call->inputs[i];
        part[i].dims[0] = rows;
    }
    cv_status status = prove_and_run(program, call, part, ran);
    cv_free(part);
    return status;
}
