#include "quantize/samples.h"

#include <string.h>

#include "runtime/array.h"

static cv_status read_sample(cv_feeder *feeder, size_t index) {
    const convolt_samples *samples = feeder->samples;
    memset(feeder->inputs, 0, feeder->model->input_count * sizeof(convolt_tensor));
    if (!samples->read(samples->context, index, feeder->inputs))
        return cv_fail(CONVOLT_STOPPED, "sample %zu could not be read", index);
    for (size_t i = 0; i < feeder->model->input_count; i++) {
        cv_status status = cv_array_check(NULL, &feeder->inputs[i]);
        CV_TRY(cv_add_context(status ? status : cv_array_check_data(&feeder->inputs[i]),
                              "sample %zu: input '%s'", index, feeder->model->inputs[i].name));
    }
    return CONVOLT_OK;
}

cv_status cv_feeder_start(cv_feeder *feeder, const convolt_samples *samples,
                          const convolt_model_info *model, cv_region *region) {
    *feeder = (cv_feeder){samples, model, .samples_in_run = 1};
    feeder->inputs = cv_region_alloc(region, model->input_count, sizeof(convolt_tensor));
    feeder->stacks = cv_region_alloc(region, model->input_count, sizeof(convolt_tensor));
    CV_TRY_ALLOC(feeder->inputs && feeder->stacks);
    CV_TRY(read_sample(feeder, 0));
    for (size_t i = 0; i < model->input_count; i++) {
        const convolt_tensor *row = &feeder->inputs[i];
        int64_t batch = model->inputs[i].rank > 0 ? model->inputs[i].dims[0] : 0;
        if (batch <= 1 || row->rank == 0 || row->dims[0] != 1 ||
            (feeder->samples_in_run > 1 && feeder->samples_in_run != (size_t)batch))
            continue;
        if (samples->count / 2 < (size_t)batch)
            return cv_fail(CONVOLT_INVALID_ARGUMENT,
                           "the model takes batches of %lld, and quantising needs at least two; it "
                           "got %zu samples",
                           (long long)batch, samples->count);
        feeder->samples_in_run = (size_t)batch;
        feeder->stacks[i] = *row;
        feeder->stacks[i].dims[0] = batch;
        CV_TRY_ALLOC(feeder->stacks[i].data =
                         cv_region_alloc(region, (size_t)batch, cv_array_bytes(row)));
    }
    feeder->run_count = samples->count / feeder->samples_in_run;
    return CONVOLT_OK;
}

static cv_status stack_row(convolt_tensor *stack, const convolt_tensor *row, size_t position) {
    cv_tensor expected = cv_array_view(stack), given = cv_array_view(row);
    expected.shape.dims[0] = 1;
    if (given.type != expected.type || !cv_shape_equal(&given.shape, &expected.shape))
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "it is %s %s, and cannot share a batch with the first, which is %s %s",
                       cv_type_name(given.type), cv_shape_print(&given.shape).chars,
                       cv_type_name(expected.type), cv_shape_print(&expected.shape).chars);
    memcpy((char *)stack->data + position * cv_array_bytes(row), row->data, cv_array_bytes(row));
    return CONVOLT_OK;
}

cv_status cv_feeder_read(cv_feeder *feeder, size_t run) {
    for (size_t position = 0; position < feeder->samples_in_run; position++) {
        size_t index = run * feeder->samples_in_run + position;
        CV_TRY(read_sample(feeder, index));
        for (size_t i = 0; i < feeder->model->input_count; i++) {
            if (!feeder->stacks[i].data)
                continue;
            CV_TRY(cv_add_context(stack_row(&feeder->stacks[i], &feeder->inputs[i], position),
                                  "sample %zu", index));
            feeder->inputs[i] = feeder->stacks[i];
        }
    }
    return CONVOLT_OK;
}
