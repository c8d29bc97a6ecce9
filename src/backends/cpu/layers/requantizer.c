#include "backends/cpu/layers/requantizer.h"

#include "ops/axes.h"

cv_status cv_create_requantizer(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                                const cv_panels *weights, cv_word word, cv_image_layer *layer) {
    const cv_kernels *kernels = plan->cpu->kernels;
    const cv_shape *x = &node->inputs[0]->shape;
    int64_t columns = cv_grid_size(grid).column,
            group_columns = weights ? weights->columns : columns;
    int64_t groups = columns / group_columns, padded = cv_round_up(group_columns, kernels->lanes);
    size_t count = (size_t)(groups * padded);
    cv_requantizer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    int32_t *starts = cv_region_alloc(&plan->region, count, sizeof *starts);
    float *factors = cv_region_alloc(&plan->region, 3 * count, sizeof *factors);
    CV_TRY_ALLOC(self && starts && factors);
    *self = (cv_requantizer){node->attrs,
                             cv_quantized_factors_of(node),
                             starts,
                             weights ? cv_column_sums(weights, groups) : NULL,
                             factors,
                             factors + count,
                             factors + 2 * count,
                             .zero = weights ? node->inputs[CV_QUANTIZED_X_ZERO] : NULL};
    self->is_bounded = cv_bounds_bytes(self->factors);
    int64_t zero = self->attrs->input.zero - (word == CV_BYTE_WORD ? kernels->dot_zero : 0);
    for (int64_t i = 0; i < columns; i++) {
        size_t place = (size_t)(i / group_columns * padded + i % group_columns);
        cv_quantized_column column = cv_quantized_column_of(node, i);
        int64_t weight_sum = weights ? self->weight_sums[place] : cv_shape_span(x, 2, x->rank);
        starts[place] = (int32_t)(column.offset - zero * weight_sum);
        self->is_bounded &= fabsf(column.multiplier) <= 0.5F && fabsf(column.shift) < 0x1p29F;
        factors[place] = column.multiplier;
        factors[count + place] = column.shift;
        factors[2 * count + place] = column.gain;
    }
    if (cv_quantized_operand(node))
        cv_view_bind(grid, cv_quantized_operand(node), &self->operand);
    layer->requantizer = self;
    return CONVOLT_OK;
}

uint8_t cv_input_zero(const cv_requantizer *self, const cv_frame *frame) {
    return self->zero ? *(const uint8_t *)cv_value_address(self->zero, frame)
                      : (uint8_t)self->attrs->input.zero;
}

const int32_t *cv_starting_sums(const cv_requantizer *self, const cv_frame *frame,
                                int64_t padded_column, int64_t count, int32_t *room) {
    const int32_t *starts = self->starts + padded_column;
    int64_t change = cv_input_zero(self, frame) - self->attrs->input.zero;
    for (int64_t i = 0; change && i < count; i++)
        room[i] = (int32_t)(starts[i] - change * self->weight_sums[padded_column + i]);
    return change ? room : starts;
}

static cv_integer_area result_of(const cv_image_layer *layer, const cv_image_work *work,
                                 const cv_summed *block) {
    return (cv_integer_area){cv_image_output(layer, work, block->at),
                             layer->output.row_stride * block->row_step, block->sums.rows,
                             block->sums.columns};
}

void cv_finish_sums(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work,
                    const cv_summed *block) {
    static const cv_requantization no_steps = {.inner.type = CV_FLOAT32, .output.type = CV_FLOAT32};
    const cv_requantizer *self = layer->requantizer;
    cv_requantizing job = {.steps = &no_steps,
                           .factors.first = 1,
                           .source = {block->sums.data, block->sums.pitch, 1, CV_FLOAT32},
                           .result = result_of(layer, work, block)};
    cv_area floats = {job.result.data, job.result.pitch, job.result.rows, job.result.columns};
    if (self && self->attrs->steps.output.type == CV_INT32) {
        frame->kernels->copy(&job.source, &floats);
        return;
    }
    if (self) {
        job.steps = &self->attrs->steps;
        job.factors = self->factors;
        job.is_bounded = self->is_bounded;
        job.source.storage = CV_INT32;
        job.multipliers = self->multipliers + block->padded_column;
        job.shifts = self->shifts + block->padded_column;
        job.gains = self->gains + block->padded_column;
    }
    if (self && self->operand.buffer) {
        job.operand = cv_view_block(&self->operand, frame, block->at);
        job.operand.row_stride *= block->row_step;
        job.operand_zero = job.steps->operand.zero;
    }
    if (!layer->writes_bytes)
        job.finish = cv_image_finish(layer, frame, block->at, block->row_step);
    frame->kernels->requantize(&job);
    if (!layer->writes_bytes)
        cv_formula_apply(&layer->epilogue, frame, block->at, block->row_step, NULL, &floats);
}

void cv_finish_table(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work,
                     const cv_summed *block) {
    const cv_requantization *steps = layer->requantizer ? &layer->requantizer->attrs->steps : NULL;
    if (!steps || !steps->has_table)
        return;
    cv_integer_area area = result_of(layer, work, block);
    frame->kernels->map_bytes(steps->table.entries, &(cv_block){area.data, area.pitch, 1, CV_UINT8},
                              &area);
}
