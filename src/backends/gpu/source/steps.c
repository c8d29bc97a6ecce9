/* Prints a prologue or an epilogue. */
#include <stdio.h>

#include "backends/gpu/source/access.h"
#include "backends/gpu/source/quantized_steps.h"
#include "base/numbers.h"
#include "passes/passes.h"

enum { BIAS = CV_MAX_STEPS, MAX_OPERANDS };

typedef struct {
    const cv_value *value; /* NULL if the step of this number loads nothing */
    bool is_variable;      /* anything but a constant vector along the channels */
} operand;

bool cv_varies_by_row(const cv_space *space, const cv_value *value) {
    cv_layout layout;
    cv_space_layout(space, value, &layout);
    for (int axis = 0; axis < space->shape.rank; axis++)
        if (axis != space->axis && space->shape.dims[axis] > 1 && layout.strides[axis] != 0)
            return true;
    return false;
}

static cv_value along_channels(const cv_space *space, const cv_value *vector) {
    cv_value spread = *vector;
    spread.shape.rank = space->logical.rank;
    for (int axis = 0; axis < spread.shape.rank; axis++) {
        spread.shape.dims[axis] = axis == space->axis ? cv_shape_count(&vector->shape) : 1;
        spread.layout.strides[axis] = vector->layout.strides[0];
    }
    return spread;
}

/* These have forms that are quicker, and still finer than the half that will hold the result. */
static bool has_rough_form(cv_function function) {
    return function == CV_FN_SILU || function == CV_FN_GELU || function == CV_FN_GELU_TANH ||
           function == CV_FN_EXP || function == CV_FN_TANH || function == CV_FN_DIV;
}

static bool takes_parameters(cv_function function) {
    return function == CV_FN_CLAMP || function == CV_FN_LEAKY_RELU || function == CV_FN_ELU ||
           function == CV_FN_HARD_SIGMOID;
}

static void print_call(cv_kernel *kernel, const cv_step *step, bool rough) {
    bool is_single = step->type == CV_FLOAT32 || step->type == CV_FLOAT16;
    if (step->function == CV_FN_CAST)
        cv_kernel_print(kernel, "cast_to_%s(", cv_type_name(step->type));
    else
        cv_kernel_print(kernel, "%s_%s(",
                        rough && is_single && has_rough_form(step->function) ? "rough" : "fn",
                        cv_function_name(step->function));
    for (int arg = 0; arg < cv_function_arity(step->function); arg++)
        cv_kernel_print(kernel, "%ss%d", arg ? ", " : "", step->args[arg]);
    for (int i = 0; takes_parameters(step->function) && i < 2; i++) {
        cv_kernel_print(kernel, ", ");
        cv_print_real(kernel, i == 0 ? step->alpha : step->beta);
    }
    cv_kernel_print(kernel, ")");
}

static bool is_stored_as(const cv_value *result, cv_type storage) {
    return result->storage == storage && result->layout.buffer->storage == storage;
}

bool cv_may_be_rough(const cv_value *result) {
    return is_stored_as(result, CV_FLOAT16) || is_stored_as(result, CV_FLOAT8);
}

static void print_step(cv_kernel *kernel, const cv_node *node, const cv_expression *expression,
                       int index, bool rough) {
    const cv_step *step = &expression->steps[index];
    cv_kernel_print(kernel, "    [[maybe_unused]] %s s%d = ", cv_computed_type(step->type), index);
    switch (step->function) {
    case CV_FN_INPUT: cv_kernel_print(kernel, "x%d[lane]", index); break;
    case CV_FN_SUBJECT: cv_kernel_print(kernel, "subject"); break;
    case CV_FN_CONSTANT: cv_print_real(kernel, step->alpha); break;
    default: print_call(kernel, step, rough);
    }
    cv_kernel_print(kernel, ";\n");
    bool loads = step->function == CV_FN_INPUT ||
                 (step->function == CV_FN_SUBJECT && expression == &node->prologue);
    if (loads && cv_is_read_through_norm(node->inputs[step->input]))
        cv_kernel_print(kernel, "    s%d = (s%d - mean) * scale;\n", index, index);
}

/* A result that is stored as float8 ends in a division by its scale, and a rounding that the store
 * does anyway. Returns the scale's step if it can be an argument, or else NULL. */
static const cv_step *final_float8_scale(const cv_fused_steps *steps) {
    int count = steps->expression->count;
    const cv_step *last = count >= 4 ? &steps->expression->steps[count - 1] : NULL;
    return last && is_stored_as(steps->result, CV_FLOAT8) && last->function == CV_FN_ROUND_FLOAT8 &&
                   last->args[0] == count - 2 && last[-1].function == CV_FN_DIV &&
                   last[-1].args[1] == count - 3 && last[-2].function == CV_FN_CONSTANT
               ? last - 2
               : NULL;
}

/* A result that is rounded to 8 bits is left as a float, since vectors convert several at once. */
static void print_lane(cv_kernel *kernel, const cv_node *node, const cv_fused_steps *steps) {
    const cv_expression *expression = steps->expression;
    const cv_step *scale = final_float8_scale(steps);
    int count = scale ? (int)(scale - expression->steps) : expression->count;
    cv_kernel_print(kernel,
                    "template <class Subject>\n"
                    "DEVICE auto at(const Arguments &args, Subject subject, int lane) const {\n");
    if (steps->bias)
        cv_kernel_print(kernel, "    subject += x%d[lane];\n", BIAS);
    bool rough = cv_expression_has(expression, CV_FN_QUANTIZE)
                     ? node->types.quantizes_roughly && expression == &node->epilogue
                     : cv_may_be_rough(steps->result);
    bool is_exact = true;
    for (int i = 0; i < count; i++) {
        if (cv_is_quantized_step(&expression->steps[i]))
            cv_print_quantized_step(kernel, expression, i, is_exact);
        else
            print_step(kernel, node, expression, i, rough);
        is_exact &= !rough || !has_rough_form(expression->steps[i].function);
    }
    if (scale) {
        cv_kernel_print(kernel, "    return s%d * ", scale[1].args[0]);
        cv_print_float_argument(kernel, 1 / (float)scale->alpha);
    } else if (count > 0) {
        bool rounds = expression->steps[count - 1].function == CV_FN_QUANTIZE;
        cv_kernel_print(kernel, "    return %c%d", rounds ? 'q' : 's', count - 1);
    } else {
        cv_kernel_print(kernel, "    return subject");
    }
    cv_kernel_print(kernel, ";\n}\n");
}

static void print_prefetch(cv_kernel *kernel, const operand *operands) {
    if (!cv_gpu_has(kernel->generator->traits.gpu, CV_WARP_MMA))
        return;
    cv_kernel_print(kernel, "template <int Count>\nstatic DEVICE void prefetch(const Arguments "
                            "&args, Index row, Index channel) {\n");
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const cv_value *value = operands[i].value;
        if (!operands[i].is_variable)
            continue;
        cv_kernel_print(kernel, "    prefetch_operand<Operand%d, Count>(args, row, channel);\n", i);
        if (value->layout.buffer->remainders_at &&
            (!value->through || cv_is_read_through_norm(value)))
            cv_kernel_print(
                kernel, "    prefetch_operand<Operand%dRemainders, Count>(args, row, channel);\n",
                i);
    }
    cv_kernel_print(kernel, "}\n");
}

/* A kernel may start its integer sums from these, and they are then not added again. */
static void print_take_offset(cv_kernel *kernel, const cv_expression *expression,
                              const operand *operands) {
    const cv_step *steps = expression->steps;
    bool adds = expression->count > 2 && steps[0].function == CV_FN_SUBJECT &&
                steps[0].type == CV_INT32 && operands[1].value && !operands[1].is_variable &&
                steps[2].function == CV_FN_ADD && steps[2].args[0] == 0 && steps[2].args[1] == 1;
    /* No later step may want the sum without its offset, or the offset by itself. */
    for (int i = 3; i < expression->count; i++)
        for (int arg = 0; arg < cv_function_arity(steps[i].function); arg++)
            adds &= steps[i].args[arg] > 1;
    cv_kernel_print(kernel, "DEVICE int take_offset(int lane) { %s }\n",
                    adds ? "int offset = x1[lane]; x1.parts[lane] = 0; return offset;"
                         : "return 0;");
}

/* One of the two structs that the operands are divided between. */
static void print_operands(cv_kernel *kernel, const char *name, const cv_space *space,
                           const cv_node *node, const cv_expression *expression,
                           const operand *operands, bool by_row) {
    cv_kernel_print(kernel, "struct %s%s%s {\n", name, by_row ? "Rows" : "Channels",
                    by_row && cv_norm_read_through(node) ? " : RowMoments" : "");
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!operands[i].value || operands[i].is_variable != by_row)
            continue;
        char operand_name[24];
        snprintf(operand_name, sizeof operand_name, "Operand%d", i);
        cv_define_tensor(kernel, operand_name, space, operands[i].value);
        cv_kernel_print(kernel, "Operand%d::Loaded x%d;\n", i, i);
    }
    cv_kernel_print(kernel, by_row ? "DEVICE void fetch(const Arguments &args, Index row, "
                                   : "DEVICE void fetch_constants(const Arguments &args, ");
    cv_kernel_print(kernel, "Index channel) {\n");
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (operands[i].value && operands[i].is_variable == by_row)
            cv_kernel_print(kernel, "    x%d = Operand%d::load(args, %s, channel);\n", i, i,
                            by_row ? "row" : "0");
    cv_kernel_print(kernel, "}\n");
    if (by_row)
        print_prefetch(kernel, operands);
    else
        print_take_offset(kernel, expression, operands);
    cv_kernel_print(kernel, "};\n");
}

void cv_define_steps(cv_kernel *kernel, const char *name, const cv_space *space,
                     const cv_node *node, const cv_fused_steps *steps) {
    operand operands[MAX_OPERANDS] = {0};
    cv_value bias;
    if (steps->bias) {
        bias = along_channels(space, steps->bias);
        operands[BIAS].value = &bias;
    }
    for (int i = 0; i < steps->expression->count; i++)
        if (steps->expression->steps[i].function == CV_FN_INPUT)
            operands[i].value = node->inputs[steps->expression->steps[i].input];

    for (int i = 0; i < MAX_OPERANDS; i++)
        operands[i].is_variable = operands[i].value && (!operands[i].value->constant ||
                                                        cv_varies_by_row(space, operands[i].value));
    print_operands(kernel, name, space, node, steps->expression, operands, false);
    print_operands(kernel, name, space, node, steps->expression, operands, true);
    const cv_buffer *result = steps->result->layout.buffer;
    cv_kernel_print(kernel,
                    "struct %s : %sChannels, %sRows {\ntypedef %sChannels Constants;\n"
                    "typedef %sRows Operands;\n",
                    name, name, name, name, name);
    if (result->remainders_at)
        cv_kernel_print(kernel, "typedef RefinedHalves<%d> Results;\n", space->width);
    else
        cv_kernel_print(kernel, "typedef Vector<%s, %d> Results;\n",
                        cv_stored_type(result->storage), space->width);
    print_lane(kernel, node, steps);
    cv_kernel_print(kernel, "STEPS_ON_VECTORS(%d)\n};\n", space->width);
}

void cv_define_steps_of_input(cv_kernel *kernel, const char *name, const cv_space *space,
                              const cv_node *node) {
    cv_step steps[CV_MAX_STEPS];
    for (int i = 0; i < node->epilogue.count; i++) {
        steps[i] = node->epilogue.steps[i];
        if (steps[i].function == CV_FN_INPUT && steps[i].input == 0)
            steps[i].function = CV_FN_SUBJECT;
    }
    cv_define_steps(
        kernel, name, space, node,
        &(cv_fused_steps){&(cv_expression){node->epilogue.count, steps}, NULL, node->outputs[0]});
}

void cv_define_epilogue(cv_kernel *kernel, const char *name, const cv_space *space,
                        const cv_node *node, const cv_value *bias) {
    cv_define_steps(kernel, name, space, node,
                    &(cv_fused_steps){&node->epilogue, bias, node->outputs[0]});
}

void cv_define_finish(cv_kernel *kernel, const cv_space *space, const cv_node *node,
                      const cv_value *bias) {
    const cv_value *result = node->outputs[0];
    cv_define_epilogue(kernel, "Epilogue", space, node, bias);
    cv_define_tensor(kernel, "Output", space, result);
    cv_kernel_print(kernel,
                    "typedef %s Result;\n"
                    "DEVICE void finish(const Arguments &args, Index row, Index channel, "
                    "Result (&values)[%d]) {\n"
                    "    Epilogue epilogue;\n    epilogue.fetch_constants(args, channel);\n"
                    "    epilogue.fetch(args, row, channel);\n"
                    "    Output::store(args, row, channel, epilogue.results(args, values));\n}\n",
                    cv_computed_type(cv_subject_type(node)), space->width);
}
