#include "options.h"

#include <ctype.h>
#include <float.h>
#include <getopt.h>
#include <math.h>
#include <unistd.h>

static const char *const precisions[] = {"fp32", "fp16", "bf16", NULL};
static const char *const decoders[] = {"auto", "cpu", "hardware", "gpu", NULL};

const char *precision_name(convolt_precision precision) {
    return precisions[precision];
}

int parse_dims(const char *text, int64_t dims[CONVOLT_MAX_RANK]) {
    for (int rank = 0; rank < CONVOLT_MAX_RANK && isdigit((unsigned char)*text);) {
        char *end;
        dims[rank++] = strtoll(text, &end, 10);
        if (!*end)
            return rank;
        if (*end != 'x')
            break;
        text = end + 1;
    }
    return -1;
}

static bool parse_choice(const char *text, const char *const *choices, int *choice) {
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcmp(text, choices[*choice]) == 0)
            return true;
    return false;
}

static bool parse_count(const char *text, int *count) {
    int64_t dims[CONVOLT_MAX_RANK];
    if (parse_dims(text, dims) != 1 || dims[0] < 1 || dims[0] > INT32_MAX)
        return false;
    *count = (int)dims[0];
    return true;
}

/* Reads a number or a fraction, such as 1/255, and moves past it. NaN if there is none. */
static double scan_real(const char **text) {
    char *end;
    double value = strtod(*text, &end);
    if (end == *text)
        return NAN;
    if (*end == '/')
        value /= strtod(end + 1, &end);
    *text = end;
    return isfinite((float)value) ? value : NAN;
}

static double parse_real(const char *text) {
    double value = scan_real(&text);
    return *text ? NAN : value;
}

/* From 0 to 1. The library would read a zero as its default. */
static bool parse_share(const char *text, float *share) {
    double value = parse_real(text);
    *share = (float)fmax(value, FLT_MIN);
    return value >= 0 && value <= 1;
}

/* One number for every channel, or three. */
static bool parse_channels(const char *text, float values[3]) {
    if (!strchr(text, ',')) {
        values[0] = values[1] = values[2] = (float)parse_real(text);
        return !isnan(values[0]);
    }
    for (int channel = 0; channel < 3; channel++) {
        values[channel] = (float)scan_real(&text);
        if (isnan(values[channel]) || *text++ != (channel < 2 ? ',' : '\0'))
            return false;
    }
    return true;
}

static bool parse_size(const char *text, convolt_preprocess *preprocess) {
    int64_t dims[CONVOLT_MAX_RANK];
    if (parse_dims(text, dims) != 2 || !dims[0] || !dims[1] || (dims[0] | dims[1]) > INT32_MAX)
        return false;
    preprocess->width = (int)dims[0];
    preprocess->height = (int)dims[1];
    return true;
}

static void use_imagenet(convolt_preprocess *preprocess) {
    preprocess->resize = CONVOLT_CROP;
    preprocess->crop_fraction = 0.875;
    memcpy(preprocess->mean, (float[]){0.485f, 0.456f, 0.406f}, sizeof preprocess->mean);
    memcpy(preprocess->std, (float[]){0.229f, 0.224f, 0.225f}, sizeof preprocess->std);
}

/* Flags apply in this order, so that later ones can refine --imagenet. */
// clang-format off
typedef enum {
    FAMILY, DRAW, MIN_SCORE, MAX_OVERLAP, MAX_DETECTIONS, CLASS_NAMES,
    OUTPUT, TOP, LABELS, BATCH, SHAPE, SECONDS, PROFILE, TRACE, TOLERANCE, PLAN,
    OUTPUT_FILE, TYPE, ERROR_BUDGET,
    DEVICE, PRECISION, THREADS, JSON, HELP,
    IMAGENET, RESIZE, SIZE, CROP, FILL, NO_ANTIALIAS, ANTIALIAS, SCALE, MEAN, STD, BGR, RGB,
    PIXELS, YUV, DECODER,
    FLAG_COUNT,
} flag_id;
// clang-format on

enum {
    FEEDING = RUN | BENCH | CHECK | QUANTIZE | DETECT | TUNE,
    OPENING = FEEDING | INFO,
    ALL = OPENING | DEVICES
};

static const struct {
    const char *name, *value;
    unsigned commands;
    const char *help;
} flags[FLAG_COUNT] = {
    [FAMILY] = {"family", "NAME", DETECT, "yolov5, yolov8 (and later), yolox, detr or rtdetr"},
    [DRAW] = {"draw", "DIR", DETECT, "write each picture with its boxes and names"},
    [MIN_SCORE] = {"min-score", "0..1", DETECT, "default: 0.25"},
    [MAX_OVERLAP] = {"max-overlap", "0..1", DETECT,
                     "the IoU of two boxes of a class; default: the family's"},
    [MAX_DETECTIONS] = {"max-detections", "N", DETECT, "in each image (default 300)"},
    [CLASS_NAMES] = {"labels", "FILE", DETECT, "a class name on each line; default: the model's"},
    [OUTPUT] = {"output", "DIR", RUN, "write a .npy file for each output (-o for short)"},
    [TOP] = {"top", "K", RUN, "print the K highest scores"},
    [LABELS] = {"labels", "FILE", RUN, "a class name on each line; implies --top 5"},
    [BATCH] = {"batch", "N", RUN | DETECT, "files to run at once, if the model allows"},
    [SHAPE] = {"shape", "[NAME=]1x3x224x224", BENCH | TUNE | CHECK | INFO,
               "for an input with open sizes"},
    [SECONDS] = {"seconds", "S", BENCH | TUNE, "how long to measure (default 1)"},
    [PROFILE] = {"profile", NULL, BENCH, "time each layer"},
    [TRACE] = {"trace", "FILE", BENCH, "write the layers' times for ui.perfetto.dev"},
    [TOLERANCE] = {"tolerance", "X", CHECK, "relative L2 error; the default suits the precision"},
    [PLAN] = {"plan", NULL, INFO, "list the layers, with their types and kernels"},
    [OUTPUT_FILE] = {"output", "FILE", QUANTIZE, "the quantised model to write (-o for short)"},
    [TYPE] = {"type", "int8|fp8", QUANTIZE, "default: int8"},
    [ERROR_BUDGET] = {"tolerance", "X", QUANTIZE,
                      "layers stay in float until the error is within this"},
    [DEVICE] = {"device", "NAME", OPENING, "auto (default), cpu, cuda[:N], musa[:N] or reference"},
    [PRECISION] = {"precision", "fp32|fp16|bf16", OPENING & ~QUANTIZE,
                   "fp16 is for GPUs, and bf16 for CPUs"},
    [THREADS] = {"threads", "N", OPENING, "default: one for each CPU"},
    [JSON] = {"json", NULL, ALL, "print JSON, an object on each line"},
    [HELP] = {"help", NULL, ALL, "print this text (-h for short)"},
    [IMAGENET] = {"imagenet", NULL, FEEDING, "--crop 0.875, with ImageNet's mean and deviation"},
    [RESIZE] = {"resize", "HOW", FEEDING, "stretch (default), crop, letterbox or corner"},
    [SIZE] = {"size", "WIDTHxHEIGHT", FEEDING, "if the model's is open; default: the image's"},
    [CROP] = {"crop", "FRACTION", FEEDING, "crop to this much of the shorter side"},
    [FILL] = {"fill", "LEVEL", FEEDING, "the grey around a letterbox, 0 (default) to 255"},
    [NO_ANTIALIAS] = {"no-antialias", NULL, FEEDING, "resize as OpenCV does, not as Pillow does"},
    [ANTIALIAS] = {"antialias", NULL, DETECT, "resize as Pillow does"},
    [SCALE] = {"scale", "X", FEEDING, "default: 1/255"},
    [MEAN] = {"mean", "X[,Y,Z]", FEEDING, "default: 0"},
    [STD] = {"std", "X[,Y,Z]", FEEDING, "default: 1"},
    [BGR] = {"bgr", NULL, FEEDING, "the model takes blue first"},
    [RGB] = {"rgb", NULL, DETECT, "the model takes red first"},
    [PIXELS] = {"pixels", "rgb|bgr", FEEDING, "the order in a .npy file of 8-bit pixels"},
    [DECODER] = {"decoder", "NAME", RUN | DETECT, "of JPEG files: auto, cpu, hardware or gpu"},
    [YUV] = {"yuv", "bt601|bt709", FEEDING, "the colours of a video (default: bt601)"},
};

static bool apply_image_flag(flag_id flag, const char *value, convolt_preprocess *preprocess) {
    static const char *const resizes[] = {"stretch", "crop", "letterbox", "corner", NULL};
    int choice;
    switch (flag) {
    case IMAGENET: use_imagenet(preprocess); return true;
    case RESIZE:
        if (!parse_choice(value, resizes, &choice))
            return false;
        preprocess->resize = (convolt_resize)choice;
        return true;
    case SIZE: return parse_size(value, preprocess);
    case CROP:
        preprocess->resize = CONVOLT_CROP;
        preprocess->crop_fraction = parse_real(value);
        return preprocess->crop_fraction > 0 && preprocess->crop_fraction <= 1;
    case FILL:
        preprocess->fill = (float)parse_real(value);
        return preprocess->fill >= 0 && preprocess->fill <= 255;
    case ANTIALIAS:
    case NO_ANTIALIAS: preprocess->no_antialias = flag == NO_ANTIALIAS; return true;
    case SCALE: preprocess->scale = (float)parse_real(value); return preprocess->scale > 0;
    case MEAN: return parse_channels(value, preprocess->mean);
    case STD:
        return parse_channels(value, preprocess->std) && preprocess->std[0] > 0 &&
               preprocess->std[1] > 0 && preprocess->std[2] > 0;
    default: preprocess->bgr = flag == BGR; return true;
    }
}

static bool apply_flag(flag_id flag, const char *value, options *options) {
    int choice;
    switch (flag) {
    case FAMILY: options->detector.family = value; return true;
    case MIN_SCORE: return parse_share(value, &options->detector.min_score);
    case MAX_OVERLAP: return parse_share(value, &options->detector.max_overlap);
    case MAX_DETECTIONS: return parse_count(value, &options->detector.max_detections);
    case DRAW:
    case OUTPUT: options->output_folder = value; return *value;
    case TOP: return parse_count(value, &options->top);
    case CLASS_NAMES:
    case LABELS: options->labels = value; return true;
    case BATCH: return parse_count(value, &options->batch);
    case SHAPE: return true; /* collected as they come, since there may be several */
    case SECONDS: options->seconds = parse_real(value); return options->seconds >= 0;
    case PROFILE: options->profile = true; return true;
    case PLAN: options->plan = true; return true;
    case TRACE: options->trace = value; return *value;
    case OUTPUT_FILE: options->output_file = value; return *value;
    case TYPE: options->type = value; return true;
    case ERROR_BUDGET:
    case TOLERANCE: options->tolerance = parse_real(value); return options->tolerance > 0;
    case DEVICE: options->session.device = value; return true;
    case PRECISION:
        if (!parse_choice(value, precisions, &choice))
            return false;
        options->session.precision = (convolt_precision)choice;
        return true;
    case THREADS: return parse_count(value, &options->session.threads);
    case JSON: options->json = true; return true;
    case HELP: options->help = true; return true;
    case PIXELS:
        options->bgr_arrays = strcmp(value, "bgr") == 0;
        return options->bgr_arrays || strcmp(value, "rgb") == 0;
    case DECODER:
        if (!parse_choice(value, decoders, &choice))
            return false;
        options->decoder = (decoder_choice)choice;
        return true;
    case YUV:
        options->yuv = strcmp(value, "bt709") == 0 ? CONVOLT_BT709 : CONVOLT_BT601;
        return options->yuv == CONVOLT_BT709 || strcmp(value, "bt601") == 0;
    default: return apply_image_flag(flag, value, &options->preprocess);
    }
}

/* Two commands may give one name different meanings. */
static int meaning_of(int flag, command_bit command) {
    for (int other = 0; other < FLAG_COUNT; other++)
        if (flags[other].commands & command && strcmp(flags[other].name, flags[flag].name) == 0)
            return other;
    return flag;
}

/* Sets the value of each flag that is given; "" if it takes none. */
static bool scan_flags(command_bit command, int count, char **arguments,
                       const char *values[FLAG_COUNT], options *options) {
    enum { FIRST_CODE = 256 };
    struct option known[FLAG_COUNT + 1] = {0};
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        known[flag] = (struct option){flags[flag].name, !!flags[flag].value, NULL,
                                      FIRST_CODE + meaning_of(flag, command)};
    for (int code; (code = getopt_long(count, arguments, ":ho:", known, NULL)) != -1;) {
        if (code == ':')
            return fail("%s needs a value", arguments[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
            return fail("unknown option -%c", optopt);
        if (code == '?')
            return fail("unknown option %s", arguments[optind - 1]);
        int flag = code == 'h'   ? HELP
                   : code == 'o' ? meaning_of(OUTPUT, command)
                                 : code - FIRST_CODE;
        if (!(flags[flag].commands & command))
            return fail("%s does not take --%s", arguments[0], flags[flag].name);
        values[flag] = flags[flag].value ? optarg : "";
        if (flag == SHAPE)
            options->shapes[options->shape_count++] = optarg;
    }
    return true;
}

bool options_parse(command_bit command, int count, char **arguments, options *options) {
    const char **values = options->values = allocate(FLAG_COUNT, sizeof(char *));
    options->seconds = 1;
    options->shapes = allocate((size_t)count, sizeof(char *));
    if (!scan_flags(command, count, arguments, values, options))
        return false;
    for (flag_id flag = 0; flag < FLAG_COUNT; flag++)
        if (values[flag] && !apply_flag(flag, values[flag], options))
            return fail("'%s' is not a valid value for --%s %s", values[flag], flags[flag].name,
                        flags[flag].value);
    if (options->labels && !options->top)
        options->top = 5;

    if (command != DEVICES && optind < count)
        options->model = arguments[optind++];
    options->inputs = arguments + optind;
    options->input_count = (size_t)(count - optind);
    if (options->input_count && !(command & FEEDING))
        return fail("unexpected argument '%s'", options->inputs[0]);
    for (size_t i = 0; (values[MEAN] || values[STD]) && i < options->input_count; i++)
        if (!isnan(parse_real(options->inputs[i])) && access(options->inputs[i], F_OK) != 0)
            return fail("unexpected argument '%s'; put commas between the numbers of --mean and "
                        "--std",
                        options->inputs[i]);
    if (command == QUANTIZE && !options->output_file && !options->help)
        return fail("give the file to write, with -o");
    return options->model || options->help || command == DEVICES || fail("no model was given");
}

void options_refine(const options *options, convolt_preprocess *preprocess) {
    for (flag_id flag = IMAGENET; flag <= RGB; flag++)
        if (options->values[flag])
            apply_image_flag(flag, options->values[flag], preprocess);
}

void options_print_help(command_bit command) {
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        if (!(flags[flag].commands & command))
            continue;
        if (flag == IMAGENET)
            printf("\nImages are resized, and each pixel becomes (pixel * scale - mean) / std%s:\n",
                   command == DETECT ? ".\nThe family's settings stand in for the defaults below"
                                     : "");
        int used =
            printf("  --%s %s", flags[flag].name, flags[flag].value ? flags[flag].value : "");
        printf("%*s%s\n", 35 - used, "", flags[flag].help);
    }
}

void options_free(options *options) {
    free(options->shapes);
    free(options->values);
}
