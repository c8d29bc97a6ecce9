/* The command line. */
#pragma once

#include "report.h"

typedef enum {
    RUN = 1,
    BENCH = 2,
    CHECK = 4,
    INFO = 8,
    DEVICES = 16,
    QUANTIZE = 32,
    DETECT = 64,
    TUNE = 128
} command_bit;

typedef enum { FASTEST_DECODER, CPU_DECODER, HARDWARE_DECODER, GPU_DECODER } decoder_choice;

typedef struct {
    const char *model;
    char **inputs; /* each [NAME=]INPUT */
    size_t input_count;
    const char **shapes; /* each [NAME=]SHAPE */
    size_t shape_count;

    convolt_options session;
    convolt_detector_options detector;
    convolt_preprocess preprocess;
    const char **values; /* of each flag, for options_refine */
    convolt_yuv yuv;
    decoder_choice decoder;
    bool bgr_arrays; /* pixels in .npy files have blue first */

    const char *output_folder, *output_file, *labels, *trace, *type;
    int top, batch; /* 0 unless given */
    double seconds, tolerance;
    bool json, profile, plan, help;
} options;

/* `arguments[0]` is the command's name. */
bool options_parse(command_bit command, int count, char **arguments, options *options);
/* Applies the image flags to other settings than the usual. */
void options_refine(const options *options, convolt_preprocess *preprocess);
void options_print_help(command_bit command);
void options_free(options *options);

static inline size_t options_threads(const options *options) {
    return (size_t)(options->session.threads ? options->session.threads : convolt_cpu_count());
}

const char *precision_name(convolt_precision precision);
/* Parses sizes joined by "x" into `dims`. Returns how many there are, or -1. */
int parse_dims(const char *text, int64_t dims[CONVOLT_MAX_RANK]);
