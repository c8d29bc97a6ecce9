#include "sources.h"

#include <dirent.h>
#include <picture.h>
#include <sys/stat.h>
#include <unistd.h>

#include "npy.h"

size_t take_input_name(const convolt_model_info *model, const char **argument) {
    for (size_t i = 0; i < model->input_count; i++) {
        size_t length = strlen(model->inputs[i].name);
        if (strncmp(*argument, model->inputs[i].name, length) == 0 && (*argument)[length] == '=') {
            *argument += length + 1;
            return i;
        }
    }
    return model->input_count;
}

bool refuse_input_name(const convolt_model_info *model, const char *argument) {
    set_failure("%s: the model has no input '%.*s'; it has", argument, (int)strcspn(argument, "="),
                argument);
    for (size_t i = 0; i < model->input_count; i++)
        set_failure("%s%s '%s'", failure(), i ? "," : "", model->inputs[i].name);
    return false;
}

static void add_source(source_list *list, char *path, size_t name_offset) {
    list->items = grow(list->items, list->count, sizeof(source));
    list->items[list->count++] = (source){path, .name = path + name_offset};
}

/* Formats that cannot be decoded count too, so that no image is passed over in silence. */
static bool has_input_extension(const char *name) {
    static const char *const extensions[] = {
        ".apng", ".arw", ".avif", ".bmp",  ".cr2",  ".cr3",  ".dcm",  ".dds",  ".dib", ".dng",
        ".exr",  ".gif", ".hdr",  ".heic", ".heif", ".ico",  ".j2k",  ".jfif", ".jp2", ".jpe",
        ".jpeg", ".jpg", ".jpx",  ".jxl",  ".mpo",  ".nef",  ".npy",  ".orf",  ".pam", ".pbm",
        ".pcx",  ".pfm", ".pgm",  ".png",  ".pnm",  ".ppm",  ".psd",  ".qoi",  ".raf", ".ras",
        ".rw2",  ".sgi", ".svg",  ".tga",  ".tif",  ".tiff", ".webp", ".y4m"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT(extensions); i++)
        if (strcasecmp(dot, extensions[i]) == 0)
            return true;
    return false;
}

static bool has_input_content(const char *path) {
    uint8_t start[PICTURE_SIGNATURE_BYTES];
    FILE *file = fopen(path, "rb");
    if (!file)
        return false;
    file_content content = {start, fread(start, 1, sizeof start, file)};
    fclose(file);
    return picture_format(start, content.size) || is_npy(&content);
}

static bool is_same_file(const struct stat *status, const char *path) {
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == status->st_dev &&
           other.st_ino == status->st_ino;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

typedef struct {
    source_list *list;
    size_t name_offset;
    const char *output_folder;
} walk;

static void walk_folder(const walk *walk, const char *folder);

/* Takes over `path`. What cannot be read is listed, to be reported in its turn. */
static void walk_entry(const walk *walk, char *path, bool is_plain_file) {
    struct stat status = {.st_mode = S_IFREG}, link;
    bool found = is_plain_file || stat(path, &status) == 0;
    bool wanted = false;
    if (found && S_ISDIR(status.st_mode)) {
        bool is_link = lstat(path, &link) == 0 && S_ISLNK(link.st_mode); /* it could be a loop */
        if (!is_link && !is_same_file(&status, walk->output_folder))
            walk_folder(walk, path);
    } else if (!found || S_ISREG(status.st_mode)) {
        wanted = has_input_extension(path) || has_input_content(path);
    }
    if (wanted)
        add_source(walk->list, path, walk->name_offset);
    else
        free(path);
}

static void walk_folder(const walk *walk, const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) {
        add_source(walk->list, format_text("%s/", folder), walk->name_offset);
        return;
    }
    for (int i = 0; i < count; i++) {
        walk_entry(walk, format_text("%s/%s", folder, entries[i]->d_name),
                   entries[i]->d_type == DT_REG);
        free(entries[i]);
    }
    free(entries);
}

static bool add_argument(source_list *list, const char *path, const options *options) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        const char *slash = strrchr(path, '/');
        add_source(list, format_text("%s", path), slash ? (size_t)(slash + 1 - path) : 0);
        return true;
    }
    size_t length = strlen(path), before = list->count;
    while (length > 1 && path[length - 1] == '/')
        length--;
    char *folder = format_text("%.*s", (int)length, path);
    walk_folder(&(walk){list, length + 1, options->output_folder}, folder);
    free(folder);
    list->from_folder = true;
    return list->count > before || fail("%s: the folder has no images or .npy files", path);
}

/* An argument without a name goes to the model's only input, or to the first that has nothing. */
static bool add_unnamed(const convolt_model_info *model, source_list *lists, const char *argument,
                        const options *options) {
    if (strchr(argument, '=') && access(argument, F_OK) != 0)
        return refuse_input_name(model, argument);
    size_t input = 0;
    while (model->input_count != 1 && input < model->input_count && lists[input].count)
        input++;
    if (input == model->input_count)
        return fail("%s: too many files for the model's %zu inputs; use NAME=FILE", argument,
                    input);
    return add_argument(&lists[input], argument, options);
}

bool sources_collect(const convolt_model_info *model, const options *options, source_list **lists) {
    *lists = allocate(model->input_count, sizeof(source_list));
    for (size_t i = 0; i < options->input_count; i++) {
        const char *argument = options->inputs[i];
        size_t input = take_input_name(model, &argument);
        if (input < model->input_count && !add_argument(&(*lists)[input], argument, options))
            return false;
    }
    for (size_t i = 0; i < options->input_count; i++) {
        const char *argument = options->inputs[i];
        if (take_input_name(model, &argument) == model->input_count &&
            !add_unnamed(model, *lists, argument, options))
            return false;
    }
    return true;
}

void sources_free(const convolt_model_info *model, source_list *lists) {
    for (size_t input = 0; lists && input < model->input_count; input++) {
        for (size_t i = 0; i < lists[input].count; i++)
            free(lists[input].items[i].path);
        free(lists[input].items);
    }
    free(lists);
}

/* A file that is read, or one that would be written for it. */
typedef struct {
    char *real_path;
    const source *source;
    bool is_result;
} claim;

static int compare_claims(const void *first, const void *second) {
    const claim *a = first, *b = second;
    int order = strcmp(a->real_path, b->real_path);
    return order ? order : a->is_result - b->is_result;
}

/* Takes over `path`. What does not exist yet has no other name. */
static claim claim_path(char *path, const source *source, bool is_result) {
    char *real_path = realpath(path, NULL);
    if (real_path)
        free(path);
    return (claim){real_path ? real_path : path, source, is_result};
}

static bool check_claims(const claim *a, const claim *b) {
    if (!b->is_result || strcmp(a->real_path, b->real_path) != 0)
        return true;
    if (!a->is_result)
        return fail("the result of %s would replace %s; choose another folder", b->source->path,
                    a->source->path);
    return fail("the results of %s and %s would both be saved in %s; give a folder that holds both",
                a->source->path, b->source->path, a->real_path);
}

bool sources_check_paths(const source_list *files, const char *folder,
                         char *(*path_in)(const source *source, const char *folder)) {
    size_t count = 2 * files->count;
    claim *claims = allocate(count, sizeof(claim));
    for (size_t i = 0; i < files->count; i++) {
        const source *source = &files->items[i];
        claims[2 * i] = claim_path(format_text("%s", source->path), source, false);
        claims[2 * i + 1] = claim_path(path_in(source, folder), source, true);
    }
    qsort(claims, count, sizeof(claim), compare_claims);
    bool distinct = true;
    for (size_t i = 1; distinct && i < count; i++)
        distinct = check_claims(&claims[i - 1], &claims[i]);
    for (size_t i = 0; i < count; i++)
        free(claims[i].real_path);
    free(claims);
    return distinct;
}

char *source_path_in(const source *source, const char *folder) {
    return source->is_frame ? format_text("%s/%06zu", folder, source->frame)
                            : format_text("%s/%s", folder, source->name);
}

void source_print(const source *source) {
    print_text(stdout, source->path);
    if (source->is_frame)
        printf("  frame %zu", source->frame);
    putchar('\n');
}

json source_begin_json(const source *source) {
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_string(&out, "input", source ? source->path : "");
    if (source && source->is_frame)
        json_integer(&out, "frame", (int64_t)source->frame);
    return out;
}
