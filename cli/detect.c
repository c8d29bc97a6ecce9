/* convolt detect. */
#include "batches.h"
#include "commands.h"
#include "drawing.h"
#include "labels.h"

typedef struct {
    batcher batcher; /* first, so that its callback can cast to the finder */
    const options *options;
    convolt_detector *detector;
    convolt_preprocess preprocess;
    const char *const *labels;
    size_t label_count;
} finder;

typedef struct {
    size_t count;
    convolt_detection detections[];
} answer;

typedef struct {
    const source *source;
    const convolt_detection *detections;
    const char **labels; /* for each, or NULL */
    size_t count;
    char *drawing; /* its path, or NULL */
} finding;

static void print_finding(const finding *found) {
    source_print(found->source);
    for (size_t i = 0; i < found->count; i++) {
        const convolt_detection *detection = &found->detections[i];
        const float *box = detection->box;
        printf("  %.3f  [%7.1f %7.1f %7.1f %7.1f]  %4d%s", detection->score, box[0], box[1], box[2],
               box[3], detection->class_index, found->labels[i] ? "  " : "");
        print_text(stdout, found->labels[i] ? found->labels[i] : "");
        putchar('\n');
    }
    if (!found->count)
        puts("  nothing found");
}

static void write_finding(const finding *found) {
    enum { SCORE_DECIMALS = 6, PIXEL_DECIMALS = 2 };
    json out = source_begin_json(found->source);
    json_array(&out, "detections");
    for (size_t i = 0; i < found->count; i++) {
        const convolt_detection *detection = &found->detections[i];
        json_object(&out, NULL);
        json_integer(&out, "class", detection->class_index);
        json_string(&out, "label", found->labels[i]);
        json_rounded(&out, "score", detection->score, SCORE_DECIMALS);
        json_array(&out, "box");
        for (size_t side = 0; side < COUNT(detection->box); side++)
            json_rounded(&out, NULL, detection->box[side], PIXEL_DECIMALS);
        json_end(&out);
        json_end(&out);
    }
    json_end(&out);
    if (found->drawing)
        json_string(&out, "file", found->drawing);
    json_end(&out);
}

static char *drawing_path(const source *source, const char *folder) {
    char *stem = source_path_in(source, folder);
    char *path = format_text("%s%s", stem, source->is_frame ? ".jpg" : drawing_suffix(stem));
    free(stem);
    return path;
}

static finding describe(const finder *finder, const sample *sample) {
    const answer *own = sample->answer;
    const char *folder = finder->options->output_folder;
    finding found = {&sample->source, own->detections, allocate(own->count, sizeof(char *)),
                     own->count, folder ? drawing_path(&sample->source, folder) : NULL};
    for (size_t i = 0; i < own->count; i++)
        if ((size_t)own->detections[i].class_index < finder->label_count)
            found.labels[i] = finder->labels[own->detections[i].class_index];
    return found;
}

static void forget(finding *found) {
    free(found->drawing);
    free(found->labels);
}

/* The pixels of a file that the GPU decoded were never on the host. */
static bool draw(const finder *finder, sample *sample) {
    convolt_image image = sample->image;
    decoding job = {image.pixels, .size = image.file_bytes};
    if (sample_is_jpeg(sample)) {
        if (!picture_decode(&job))
            return fail("%s", job.failure);
        image = image_of_picture(&job.picture);
    }
    finding found = describe(finder, sample);
    bool drawn = draw_detections(found.drawing, &image, found.detections, found.labels, found.count,
                                 &sample->drawing);
    forget(&found);
    free(job.picture.pixels);
    return drawn;
}

static bool deliver(batcher *batcher, const sample *sample) {
    const finder *finder = (void *)batcher;
    finding found = describe(finder, sample);
    bool saved = !found.drawing || save_file(found.drawing, &sample->drawing);
    if (saved)
        (finder->options->json ? write_finding : print_finding)(&found);
    forget(&found);
    return saved;
}

static bool process(batcher *batcher, batch *batch, sample *samples, size_t count) {
    (void)batch; /* its outputs are small, so it need not wait its turn */
    const finder *finder = (void *)batcher;
    size_t most = convolt_detector_describe(finder->detector)->max_detections;
    convolt_image *images = allocate(count, sizeof(convolt_image));
    convolt_detection *detections = allocate(count * most, sizeof(convolt_detection));
    size_t *counts = allocate(count, sizeof(size_t));
    for (size_t i = 0; i < count; i++)
        images[i] = samples[i].image;
    bool ran = check(convolt_detector_run(finder->detector, &finder->preprocess, images, count,
                                          detections, counts, NULL));
    for (size_t i = 0; ran && i < count; i++) {
        answer *own = samples[i].answer = allocate(1, sizeof *own + counts[i] * sizeof *detections);
        own->count = counts[i];
        memcpy(own->detections, detections + i * most, counts[i] * sizeof *detections);
        if (finder->options->output_folder && !draw(finder, &samples[i]))
            samples[i].failure = format_text("%s", failure());
    }
    free(counts);
    free(detections);
    free(images);
    return ran;
}

static bool use_labels(finder *finder, labels *file) {
    const convolt_detector_info *info = convolt_detector_describe(finder->detector);
    const char *path = finder->options->labels;
    if (path && !labels_read(path, file))
        return false;
    finder->labels = path ? file->names : info->labels;
    finder->label_count = path ? file->count : info->label_count;
    return !path || !info->class_count || file->count == info->class_count ||
           fail("%s has %zu labels, but the model has %zu classes", path, file->count,
                info->class_count);
}

static bool find_in_files(finder *finder, const convolt_model_info *model) {
    const options *options = finder->options;
    source_list *files;
    bool found =
        sources_collect(model, options, &files) && (files->count || fail("no image was given"));
    if (found && model->inputs->dims[0] == 1 && !batcher_widens(&finder->batcher, files))
        finder->batcher.limit = 1;
    found = found &&
            (!options->output_folder ||
             sources_check_paths(files, options->output_folder, drawing_path)) &&
            batcher_run(&finder->batcher, files);
    sources_free(model, files);
    return found;
}

static bool open_detector(const options *options, convolt_detector **detector) {
    convolt_model *model;
    if (!check(convolt_model_open(options->model, &model)))
        return false;
    bool opened =
        check(convolt_detector_create(model, &options->session, &options->detector, detector));
    convolt_model_free(model);
    return opened || fail_about(options->model);
}

bool command_detect(convolt_session *session, const options *options) {
    finder finder = {.options = options};
    if (!open_detector(options, &finder.detector))
        return false;
    session = convolt_detector_session(finder.detector);
    print_notice(session);
    finder.batcher = (batcher){{session, options, .keeps_images = true},
                               (size_t)options->batch,
                               .process = process,
                               .deliver = deliver};
    finder.batcher.is_costly = options->output_folder != NULL;
    finder.preprocess = convolt_detector_describe(finder.detector)->preprocess;
    options_refine(options, &finder.preprocess);
    labels file = {0};
    bool found =
        use_labels(&finder, &file) && find_in_files(&finder, convolt_session_model(session));
    labels_free(&file);
    if (!is_on_gpu(session)) /* see main */
        convolt_detector_free(finder.detector);
    return found;
}
