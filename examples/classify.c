/* Classifies a PNG photo with an ImageNet model.
 *
 *     cc classify.c $(pkg-config --cflags --libs convolt libpng) -o classify
 *     ./classify resnet50.onnx cat.png classes.txt
 */
#include <convolt.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

static void die(const char *message) {
    fprintf(stderr, "classify: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(convolt_status status) {
    if (status != CONVOLT_OK)
        die(convolt_error_message());
}

static convolt_image read_png(const char *path) {
    png_image png = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_file(&png, path))
        die(png.message);
    png.format = PNG_FORMAT_RGBA;
    png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    uint8_t *pixels = calloc(png.height, PNG_IMAGE_ROW_STRIDE(png));
    if (!pixels || !png_image_finish_read(&png, NULL, pixels, 0, NULL))
        die(pixels ? png.message : "out of memory");
    return (convolt_image){pixels, (int)png.width, (int)png.height, .format = CONVOLT_RGBA};
}

static void print_line(const char *path, int64_t index) {
    char line[1024];
    FILE *file = fopen(path, "r");
    if (!file)
        die("cannot open the labels");
    for (int64_t i = 0; i <= index; i++)
        if (!fgets(line, sizeof line, file))
            die("there are too few labels");
    fputs(line, stdout);
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc != 4)
        die("usage: classify MODEL PHOTO.png LABELS");

    convolt_session *session;
    check(convolt_session_open(argv[1], NULL, &session));

    convolt_image photo = read_png(argv[2]);
    convolt_preprocess imagenet = {
        .resize = CONVOLT_CROP,
        .crop_fraction = 0.875,
        .mean = {0.485f, 0.456f, 0.406f},
        .std = {0.229f, 0.224f, 0.225f},
    };
    convolt_tensor input = {0}, output = {0};
    check(convolt_session_preprocess(session, 0, &imagenet, &photo, 1, &input, NULL));
    check(convolt_session_run(session, &input, 1, &output, 1, NULL));
    if (output.type != CONVOLT_FLOAT32 || output.rank != 2)
        die("the model is not a classifier");

    const float *scores = output.data;
    int64_t best = 0;
    for (int64_t i = 1; i < output.dims[1]; i++)
        if (scores[i] > scores[best])
            best = i;
    print_line(argv[3], best);

    convolt_tensor_free(session, &output, NULL);
    convolt_tensor_free(session, &input, NULL);
    convolt_session_free(session);
    free((void *)photo.pixels);
    return EXIT_SUCCESS;
}
