/* The convolt command: choosing what to do, and the help. */
#include <locale.h>

#include "commands.h"
#include "files.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    const char *name;
    command_bit bit;
    bool (*perform)(convolt_session *session, const options *options);
    const char *arguments, *summary, *examples;
} command;

static const command commands[] = {
    {"run", RUN, command_run, "MODEL [NAME=]INPUT...",
     "Run a model on images, video or .npy files, or on folders of them.",
     "  convolt run resnet50.onnx cat.jpg --imagenet --labels classes.txt\n"
     "  convolt run resnet50.onnx photos/ --imagenet --top 1 --json > answers.jsonl\n"
     "  convolt run head.onnx template=z.npy search=x.npy -o results\n"},
    {"detect", DETECT, command_detect, "MODEL INPUT...",
     "Find objects in images or video, with a YOLO or DETR model.",
     "  convolt detect yolo11n.onnx photos/ --draw boxes\n"
     "  convolt detect yolox_s.onnx cat.jpg --family yolox --labels coco.txt --json\n"
     "  ffmpeg -i clip.mp4 -pix_fmt yuv420p -f yuv4mpegpipe - | convolt detect yolo11n.onnx -\n"},
    {"bench", BENCH, command_bench, "MODEL [[NAME=]INPUT...]",
     "Time a model, on random inputs unless some are given.",
     "  convolt bench resnet50.onnx --shape 64x3x224x224 --precision fp16\n"
     "  convolt bench resnet50.onnx --profile --trace layers.json\n"},
    {"tune", TUNE, command_tune, "MODEL [[NAME=]INPUT...]",
     "Time each layer's candidate kernels, and keep the winners for later runs.",
     "  convolt tune resnet50.onnx --shape 64x3x224x224 --precision fp16\n"},
    {"check", CHECK, command_check, "MODEL [[NAME=]INPUT...]",
     "Compare a device's answers with the reference, and name the first layer that differs.",
     "  convolt check resnet50.onnx cat.jpg --imagenet --precision fp16\n"},
    {"quantize", QUANTIZE, command_quantize, "MODEL [NAME=]INPUT... -o FILE",
     "Write a model with 8-bit layers, calibrated on about 100 inputs.",
     "  convolt quantize resnet50.onnx photos/ --imagenet -o resnet50-int8.onnx\n"},
    {"info", INFO, command_info, "MODEL", "Show a model's inputs, outputs, arithmetic and memory.",
     "  convolt info detector.onnx --shape 1x3x640x640\n"
     "  convolt info resnet50.onnx --plan --precision fp16\n"},
    {"devices", DEVICES, command_devices, "", "List the devices, and why any cannot be used.",
     "  convolt devices --json\n"},
};

static void print_overview(FILE *file) {
    fputs("Convolt runs vision models from ONNX and .mnn files.\n\n"
          "Usage: convolt COMMAND [OPTION...]\n\n",
          file);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(file, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\nExamples:\n", file);
    for (size_t i = 0; i < COUNT(commands); i++)
        fputs(commands[i].examples, file);
    fputs("\nSee `convolt COMMAND --help` for its options, and `convolt --version`.\n", file);
}

static void print_help(const command *command) {
    printf("Usage: convolt %s [OPTION...] %s\n\n%s\n\n", command->name, command->arguments,
           command->summary);
    options_print_help(command->bit);
    printf("\nExamples:\n%s", command->examples);
}

static bool perform(const command *command, const options *options) {
    convolt_session *session = NULL;
    if (!(command->bit & (DETECT | DEVICES)) &&
        !check(convolt_session_open(options->model, &options->session, &session)))
        return false;
    if (session)
        print_notice(session);
    bool done = command->perform(session, options);
    if (session && !is_on_gpu(session))
        convolt_session_free(session);
    return done;
}

static int start(const command *command, int count, char **arguments) {
    options options = {.session.open_batch = command->bit & (RUN | DETECT)};
    int status = EXIT_SUCCESS;
    if (!options_parse(command->bit, count, arguments, &options)) {
        set_failure("%s; see `convolt %s --help`", failure(), command->name);
        status = EXIT_USAGE;
    } else if (options.help) {
        print_help(command);
    } else if (!perform(command, &options)) {
        status = EXIT_FAILURE;
    }
    options_free(&options);
    return status;
}

static int dispatch(int count, char **arguments) {
    const char *name = arguments[0];
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return start(&commands[i], count, arguments);
    if (strcmp(name, "--version") == 0) {
        puts("convolt " CONVOLT_VERSION);
    } else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 ||
               strcmp(name, "help") == 0) {
        print_overview(stdout);
    } else {
        set_failure("unknown command '%s'; see `convolt --help`", name);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    setlocale(LC_CTYPE, "C.UTF-8");
    drafts_watch_signals();
    if (count < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    int status = dispatch(count - 1, arguments + 1);
    if (status == EXIT_SUCCESS && !flush_output())
        status = EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        print_failure();
    _Exit(status); /* a GPU's session is left open: the driver ends a process much sooner */
}
