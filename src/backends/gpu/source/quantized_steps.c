/* Scales, zero points and tables are arguments, so layers of one shape share a kernel. Only what
 * they make needless is left out of its source. */
#include "backends/gpu/source/quantized_steps.h"

#include "ops/quantized.h"

bool cv_is_quantized_step(const cv_step *step) {
    return step->function == CV_FN_FACTOR || step->function == CV_FN_QUANTIZE ||
           step->function == CV_FN_DEQUANTIZE || step->function == CV_FN_LOOK_UP;
}

/* Prints `before`, the number and `after`. */
static void print_with(cv_kernel *kernel, const char *before, double number, const char *after) {
    cv_kernel_print(kernel, "%s", before);
    cv_print_float_argument(kernel, (float)number);
    cv_kernel_print(kernel, "%s", after);
}

static void print_bounds(cv_kernel *kernel, const cv_step *step, bool low, bool high) {
    if (low)
        print_with(kernel, "x = fmaxf(x, ", step->low - step->beta, "); ");
    if (high)
        print_with(kernel, "x = fminf(x, ", step->high - step->beta, "); ");
}

/* Leaves in u`index` the steps from the zero point, before any bounds and rounding. */
static void print_quantize(cv_kernel *kernel, const cv_step *step, int index, bool is_exact) {
    cv_kernel_print(kernel, "    float u%d = ", index);
    if (step->alpha == 1) {
        cv_kernel_print(kernel, "s%d;\n", step->args[0]);
    } else if (!is_exact) {
        cv_kernel_print(kernel, "s%d", step->args[0]);
        print_with(kernel, " * ", 1 / step->alpha, ";\n");
    } else {
        cv_kernel_print(kernel, "divide_by_scale(s%d", step->args[0]);
        print_with(kernel, ", ", step->alpha, ", ");
        print_with(kernel, "", 1.0F / (float)step->alpha, ");\n");
    }
    cv_kernel_print(kernel, "    float q%d; { float x = u%d; ", index, index);
    print_bounds(kernel, step, step->low > 0, step->high < UINT8_MAX);
    /* Added before rounding, the zero point would move ties. */
    if (step->beta != 0)
        print_with(kernel, is_exact ? "x = round_and_add(x, " : "x += (", step->beta, "); ");
    cv_kernel_print(kernel,
                    "q%d = x; }\n    [[maybe_unused]] unsigned char s%d = round_to_byte(q%d);\n",
                    index, index, index);
}

/* A byte that an earlier step rounds to never leaves the floats. */
static void print_centred(cv_kernel *kernel, const cv_expression *expression, const cv_step *step) {
    int from = step->args[0];
    const cv_step *source = &expression->steps[from];
    if (source->function == CV_FN_QUANTIZE) {
        cv_kernel_print(kernel, "float x = u%d; ", from);
        print_bounds(kernel, source, true, true);
        print_with(kernel, "x = round_and_add(x, ", source->beta - step->beta, "); ");
    } else if (source->type == CV_FLOAT32) {
        cv_kernel_print(kernel, "float x = s%d; ", from);
    } else {
        cv_kernel_print(kernel,
                        source->function == CV_FN_INPUT ? "float x = x%d.biased(lane); "
                                                        : "float x = biased_byte(s%d, 0); ",
                        from);
        print_with(kernel, "x -= ", 0x1p23 + step->beta, "; ");
    }
}

static void print_dequantize(cv_kernel *kernel, const cv_expression *expression, int index) {
    const cv_step *step = &expression->steps[index], *source = &expression->steps[step->args[0]];
    cv_kernel_print(kernel, "    float s%d; { ", index);
    if (source->function == CV_FN_INPUT && source->type == CV_UINT8 && step->beta == 0) {
        /* The bias times the scale is exact, so one multiply-add does it all. */
        cv_kernel_print(kernel, "float x = fmaf(x%d.biased(lane)", step->args[0]);
        print_with(kernel, ", ", step->alpha, ", ");
        print_with(kernel, "", -0x1p23 * step->alpha, "); ");
    } else {
        print_centred(kernel, expression, step);
        if (step->alpha != 1)
            print_with(kernel, "x *= ", step->alpha, "; ");
    }
    cv_kernel_print(kernel, "s%d = x; }\n", index);
}

/* An index that is wider than a byte goes up to `high`. */
static void print_look_up(cv_kernel *kernel, const cv_step *step, int index) {
    int count = step->high / CV_TABLE_SIZE + 1;
    cv_kernel_print(kernel, "    %s s%d = look_up(args, %d, (unsigned%s)s%d);\n",
                    cv_computed_type(step->type), index,
                    cv_kernel_add_tables(kernel, step->entries, count), count > 1 ? "" : " char",
                    step->args[0]);
}

void cv_print_quantized_step(cv_kernel *kernel, const cv_expression *expression, int index,
                             bool is_exact) {
    const cv_step *step = &expression->steps[index];
    switch (step->function) {
    case CV_FN_QUANTIZE: print_quantize(kernel, step, index, is_exact); break;
    case CV_FN_DEQUANTIZE: print_dequantize(kernel, expression, index); break;
    case CV_FN_LOOK_UP: print_look_up(kernel, step, index); break;
    default:
        cv_kernel_print(kernel, "    float s%d", index);
        print_with(kernel, " = ", step->alpha, ";\n");
    }
}
